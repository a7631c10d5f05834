"""Retries and hedges are tokens that successes earn, so they cannot multiply the load on a failing upstream.

This is the token bucket of gRPC's retry throttling (gRFC A6) and the AWS SDKs. A quiet route saves up
only a few tokens. A busy one also holds those that it has only just earned, for a blip that fails
many calls at once.
"""

from typing import Final

from proxy.config.resilience import RetrySettings
from proxy.policy.windows import Tally
from proxy.timing import NEVER

_SAVINGS: Final = 5.0
_FRESH_FOR: Final = 0.1  # Tokens beyond the savings fade over this time.
_QUIET: Final = 1.0  # Seconds with no success.
_SPAN: Final = 10.0


class Budget:
    """Starts full. One that was written is also a ceiling over any ten seconds, savings included."""

    def __init__(self) -> None:
        self.refusals = 0
        self._is_off = False
        self._share = 0.0
        self._per_second = 0.0
        self._savings = 0.0
        self._tokens = 0.0
        self._counted_at = -NEVER
        self._earned_at = -NEVER
        self._is_ceiling = False
        self._successes = Tally(_SPAN)
        self._spent = Tally(_SPAN)

    def configure(self, retry: RetrySettings) -> None:
        settings = retry.budget
        self._is_off = settings is None
        self._is_ceiling = settings is not None and bool(settings.model_fields_set)
        if settings is not None:
            self._share, self._per_second = settings.share, settings.min_per_second
            retries = retry.attempts - 1 if isinstance(retry.attempts, int) else 0
            self._savings = max(_SAVINGS, float(retries), self._per_second * _SPAN)
            if self._counted_at == -NEVER:
                self._tokens = self._savings

    def earn(self, now: float) -> None:
        self._advance(now)
        self._tokens += self._share
        self._earned_at = now
        if self._is_ceiling:
            self._successes.add(now)

    def withdraw(self, now: float) -> bool:
        if self._is_off:
            return True
        self._advance(now)
        left = self._tokens
        if self._is_ceiling:
            ceiling = self._share * self._successes.total(now) + self._per_second * _SPAN
            left = min(left, ceiling - self._spent.total(now))
        if left + 1e-9 < 1:
            self.refusals += 1
            return False
        self._tokens -= 1
        self._spent.add(now)
        return True

    def give_up(self, call_began: float) -> None:
        """A call has failed every attempt. For a very quiet route, its savings would be much of its load."""
        if -NEVER < self._earned_at < call_began - _QUIET and not self._is_ceiling:
            self._tokens = 0.0

    def _advance(self, now: float) -> None:
        passed, self._counted_at = now - self._counted_at, now
        surplus = self._tokens - self._savings
        if surplus >= 0:
            self._tokens = self._savings + surplus * max(1 - passed / _FRESH_FOR, 0.0)
        else:
            self._tokens = min(self._tokens + passed * self._per_second, self._savings)
