"""Tells a route that is down from one that only fails often, and paces the probes while it is.

Failures say little, since one caller can make any number of them. A route is down when its successes
stop. The evidence is the smaller of two surprises, in natural logarithms: that this many calls failed
in a row, given how many usually do; and that none succeeded, given how many were due in that time.

Answers and errors take different times, so calls are put in the order in which they began. Only the
success of one that began during a run of failures ends that run.
"""

import math
from typing import Final

from proxy.policy.latency import Latency
from proxy.policy.suspects import Suspects, Traits
from proxy.timing import NEVER

_EVIDENCE: Final = 9.0  # One chance in 8,000. No single failure counts for more than 1.
_MEMORY: Final = 16  # Successes.
_UNKNOWN_RUN: Final = 1.7  # With no history, this makes it 20 failures.

BLIP: Final = 0.1  # No shorter trouble is an outage, and no two probes are closer.
LONGEST_PAUSE: Final = 2.0
_PAUSE_PER_AGE: Final = 0.25
_REFUSALS_PER_PROBE: Final = 35


class Run:
    """Failures with no success between them."""

    def __init__(self, began: float, now: float, latency: float, traits: Traits) -> None:
        self.began = began
        self.noticed_at = now
        self.latency = latency  # From before it, since the last calls to succeed are the slowest.
        self.suspects = Suspects(traits)
        self.failures = 0
        self.slowest = 0.0
        self.reaches_upstream = True  # Whether the latest one did.
        self.unanswered_since = NEVER  # The first probe since then.

    def pause(self, since: float, refusals: int) -> float:
        """Before the next probe. It is short where that adds little to the load, or nothing."""
        if refusals >= _REFUSALS_PER_PROBE or not self.reaches_upstream:
            return BLIP
        return min(max((since - self.began) * _PAUSE_PER_AGE, BLIP), LONGEST_PAUSE)

    def seems_over(self, now: float) -> bool:
        """A probe that has far outlasted every failure, and whose answer is not overdue, is being served."""
        return 2 * self.slowest < now - self.unanswered_since < 2 * self.latency


class OutageWatch:
    def __init__(self, latency: Latency) -> None:
        self.run: Run | None = None
        self._latency = latency
        self._usual_run = _UNKNOWN_RUN  # Failures from one success to the next.
        self._usual_gap = 0.0  # Seconds, likewise.
        self._gaps = 0
        self._succeeded_at = -NEVER
        self._proven_at = -NEVER  # When the newest call to succeed began.

    @property
    def telling_failures(self) -> int:
        """How many in a row would be too many to be chance."""
        return math.ceil(_EVIDENCE / min(math.log1p(1 / max(self._usual_run, 0.1)), 1.0))

    def succeed(self, began: float, now: float) -> bool:
        """Whether that ended a run."""
        run = self.run
        if run is not None and began + 1e-6 < run.began:
            return False
        failures = 0 if run is None else run.failures
        # Quick to learn that failures are common, since each mistake until then turns calls away.
        self._usual_run += (failures - self._usual_run) / (4 if failures > self._usual_run else _MEMORY)
        if self._succeeded_at != -NEVER:
            self._gaps = min(self._gaps + 1, _MEMORY)
            gap = min(now - self._succeeded_at, LONGEST_PAUSE)  # An idle hour says nothing of a busy one.
            self._usual_gap += (gap - self._usual_gap) / self._gaps
        self._succeeded_at = now
        self._proven_at = max(self._proven_at, began)
        self.run = None
        return run is not None

    def fail(self, began: float, now: float, traits: Traits, took: float | None) -> None:
        """`took` is how long the upstream took to fail the last attempt, or None if that was not sent."""
        if began + 1e-6 < self._proven_at:
            return
        run = self.run
        if run is None:
            run = self.run = Run(began, now, self._latency.mean, traits)
        run.suspects.add(traits)
        run.failures += 1
        run.slowest = max(run.slowest, took or 0.0)
        run.reaches_upstream = took is not None
        run.unanswered_since = NEVER

    def judge(self, now: float) -> str:
        """Why the route is down, or "" if it is not."""
        run = self.run
        if run is None or run.failures < self.telling_failures or now + 1e-6 < run.noticed_at + BLIP:
            return ""
        caution = _MEMORY / max(self._gaps, 1)  # A few successes may have been quick, or close, by chance.
        if now - run.began < min(caution, 2.0) * run.latency + caution * _EVIDENCE * self._usual_gap:
            return ""
        return f"{run.failures} calls failed in a row, and none has succeeded for {now - run.began:.1f}s"
