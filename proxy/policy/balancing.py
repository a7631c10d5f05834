"""Which endpoint gets a call: the cheaper of two random ones, among those that are not ejected.

Comparing two, and not all, keeps many sidecars from rushing to the same endpoint. What a call costs
there is weighed by the calls in flight, so a slow or hung endpoint is left within a few calls.
"""

import math
from random import Random
from typing import Final

from proxy.config.upstream import EjectSettings
from proxy.messages.verdict import NOBODY, Verdict
from proxy.policy.latency import Latency
from proxy.timing import NEVER

_NOISE: Final = 0.002  # Differences in latency below this mean nothing.
_TIE: Final = 2.0  # Costs within this factor count as equal, so that like endpoints share the load evenly.
_MEMORY: Final = 5.0  # An endpoint that gets no calls loses its bad name over a few times this.
_FAILURE_PENALTY: Final = 10.0
_HEALTHY_FAILURE_SHARE: Final = 0.2
_ODD_ERROR_SHARE: Final = 0.5  # Above that of the other endpoint.
_LONGEST_EJECTION: Final = 30.0
_RAMP: Final = 1.0


class Score:
    """What the calls to one endpoint have shown of it."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.latency = Latency()
        self.failure_share = 0.0  # A moving average.
        self.error_share = 0.0  # Likewise, of answers that were no success, such as a 404 or a 429.
        self.streak = 0  # Failures in a row.
        self.ejected_until = -NEVER
        self.on_trial = False  # From an ejection until the next success: it gets one call at a time.
        self.ejections = 0
        self._repeats = 0  # Ejections since its last success.
        self._returned_at = -NEVER
        self._ended_at = -NEVER
        self._unanswered = 0  # Calls begun since the last answer.
        self._silent_since = 0.0
        self._has_answered = False

    def begin(self, now: float) -> None:
        if self.in_flight == 0:
            if now - self._ended_at > _NOISE * 50:
                fade = self._fade(now)
                self.latency.mean *= fade
                self.error_share *= fade
                self.failure_share *= fade
            self._unanswered = 0
        self.in_flight += 1
        self._unanswered += 1
        if self._unanswered == 2:
            self._silent_since = now

    def end(self, verdict: Verdict, now: float) -> None:
        self.in_flight -= 1
        self._ended_at = now
        seconds = verdict.waited
        # The first answer paid for a connection. Any other ending shows only that one takes longer.
        if self._has_answered if verdict.is_success else seconds > self.latency.mean:
            self.latency.record(seconds)
        if verdict.fault != NOBODY:
            return
        self._unanswered = 0
        self.streak = 0
        self._has_answered = True
        self.failure_share *= 0.9
        self.error_share = self.error_share * 0.9 + (0.0 if verdict.is_success else 0.1)
        if self.on_trial and now >= self.ejected_until:
            self.on_trial = False
            self.latency.mean = seconds
            self.failure_share = 0.0
            self._repeats = 0
            self._returned_at = now

    def fail(self) -> None:
        """Beside `end`, or alone for a body that broke after its head."""
        self.streak += 1
        self.failure_share += (1 - self.failure_share) * 0.1

    def deserves_ejection(self, settings: EjectSettings, now: float) -> bool:
        return now >= self.ejected_until and (self.on_trial or self.streak >= settings.after)

    def is_healthy(self, now: float) -> bool:
        """Another endpoint is ejected only in favour of a healthy one: if all fail, none is to blame."""
        return not self.on_trial and self.failure_share * self._fade(now) < _HEALTHY_FAILURE_SHARE

    def eject(self, settings: EjectSettings, now: float) -> None:
        longest = max(_LONGEST_EJECTION, settings.for_)
        self.ejected_until = now + min(settings.for_ * (1 << min(self._repeats, 20)), longest)
        self.on_trial = True
        self.ejections += 1
        self._repeats += 1

    def takes_calls(self, now: float) -> bool:
        return not self.on_trial or (now >= self.ejected_until and self.in_flight == 0)

    def cost(self, now: float) -> float:
        """Its latency, made worse by recent failures, and for a moment after an ejection."""
        fade = self._fade(now)
        latency = self.latency.mean * fade
        # One late answer may be a slow request. Two in a row, with none since, is a stalled endpoint.
        if self._unanswered >= 2 and self.in_flight:
            latency = max(latency, now - self._silent_since)
        cost = (latency + _NOISE) * (1 + _FAILURE_PENALTY * self.failure_share * fade)
        return cost / min(0.1 + (now - self._returned_at) / _RAMP, 1.0)

    def errors(self, now: float) -> float:
        share = self.error_share + self.failure_share
        return share * self._fade(now) if share > _ODD_ERROR_SHARE else 0.0

    def _fade(self, now: float) -> float:
        return 1.0 if self.in_flight else math.exp((self._ended_at - now) / _MEMORY)


def two_of(count: int, random: Random) -> tuple[int, int]:
    """Two different places among `count`, which is at least two."""
    first, offset = divmod(int(random.random() * count * (count - 1)), count - 1)
    return first, (first + 1 + offset) % count


def prefers_second(first: Score, second: Score, now: float) -> bool:
    if first.on_trial:
        return False
    # Errors are quick, so an endpoint that gives little else would look the cheapest and the least busy.
    odd = first.errors(now) - second.errors(now)
    if abs(odd) > _ODD_ERROR_SHARE:
        return odd > 0
    ratio = first.cost(now) / second.cost(now)
    if 1 / _TIE < ratio < _TIE:
        ratio = 1.0
    return ratio * (first.in_flight + 1) > second.in_flight + 1
