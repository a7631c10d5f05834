"""Counts the descriptors that calls use, so that some are always left for the admin port and the stores."""

import resource
import sys
from collections.abc import Callable
from typing import Final, Protocol

from proxy.timing import NEVER

_FOR_THE_PROCESS: Final = 24
_FOR_EACH_LISTENER: Final = 9
_MOST_IN_RESERVE: Final = 512
_IN_USE_FOR: Final = 1.0  # A connection that was needed so lately is not given up for a new caller.


class Idler(Protocol):
    """Something that may hold idle connections to an upstream. With none, it is idle since `NEVER`."""

    def idle_since(self) -> float: ...

    def close_longest_idle(self) -> None: ...


def allowed_for_calls(listeners: int) -> int:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if most == resource.RLIM_INFINITY:
        return sys.maxsize >> 8
    reserve = _FOR_THE_PROCESS + _FOR_EACH_LISTENER * listeners + min(most // 10, _MOST_IN_RESERVE)
    return max(most - reserve, most // 4)


class Descriptors:
    """Upstreams' HTTP/2 connections are few, and come out of the reserve."""

    def __init__(self, limit: int, callers: Callable[[], int], evict_caller: Callable[[], bool]) -> None:
        self.limit = limit
        self.callers = callers
        self.upstream = 0
        self.idlers: set[Idler] = set()
        self._evict_caller = evict_caller
        # Out of the reserve, since an evicted caller counts until the next turn of the loop.
        self._overdraft = min((limit + 23) // 24, _MOST_IN_RESERVE // 4)

    def make_room_to_dial(self) -> bool:
        """Whether one more may be opened. A call that was accepted may go further than a new caller."""
        excess = self._excess()
        return excess < 0 or self.close_idle(NEVER) or self._evict_caller() or excess < 2 * self._overdraft

    def make_room_for_caller(self, now: float) -> bool:
        """Whether the connection that was just accepted may stay."""
        excess = self._excess()
        for _ in range(min(excess, 2)):  # Refused callers linger, and must go faster than they come.
            if not self.close_idle(now - _IN_USE_FOR):
                self._evict_caller()
        return excess <= self._overdraft

    def close_idle(self, since: float) -> bool:
        """Closes the connection to an upstream that has been idle for longest, if since before then."""
        longest = min(self.idlers, key=lambda idler: idler.idle_since(), default=None)
        if longest is None or longest.idle_since() >= since:
            return False
        longest.close_longest_idle()
        return True

    def _excess(self) -> int:
        return self.callers() + self.upstream - self.limit


def unlimited() -> Descriptors:
    return Descriptors(sys.maxsize >> 8, lambda: 0, lambda: False)
