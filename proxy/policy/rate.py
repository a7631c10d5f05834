"""A token bucket, which keeps an upstream within the rate that it can take or has agreed to."""

from typing import Final

from proxy.config.load import RateLimitSettings
from proxy.timing import NEVER

_SPARE_SECONDS: Final = 0.02  # How much overflow is kept, which makes up for a late timer.


class TokenBucket:
    """Starts full."""

    def __init__(self) -> None:
        self._tokens = 0.0
        self._spare = 0.0
        self._filled_at = -NEVER

    def take(self, settings: RateLimitSettings, now: float) -> float:
        """0 if there was a token, and otherwise the seconds until there is one."""
        self._fill(settings, now)
        if self._tokens + 1e-9 < 1:
            return (1 - self._tokens) / settings.rate
        self._tokens -= 1
        return 0.0

    def take_spare(self, settings: RateLimitSettings, now: float) -> float:
        """The same, but of the tokens that a full bucket has spilled, which no other call could have had."""
        self._fill(settings, now)
        if self._spare + 1e-9 < 1:
            return (1 - self._spare + settings.burst - self._tokens) / settings.rate
        self._spare -= 1
        return 0.0

    def _fill(self, settings: RateLimitSettings, now: float) -> None:
        tokens = self._tokens + (now - self._filled_at) * settings.rate
        self._tokens = min(tokens, float(settings.burst))
        self._spare = min(self._spare + tokens - self._tokens, 1 + settings.rate * _SPARE_SECONDS)
        self._filled_at = now
