"""Adds up the members of a cluster. Latencies come from the sum of their histograms, never from averages."""

from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Final, NamedTuple

from proxy.telemetry.recent import COUNTS, WINDOW, Recent, add_buckets, latency_of, recent_of
from proxy.telemetry.status import TRANSITIONS, BreakerStatus, EndpointStatus, RouteStatus, Status, state_of

WORST_FIRST: Final = ("open", "half_open", "forced_open", "forced_closed", "closed", "off")

_counts_of: Final = itemgetter(*COUNTS)


class Part(NamedTuple):
    """A route on one host."""

    host: str
    skew: float
    route: RouteStatus


class ClusterRoute(RouteStatus):
    hosts: dict[str, int]  # How many are in each state.


def severity(part: Part) -> int:
    return WORST_FIRST.index(state_of(part.route))


def merge_route(parts: Sequence[Part]) -> ClusterRoute:
    """The breaker is that of a host in the worst state, with the latest transitions of all."""
    worst = min(parts, key=severity)
    routes = [part.route for part in parts]
    limits = [route["max_concurrent"] for route in routes]
    return {
        **worst.route,
        "hosts": dict(Counter(map(state_of, routes))),
        "breaker": _merge_breakers(worst, parts),
        "recent": _merge_recent([route["recent"] for route in routes if route["recent"]]),
        "in_flight": sum(route["in_flight"] for route in routes),
        "max_concurrent": None if None in limits else sum(filter(None, limits)),
        "queue_depth": sum(route["queue_depth"] for route in routes),
    }


def merge_upstreams(statuses: Iterable[Status]) -> dict[str, list[EndpointStatus]]:
    seen: dict[str, dict[str, list[EndpointStatus]]] = {}
    for status in statuses:
        for name, endpoints in status["upstreams"].items():
            by_url = seen.setdefault(name, {})
            for endpoint in endpoints:
                by_url.setdefault(endpoint["url"], []).append(endpoint)
    return {name: list(map(_merge_endpoint, by_url.values())) for name, by_url in seen.items()}


def _merge_endpoint(views: list[EndpointStatus]) -> EndpointStatus:
    out = [view for view in views if view["state"] != "up"]
    return {
        "url": views[0]["url"],
        "state": out[0]["state"] if out else "up",
        "detail": f"On {len(out)} of {len(views)} hosts. {out[0]['detail']}".strip() if out else "",
        "in_flight": sum(view["in_flight"] for view in views),
        "attempts": sum(view["attempts"] for view in views),
        "failures": sum(view["failures"] for view in views),
    }


def _merge_breakers(worst: Part, parts: Sequence[Part]) -> BreakerStatus | None:
    if (breaker := worst.route["breaker"]) is None:
        return None
    moves = (
        (move["at"] + skew, host, move)
        for host, skew, route in parts
        if route["breaker"]
        for move in route["breaker"]["transitions"]
    )
    latest = nlargest(TRANSITIONS, moves, key=itemgetter(0))

    def here(moment: float | None) -> float | None:
        return None if moment is None else moment + worst.skew

    return {
        **breaker,
        "summary": f"{worst.host}: {breaker['summary']}",
        "since": here(breaker["since"]),
        "probes_at": here(breaker["probes_at"]),
        "forced_until": here(breaker["forced_until"]),
        "transitions": [
            {**move, "at": at, "why": f"{host}: {move['why']}"} for at, host, move in reversed(latest)
        ],
    }


def _merge_recent(recents: list[Recent]) -> Recent | None:
    if len(recents) < 2:
        return recents[0] if recents else None
    latencies = [recent["latency"] for recent in recents if recent["latency"]]
    total_ms = sum(each["mean"] * sum(map(itemgetter(1), each["buckets"])) for each in latencies)
    merged = recent_of(
        _add(_counts_of(recent["counts"]) for recent in recents),
        WINDOW,
        latency_of(add_buckets(each["buckets"] for each in latencies), total_ms),
        _add(recent["calls"] for recent in recents),
        _add(recent["errors"] for recent in recents),
    )
    merged["rate"] = round(sum(recent["rate"] for recent in recents), 2)  # A new host's window is shorter.
    return merged


def _add(rows: Iterable[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(*rows, strict=True)))
