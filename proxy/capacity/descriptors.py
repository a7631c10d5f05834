"""Counts the descriptors that calls use, so that some are always left for the admin port and the stores."""

import resource
import sys
from collections.abc import Callable
from typing import Final, Protocol

from proxy.timing import NEVER

_FOR_THE_PROCESS: Final = 24
_FOR_EACH_LISTENER: Final = 9
_MOST_IN_RESERVE: Final = 512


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

    def make_room_to_dial(self) -> bool:
        """Whether one more may be opened, if need be in place of an idle connection."""
        return self._excess() < 0 or self._close_one()

    def make_room_for_caller(self) -> bool:
        """Whether the connection that was just accepted may stay."""
        excess = self._excess()
        # An evicted caller counts until the next turn of the loop, so some excess is only apparent.
        if excess > 1 + self.limit // 24:  # Refused callers linger, and must go faster than they come.
            self._close_one()
            self._close_one()
            return False
        return excess <= 0 or self._close_one()

    def close_idle(self) -> bool:
        """Closes the connection to an upstream that has been idle for longest, if there is one."""
        longest = min(self.idlers, key=lambda idler: idler.idle_since(), default=None)
        if longest is None or longest.idle_since() == NEVER:
            return False
        longest.close_longest_idle()
        return True

    def _excess(self) -> int:
        return self.callers() + self.upstream - self.limit

    def _close_one(self) -> bool:
        return self.close_idle() or self._evict_caller()


def unlimited() -> Descriptors:
    return Descriptors(sys.maxsize >> 8, lambda: 0, lambda: False)
