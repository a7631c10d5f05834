"""All that /metrics shows. Calls count in plain integers, which are read only here."""

import platform
from collections.abc import Iterator

from prometheus_client import PROCESS_COLLECTOR, Metric

from proxy import VERSION
from proxy.capacity.admission import Capacity
from proxy.http.frontend import Frontend
from proxy.routing.table import Routes
from proxy.telemetry import store_metrics
from proxy.telemetry.exposition import Family, collect, collect_one
from proxy.telemetry.logs import Log
from proxy.telemetry.reloads import Reloads
from proxy.telemetry.route_metrics import route_metrics
from proxy.timing import Clock
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.group import Upstream
from proxy.upstream.registration import Registrations

# fmt: off
_FRONTEND: list[Family[Frontend]] = [
    Family("build_info", "gauge", "version python", "Always 1.",
           lambda _: [(VERSION, platform.python_version(), 1)]),
    Family("draining", "gauge", "", "1 once draining or shutdown has begun.",
           lambda frontend: [(frontend.draining,)]),
    Family("connections", "gauge", "", "Open connections from callers.",
           lambda frontend: [(frontend.connections,)]),
    Family("connections_limit", "gauge", "", "The most connections that callers may hold.",
           lambda frontend: [(frontend.limits.connections,)]),
    Family("buffered_bytes", "gauge", "", "Memory that holds bodies.",
           lambda frontend: [(frontend.allowance.used,)]),
    Family("buffered_limit_bytes", "gauge", "", "The most memory that may hold bodies.",
           lambda frontend: [(frontend.allowance.limit,)]),
    Family("refused_requests_total", "counter", "code", "Requests that were refused before routing.",
           lambda frontend: [(str(code), count) for code, count in frontend.refused.items()]),
    Family("http2_refusals_total", "counter", "cause", "HTTP/2 streams refused, and connections ended.",
           lambda frontend: list(frontend.http2_refusals.items())),
    Family("tls_handshake_failures_total", "counter", "cause", "Callers whose TLS handshake failed.",
           lambda frontend: list(frontend.failed_handshakes.items())),
]

_CAPACITY: list[Family[Capacity]] = [
    Family("loop_lag_seconds", "gauge", "", "How late the proxy itself is running.",
           lambda capacity: [(capacity.lag.seconds,)]),
    Family("calls_waiting", "gauge", "", "New calls that wait for the proxy's CPU.",
           lambda capacity: [(capacity.turns.waiting_calls,)]),
    Family("calls_limit", "gauge", "", "The most calls that may run at once.",
           lambda capacity: [(capacity.most_calls,)]),
    Family("shed_total", "counter", "cause", "Calls and dials that the proxy itself had no room for.",
           lambda capacity: list(capacity.shed_calls.items())),
]

_UPSTREAMS: list[Family[Upstream]] = [
    Family("upstream_endpoints", "gauge", "", "Endpoints that the upstream has, in rotation or not.",
           lambda upstream: [(len(upstream.endpoints),)]),
    Family("discovery_up", "gauge", "", "0 while lookups in DNS or Eureka fail.",
           lambda upstream: [(not upstream.discovery.is_failing,)]),
    Family("discovery_failures_total", "counter", "", "Lookups that failed.",
           lambda upstream: [(upstream.discovery.failures,)]),
]

_REGISTRATIONS: list[Family[Registrations]] = [
    Family("eureka_registered", "gauge", "listener", "1 while Eureka lists the listener.",
           lambda registrations: list(registrations.listed.items())),
]

_RELOADS: list[Family[Reloads]] = [
    Family("reloads_total", "counter", "result", "Reloads of the policy.",
           lambda reloads: [("applied", reloads.applied), ("refused", reloads.refused)]),
    Family("last_reload_successful", "gauge", "", "0 while the policy file is refused.",
           lambda reloads: [(not reloads.errors,)]),
    Family("policy_loaded_timestamp_seconds", "gauge", "", "When the policy in force was loaded.",
           lambda reloads: [(reloads.loaded_at,)]),
    Family("restart_required", "gauge", "key", "1 for each changed key that takes a restart.",
           lambda reloads: [(key, 1) for key in reloads.needs_restart]),
]

_LOG: list[Family[Log]] = [
    Family("log_lines_dropped_total", "counter", "cause", "Lines that are missing from the log.",
           lambda log: [("throttled", log.left_out), ("blocked", log.sink.lost)]),
]


def _endpoint_families(clock: Clock) -> list[Family[Endpoint]]:
    return [
        Family("endpoint_up", "gauge", "", "1 while the endpoint is in rotation.",
               lambda endpoint: [(endpoint.state(clock()) == "up",)]),
        Family("endpoint_in_flight", "gauge", "", "Attempts that wait for the endpoint's answer.",
               lambda endpoint: [(endpoint.score.in_flight,)]),
        Family("endpoint_attempts_total", "counter", "", "Attempts on the endpoint.",
               lambda endpoint: [(endpoint.attempts,)]),
        Family("endpoint_failures_total", "counter", "", "Attempts that failed there.",
               lambda endpoint: [(endpoint.failures,)]),
        Family("endpoint_ejections_total", "counter", "", "Times that it was taken out of rotation.",
               lambda endpoint: [(endpoint.score.ejections,)]),
    ]
# fmt: on


def metrics(
    routes: Routes, frontend: Frontend, registrations: Registrations, reloads: Reloads, log: Log | None
) -> Iterator[Metric]:
    """A large family comes in several pieces."""
    yield from route_metrics(routes, frontend.clock)
    endpoints = [
        ((upstream.name, endpoint.name), endpoint)
        for upstream in routes.upstreams.values()
        for endpoint in upstream.endpoints
    ]
    yield from collect(_endpoint_families(frontend.clock), "upstream endpoint", endpoints)
    yield from collect(_UPSTREAMS, "upstream", [((name,), each) for name, each in routes.upstreams.items()])
    yield from store_metrics.collect(routes.fallbacks)
    yield from collect_one(_REGISTRATIONS, registrations)
    yield from collect_one(_FRONTEND, frontend)
    yield from collect_one(_CAPACITY, routes.capacity)
    yield from collect_one(_RELOADS, reloads)
    if log is not None:
        yield from collect_one(_LOG, log)
    yield from PROCESS_COLLECTOR.collect()
