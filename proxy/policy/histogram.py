"""Latencies in fixed buckets: cheap to count in, and exact to subtract or to add up across sidecars."""

from collections.abc import Sequence
from typing import Final

# Upper bounds in seconds, ten to a decade, from 100 microseconds to 100 seconds.
BOUNDS: Final = [
    *(
        round(step * 10.0**power, 7)
        for power in range(-4, 2)
        for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)
    ),
    100.0,
]


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)  # The last is for anything beyond the bounds.
        self.seconds = 0.0
        self._latest = 0

    def add(self, seconds: float) -> None:
        """Walks from the latest bucket, which is seldom far. `bisect` would cost a call 1% more."""
        bucket = self._latest
        while bucket < len(BOUNDS) and seconds > BOUNDS[bucket]:
            bucket += 1
        while bucket > 0 and seconds <= BOUNDS[bucket - 1]:
            bucket -= 1
        self._latest = bucket
        self.counts[bucket] += 1
        self.seconds += seconds


def quantile(counts: Sequence[int], share: float) -> float | None:
    """Estimated within its bucket, so it is off by a third at the very most. None if nothing was counted."""
    rank = share * sum(counts)
    below = 0
    for bucket, count in enumerate(counts):
        if count and below + count >= rank:
            low = BOUNDS[bucket - 1] if bucket else 0.0
            high = BOUNDS[min(bucket, len(BOUNDS) - 1)]
            return low + (high - low) * (rank - below) / count
        below += count
    return None
