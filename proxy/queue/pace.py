"""How fast a backlog is delivered. An upstream that has just come back would fall again under all of it."""

from typing import Final

from proxy.timing import NEVER

# In deliveries per second.
_DURING_OUTAGE: Final = 2.0
_START: Final = 10.0
_FASTEST: Final = 20_000.0
_GAIN: Final = 0.7  # Added by each success. It is ln 2, so the rate doubles each second.

_OUTAGE_STREAK: Final = 8
_COLD_AFTER: Final = 10.0
_CATCH_UP: Final = 0.02  # The lateness of a timer that is made up for.


class Pace:
    """Starts slowly, doubles each second while deliveries succeed, and halves each second while some fail."""

    def __init__(self) -> None:
        self.rate = _START
        self.paused_until = -NEVER
        self._next = -NEVER
        self._slowed_at = -NEVER
        self._streak = 0

    def take(self, ceiling: float | None, now: float) -> float:
        """0 if a delivery may start now, and otherwise the seconds until one may."""
        if self._next > now + 1e-9:
            return self._next - now
        if now - self._next > _COLD_AFTER:
            self.start_over()
        self.rate = min(self.rate, ceiling or _FASTEST)
        self._next = max(self._next, now - _CATCH_UP) + 1 / self.rate
        return 0.0

    def succeeded(self) -> None:
        self._streak = 0
        self.rate = max(self.rate + _GAIN, _START)

    def failed(self, now: float) -> None:
        self._streak += 1
        if self._streak >= _OUTAGE_STREAK:
            self.rate = min(self.rate, _DURING_OUTAGE)
        elif now - self._slowed_at >= 1:
            self._slowed_at = now
            self.rate = max(self.rate / 2, min(self.rate, _START))

    def start_over(self) -> None:
        self.rate = min(self.rate, _START)

    def pause(self, until: float) -> None:
        self.paused_until = max(self.paused_until, until)
        self._next = max(self._next, until)
