"""How many frames a peer may send that carry no call forward."""

from typing import Final

from proxy.http.v2 import frames
from proxy.http.v2.frames import Violation
from proxy.timing import Clock

_MOST: Final = 2000.0
_PER_SECOND: Final = 500.0
_PER_USEFUL_FRAME: Final = 4.0


class Credit:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left = _MOST
        self._spent_at = clock()

    def earn(self) -> None:
        self._left += _PER_USEFUL_FRAME

    def spend(self) -> None:
        """Raises Violation when resets and control frames come faster than calls could need them."""
        now = self._clock()
        self._left = min(self._left + (now - self._spent_at) * _PER_SECOND, _MOST) - 1
        self._spent_at = now
        if self._left < 0:
            raise Violation(frames.ENHANCE_YOUR_CALM, "Too many resets or control frames")
