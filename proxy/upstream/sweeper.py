"""Closes the connections to an endpoint that have been idle for `pool.idle`, in any version of HTTP."""

import asyncio
from typing import Protocol

from proxy.timing import NEVER, TICK, Clock


class Swept(Protocol):
    def idle_since(self) -> float:
        """Of the connection that has been idle for longest; NEVER if there is none to watch."""

    def close_longest_idle(self) -> None: ...


class Sweeper:
    def __init__(self, limit: float, clock: Clock) -> None:
        self.limit = limit
        self.timer: asyncio.TimerHandle | None = None
        self._clock = clock

    def sweep(self, connections: Swept) -> None:
        """Closes what has been idle for too long, and returns when the next one will have been."""
        self.stop()
        now = self._clock()
        while (since := connections.idle_since()) != NEVER:
            if since + self.limit > now + TICK:
                self.timer = asyncio.get_running_loop().call_later(
                    since + self.limit - now, self.sweep, connections
                )
                return
            connections.close_longest_idle()

    def stop(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
