"""A concurrency limit that follows latency, so that calls are turned away and not left to queue upstream.

The limit is the gradient of Netflix's concurrency-limits: the calls in flight, times the latency that is
tolerated over the latency that is seen. Whether there is a queue at all is decided as CoDel does
(RFC 8289), by the quickest answer of a round: a queue delays every call, and a heavy tail only some.
There is no limit until that has risen and goes on rising. If it rises and stays, or stays though the
limit halves the load, the upstream has simply become slower.
"""

import math
from typing import Final

from proxy.policy.latency import Latency
from proxy.timing import NEVER

MOST: Final = 10_000
_LEAST: Final = 3

_RISE: Final = 1.5  # Times the baseline.
_MOVE: Final = 1.25  # Any smaller change in latency may be chance.
_TOLERANCE: Final = 2.0  # Times the baseline.
_NOISE: Final = 0.01  # Seconds.
_SAMPLES: Final = 5  # The fewest in a round.
_SETTLED_AFTER: Final = 8  # Round trips.
_RECHECK_AFTER: Final = 15.0  # Seconds. At the least limit, only lifting it can show whether it helps.


class Round:
    def __init__(self, began: float) -> None:
        self.began = began
        self.samples = 0
        self.total = 0.0
        self.quickest = NEVER  # It stays so if every call timed out.
        self.load = 0  # When that call began.


class AdaptiveLimit:
    def __init__(self) -> None:
        self.limit = MOST
        self.is_queueing = False
        self._baseline = Latency()
        self._round = Round(-NEVER)
        self._risen: Round | None = None  # The first round above the baseline, or the one that set the limit.
        self._newest = -NEVER
        self._reached_at = -NEVER

    def note_reached(self, now: float) -> None:
        """Only answers move the limit, so one from before a lull would turn away the calls that end it."""
        lull = now - max(self._reached_at, self._round.began)
        if self.is_queueing and lull > max(_RECHECK_AFTER, _SETTLED_AFTER * self._tolerated):
            self._lift(self._baseline.mean)
        self._reached_at = now

    def record(self, seconds: float, load: int, timed_out: bool, now: float) -> None:
        """`load` is how many calls were running when this one began, itself included."""
        if now - seconds + 1e-6 < self._newest:
            return  # A later call has overtaken it, so it was slow by itself.
        self._newest = now - seconds
        this = self._round
        this.samples += 1
        this.total += seconds
        if this.quickest > (NEVER if timed_out else seconds) or this.samples == 1:
            this.quickest, this.load = NEVER if timed_out else seconds, load
        if this.samples >= _SAMPLES and now - this.began >= max(_NOISE, self._baseline.mean / 4):
            self._round = Round(now)
            if this.quickest == NEVER:
                self._set(this, 0.5)
            elif self.is_queueing:
                self._follow(this, now)
            else:
                self._watch(this, now)

    def _watch(self, this: Round, now: float) -> None:
        baseline, risen = self._baseline, self._risen
        if not baseline.samples or this.quickest <= _RISE * baseline.mean + _NOISE:
            self._risen = None
            # In small steps, or a growing queue would drag it along.
            baseline.record(min(this.total / this.samples, baseline.mean * _MOVE or NEVER))
        elif risen is None:
            self._risen = this
        elif this.quickest > _MOVE * risen.quickest and this.load > max(risen.load, _LEAST):
            self._set(this, self._gradient(this))
        elif now - risen.began > _SETTLED_AFTER * this.quickest:
            self._lift(this.total / this.samples)

    def _follow(self, this: Round, now: float) -> None:
        gradient, risen = self._gradient(this), self._risen
        assert risen is not None
        is_gone = this.quickest <= _MOVE * self._baseline.mean + _NOISE
        if gradient >= 1 and now - self._reached_at > (1 if is_gone else _SETTLED_AFTER) * self._tolerated:
            self._lift(self._baseline.mean)
        elif 2 * this.load <= risen.load and this.quickest * _MOVE > risen.quickest and gradient < 1:
            self._lift(this.total / this.samples)
        elif self.limit == _LEAST and now - risen.began > _RECHECK_AFTER:
            self._lift(self._baseline.mean)
        else:
            self._set(this, gradient)

    def _gradient(self, this: Round) -> float:
        return max(self._tolerated / max(this.quickest, 1e-6), 0.5)

    @property
    def _tolerated(self) -> float:
        return _TOLERANCE * self._baseline.mean + _NOISE

    def _set(self, this: Round, gradient: float) -> None:
        if not self.is_queueing:
            self.is_queueing, self._risen, self._reached_at = True, this, this.began
            self.limit = max(this.load, _LEAST)
        # Rounded away from the load, or a small limit would stand still for ever and never halve it.
        if gradient < 1:
            self.limit = min(self.limit, max(math.floor(this.load * gradient), _LEAST))
        else:
            self.limit = max(self.limit, min(math.ceil(this.load * gradient), MOST))

    def _lift(self, baseline: float) -> None:
        self._baseline.mean = baseline
        self.is_queueing, self._risen, self.limit = False, None, MOST
