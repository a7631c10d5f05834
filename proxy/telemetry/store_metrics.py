"""Metrics of the cache and queue fallbacks."""

from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client import Metric

from proxy.cache.memory import MemoryCache
from proxy.queue.ledger import Tally
from proxy.queue.outbox import Outbox
from proxy.queue.writes import DEAD, STATES, SUPERSEDED, WAITING
from proxy.routing.fallbacks import Fallbacks
from proxy.stages.fallback.counts import Counts
from proxy.telemetry import exposition
from proxy.telemetry.exposition import Family


class _QueuedRoute(NamedTuple):
    counts: Counts
    tallies: dict[str, Tally]  # By state.
    now: float


# fmt: off
_CACHED_ROUTES: list[Family[Counts]] = [
    Family("cache_lookups_total", "counter", "result", "Times that a cache step looked for a response.",
           lambda counts: list(counts.lookups.items())),
    Family("cache_responses_total", "counter", "kept", "Good responses, by whom they were kept for.",
           lambda counts: [("shared", counts.kept_shared), ("per_caller", counts.kept_per_caller),
                           ("no", counts.not_kept)]),
]

_CACHE: list[Family[bool]] = [
    Family("cache_up", "gauge", "", "Whether the cache store works.", lambda is_up: [(is_up,)]),
]

_MEMORY_CACHE: list[Family[MemoryCache]] = [
    Family("cache_entries", "gauge", "", "Responses in the memory cache.", lambda cache: [(len(cache),)]),
    Family("cache_bytes", "gauge", "", "The memory that they take.", lambda cache: [(cache.size,)]),
]

_QUEUED_ROUTES: list[Family[_QueuedRoute]] = [
    Family("queue_writes_total", "counter", "result", "Writes that the queue accepted or refused.",
           lambda route: list(route.counts.writes.items())),
    Family("queue_deliveries_total", "counter", "result", "How deliveries of queued writes ended.",
           lambda route: list(route.counts.deliveries.items())),
    Family("queue_out_of_order_total", "counter", "", "Deliveries that may have landed over a later write.",
           lambda route: [(route.counts.out_of_order,)]),
    Family("queue_depth", "gauge", "", "Writes that wait to be delivered.",
           lambda route: [(route.tallies[WAITING].writes,)]),
    Family("queue_oldest_seconds", "gauge", "", "How long the oldest of them has waited.",
           lambda route: [(max(route.now - route.tallies[WAITING].oldest, 0),)]),
    Family("queue_dead_letters", "gauge", "state", "Writes that are kept but not delivered.",
           lambda route: [(state, route.tallies[state].writes) for state in (DEAD, SUPERSEDED)]),
]

_QUEUE: list[Family[Outbox]] = [
    Family("queue_bytes", "gauge", "", "The size of all stored writes.",
           lambda outbox: [(sum(tally.size for tally in outbox.queue.tallies.values()),)]),
    Family("queue_max_bytes", "gauge", "", "The size at which it is full.",
           lambda outbox: [(outbox.queue.max_size,)]),
]
# fmt: on


def collect(fallbacks: Fallbacks) -> Iterator[Metric]:
    if cached := [((route,), fallbacks.stores.counts[route]) for route in fallbacks.cached_routes]:
        backend = fallbacks.stores.cache.backend
        yield from exposition.collect(_CACHED_ROUTES, "route", cached)
        yield from exposition.collect_one(_CACHE, backend.is_up)
        if isinstance(backend, MemoryCache):
            yield from exposition.collect_one(_MEMORY_CACHE, backend)
    if (outbox := fallbacks.stores.outbox) is not None:
        yield from exposition.collect(_QUEUED_ROUTES, "route", list(_queued_routes(fallbacks, outbox)))
        yield from exposition.collect_one(_QUEUE, outbox)


def _queued_routes(fallbacks: Fallbacks, outbox: Outbox) -> Iterator[tuple[tuple[str], _QueuedRoute]]:
    """A route that has left the policy stays here for as long as the file holds its writes."""
    tallies, now = outbox.queue.tallies, outbox.wall_time()
    none = Tally(0, 0, 0, now)
    for route in sorted({*fallbacks.queued_routes, *(route for route, _ in tallies)}):
        by_state = {state: tallies.get((route, state), none) for state in STATES}
        yield (route,), _QueuedRoute(fallbacks.stores.counts[route], by_state, now)
