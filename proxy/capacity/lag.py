"""How late the event loop runs, measured by a timer of its own."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Final

from proxy.timing import NEVER, Clock

# A stall goes unseen until the timer is due, so it ticks faster while attempts begin or stalls recur.
_ALERT_PERIOD: Final = 0.02
_IDLE_PERIOD: Final = 0.25

STALL: Final = 0.05  # Less than this is the ordinary jitter of a shared machine.
_STALLS_KEPT: Final = 64
_SHOWN_FOR: Final = 1.0


class Lag:
    """Sees no lag unless it is started."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._timer: asyncio.TimerHandle | None = None
        self._chores: Sequence[Callable[[float], None]] = ()
        self._due = NEVER
        self._is_alert = False  # Whether an attempt has begun since the last tick.
        self._stalls: deque[tuple[float, float]] = deque(maxlen=_STALLS_KEPT)  # Each from, and until.
        self._last_stall = -NEVER
        self._worst = 0.0
        self._worst_at = -NEVER

    @property
    def seconds(self) -> float:
        """The worst of the last second or so."""
        return self._worst

    def start(self, chores: Sequence[Callable[[float], None]] = ()) -> None:
        """`chores` are given the time at each tick, which spares an idle process more timers."""
        self._chores = chores
        self._arm(self._clock(), _IDLE_PERIOD)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._due = None, NEVER

    def watch(self, now: float) -> None:
        """To be called before something whose duration will be held against an upstream."""
        if not self._is_alert:
            self._is_alert = True
            if self._timer is not None and self._due > now + _ALERT_PERIOD:
                self._arm(now, _ALERT_PERIOD)

    def stalled(self, since: float, now: float) -> float:
        """The longest that the loop stood still between these moments."""
        longest = now - max(self._due, since) if now - self._due >= STALL else 0.0
        if since < self._last_stall:
            for began, ended in reversed(self._stalls):
                if ended <= since:
                    break
                longest = max(longest, ended - max(began, since))
        return longest

    def explains(self, since: float, now: float) -> bool:
        """Whether stalls took so much of this time that a peer may have had no fair chance."""
        lost = sum([ended - max(began, since) for began, ended in self._stalls if ended > since])
        if now - self._due >= STALL:
            lost += now - max(self._due, since)
        return lost > (now - since) / 2

    def _arm(self, now: float, period: float) -> None:
        self.stop()
        self._due = now + period
        self._timer = asyncio.get_running_loop().call_later(period, self._tick)

    def _tick(self) -> None:
        now = self._clock()
        late = max(now - self._due, 0.0)
        if late >= STALL:
            self._stalls.append((self._due, now))
            self._last_stall = now
        if late >= self._worst or now - self._worst_at > _SHOWN_FOR:
            self._worst, self._worst_at = late, now
        self._arm(now, _ALERT_PERIOD if self._is_alert or late >= STALL else _IDLE_PERIOD)
        self._is_alert = False
        for chore in self._chores:
            chore(now)
