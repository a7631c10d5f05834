"""Chooses which of the callers' connections to close when a new one needs its place."""

from typing import Final, Protocol

from proxy.timing import NEVER, Clock

# A request may be on its way to a connection that has only just opened, or been answered.
IDLE_GRACE: Final = 0.25


class Evictable(Protocol):
    def idle_since(self) -> float:
        """NEVER while it has a call, or a part of one."""

    def evict(self) -> None: ...


class IdleCallers:
    """A call pays nothing for the order, which is worked out only when room is needed."""

    def __init__(self, clock: Clock) -> None:
        self.open: set[Evictable] = set()
        self.lingering: dict[Evictable, None] = {}  # They have had their last answer. The oldest first.
        self._clock = clock
        self._next: list[Evictable] = []  # The longest idle last.
        self._sorted_at = -NEVER

    def forget(self, connection: Evictable) -> None:
        self.open.discard(connection)
        self.lingering.pop(connection, None)

    def close_longest_idle(self) -> bool:
        """False if there is none."""
        now = self._clock()
        if self._close_next():
            return True
        if now - self._sorted_at < IDLE_GRACE / 10:
            return False
        self._sorted_at = now
        self._next = [each for each in self.open if each.idle_since() <= now - IDLE_GRACE]
        self._next.sort(key=lambda each: each.idle_since(), reverse=True)
        return self._close_next()

    def close_any(self) -> bool:
        """For want of descriptors, which those that linger hold too."""
        if not self.lingering:
            return self.close_longest_idle()
        self._close(next(iter(self.lingering)))
        return True

    def _close_next(self) -> bool:
        while self._next:
            connection = self._next.pop()
            if connection in self.open and connection.idle_since() <= self._sorted_at - IDLE_GRACE:
                self._close(connection)
                return True
        return False

    def _close(self, connection: Evictable) -> None:
        self.forget(connection)
        connection.evict()
