"""What each route did lately, from samples of its counters. A call pays nothing for it.

A route gets a track with its first call. While it is idle, a sample costs it a few comparisons.
"""

from array import array
from collections import deque
from collections.abc import Iterable, Mapping
from operator import sub
from typing import Annotated, Final, TypedDict, cast

from pydantic import Field

from proxy.messages import reasons
from proxy.policy.histogram import BOUNDS, Histogram, quantile
from proxy.queue.step import ALWAYS, BEHIND
from proxy.stages.meter import CALLER_LEFT
from proxy.stages.state import Traffic

WINDOW: Final = 10  # Samples, a second apart, that counts and latencies cover.
HISTORY: Final = 60  # Samples in a sparkline.

# The bounds matter where a status comes from another process.
Count = Annotated[int, Field(ge=0, le=2**53)]
Amount = Annotated[float, Field(ge=0, le=2**53)]
Bucket = Annotated[int, Field(ge=0, le=len(BOUNDS))]
Sparkline = Annotated[list[Count], Field(min_length=HISTORY, max_length=HISTORY)]


class Counts(TypedDict):
    """Each call is one of the first eight."""

    successes: Count
    failures: Count  # The upstream answered badly, or not at all, but did not time out.
    timeouts: Count
    short_circuited: Count
    overloaded: Count
    rate_limited: Count
    bad_requests: Count
    abandoned: Count  # The caller left first.
    retries: Count
    fallbacks: Count
    unrescued: Count  # Failed or rejected, and no fallback answered.


class Latency(TypedDict):
    """Milliseconds until the head of the answer, whoever gave it."""

    mean: Amount
    p50: Amount
    p90: Amount
    p99: Amount
    buckets: list[tuple[Bucket, Count]]  # The histogram's buckets that are not empty.


class Recent(TypedDict):
    rate: Amount  # Calls a second.
    error_share: Amount  # Of all calls, those that failed, timed out or were rejected.
    counts: Counts
    latency: Latency | None
    calls: Sparkline  # In each second, the oldest first.
    errors: Sparkline


COUNTS: Final = tuple(Counts.__annotations__)
_ALL, _ERRORS = slice(0, 8), slice(1, 6)
_NAMED: Final = (
    reasons.TIMEOUT,
    reasons.CIRCUIT_OPEN,
    reasons.OVERLOADED,
    reasons.RATE_LIMITED,
    reasons.BAD_REQUEST,
)
NEVER_CALLED: Final = Histogram().counts
# A write that is queued untried is answered by a fallback, though nothing failed.
UNTRIED: Final = (ALWAYS, BEHIND)


def add_buckets(parts: Iterable[Iterable[tuple[int, int]]]) -> list[int]:
    counts = list(NEVER_CALLED)
    for part in parts:
        for bucket, count in part:
            counts[bucket] += count
    return counts


def latency_of(counts: list[int], total_ms: float) -> Latency | None:
    if not (calls := sum(counts)):
        return None
    return {
        "mean": round(total_ms / calls, 3),
        "p50": percentile_ms(counts, 0.5),
        "p90": percentile_ms(counts, 0.9),
        "p99": percentile_ms(counts, 0.99),
        "buckets": _filled(counts),
    }


def percentile_ms(counts: list[int], share: float) -> float:
    return round((quantile(counts, share) or 0) * 1000, 3)


def recent_of(
    counts: list[int], seconds: float, latency: Latency | None, calls: list[int], errors: list[int]
) -> Recent:
    """`counts` are in the order of COUNTS."""
    total = sum(counts[_ALL])
    return {
        "rate": round(total / seconds, 2),
        "error_share": round(sum(counts[_ERRORS]) / total, 4) if total else 0.0,
        "counts": cast(Counts, dict(zip(COUNTS, counts, strict=True))),
        "latency": latency,
        "calls": calls,
        "errors": errors,
    }


class Track:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self._totals = [0] * len(COUNTS)
        self._buckets = NEVER_CALLED
        self._seconds = 0.0
        self._abandoned = 0
        self._failures: dict[str, int] = {}
        self._tick = -HISTORY  # The last in which a call ended.
        # For each tick with calls: the tick, counts, filled buckets and seconds.
        self._window: deque[tuple[int, list[int], list[tuple[int, int]], float]] = deque(maxlen=WINDOW)
        self._calls = array("I", [0] * HISTORY)  # Up to that tick.
        self._errors = array("I", [0] * HISTORY)

    def is_behind(self) -> bool:
        traffic = self.traffic
        return has_moved(traffic, self._buckets, self._abandoned) or traffic.failures != self._failures

    def sample(self, tick: int) -> None:
        latency = self.traffic.latency
        totals, buckets = _totals(self.traffic), list(latency.counts)
        counts = list(map(sub, totals, self._totals, strict=False))
        filled = _filled(map(sub, buckets, self._buckets, strict=False))
        self._window.append((tick, counts, filled, latency.seconds - self._seconds))
        self._totals, self._buckets, self._seconds = totals, buckets, latency.seconds
        self._abandoned = self.traffic.from_proxy.get(CALLER_LEFT, 0)
        self._failures = dict(self.traffic.failures)
        self._calls, self._errors = self._up_to(self._calls, tick), self._up_to(self._errors, tick)
        self._calls[-1], self._errors[-1] = sum(_floored(counts)[_ALL]), sum(counts[_ERRORS])
        self._tick = tick

    def recent(self, tick: int, seconds: float) -> Recent | None:
        """`seconds` is how long the window that ends at `tick` lasted. None after a minute without a call."""
        tick = max(tick, self._tick)
        if tick - self._tick >= HISTORY:
            return None
        window = [sample for sample in self._window if sample[0] > tick - WINDOW]
        counts = list(map(sum, zip(*[sample[1] for sample in window], strict=True))) or [0] * len(COUNTS)
        buckets = add_buckets([sample[2] for sample in window])
        latency = latency_of(buckets, 1000 * sum([sample[3] for sample in window]))
        calls, errors = self._up_to(self._calls, tick), self._up_to(self._errors, tick)
        return recent_of(_floored(counts), seconds, latency, calls.tolist(), errors.tolist())

    def _up_to(self, line: array[int], tick: int) -> array[int]:
        quiet = min(tick - self._tick, HISTORY)
        return line[quiet:] + array("I", [0]) * quiet


def has_moved(traffic: Traffic, buckets: list[int] = NEVER_CALLED, abandoned: int = 0) -> bool:
    return traffic.latency.counts != buckets or traffic.from_proxy.get(CALLER_LEFT, 0) != abandoned


def _totals(traffic: Traffic) -> list[int]:
    """In the order of COUNTS."""
    untried = sum(traffic.failures.get(reason, 0) for reason in UNTRIED)
    troubled = _sum(traffic.failures) - untried
    named = [traffic.failures.get(reason, 0) for reason in _NAMED]
    fallbacks = _sum(traffic.fallbacks)
    return [
        sum(traffic.latency.counts) - troubled,
        troubled - sum(named),
        *named,
        traffic.from_proxy.get(CALLER_LEFT, 0),
        _sum(traffic.retries),
        fallbacks,
        troubled + untried - fallbacks,
    ]


def _floored(counts: list[int]) -> list[int]:
    """A gRPC stream that fails in its trailers takes back a success, perhaps one from before these counts."""
    return [max(count, 0) for count in counts]


def _sum(table: Mapping[str, int]) -> int:
    return sum(table.values())


def _filled(counts: Iterable[int]) -> list[tuple[int, int]]:
    return [(bucket, count) for bucket, count in enumerate(counts) if count]
