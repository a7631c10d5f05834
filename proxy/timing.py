"""Time, as the rest of the proxy sees it: a clock that is passed in, and a cheap way to wait."""

import asyncio
import math
from collections.abc import Callable
from typing import Final

# Monotonic seconds: `time.monotonic` in service, since uvloop's own clock ticks in whole
# milliseconds, and `loop.time` on virtual time.
Clock = Callable[[], float]

NEVER: Final = math.inf

# Timers are rounded to the loop's tick, so one may fire this much before its deadline.
TICK: Final = 0.001


class Waiter:
    """Lets one task at a time wait for a wake-up or a deadline.

    `asyncio.timeout` sets and cancels a timer for each wait, which costs a seventh of a whole call.
    A waiter leaves its timer running, and looks at the current deadline only when that fires.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._create_future = asyncio.get_running_loop().create_future
        self._future: asyncio.Future[bool] | None = None
        self._deadline = NEVER
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = NEVER

    def wait(self, deadline: float) -> asyncio.Future[bool]:
        """Resolves to True when woken, or to False at the deadline."""
        future: asyncio.Future[bool] = self._create_future()
        self._future = future
        self._deadline = deadline
        if deadline < self._timer_due:
            self._arm()
        return future

    def wake(self) -> None:
        self._resolve(True)

    def close(self) -> None:
        """Drops the timer, which would otherwise keep this waiter in memory until it fires."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None
        self._timer_due = NEVER

    def _resolve(self, woken: bool) -> None:
        future = self._future
        if future is not None:
            self._future = None
            if not future.done():
                future.set_result(woken)

    def _arm(self) -> None:
        self.close()
        self._timer_due = self._deadline
        delay = max(self._deadline - self._clock(), TICK)
        self._timer = asyncio.get_running_loop().call_later(delay, self._fire)

    def _fire(self) -> None:
        self.close()
        if self._future is None or self._deadline == NEVER:
            return
        if self._clock() + 1e-6 >= self._deadline:
            self._resolve(False)
        else:
            self._arm()


class Signal:
    """Lets any number of tasks wait for the same event, each until its own deadline."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiters: dict[Waiter, None] = {}

    def __len__(self) -> int:
        return len(self._waiters)

    async def wait(self, deadline: float) -> bool:
        """True if the event came before the deadline."""
        waiter = Waiter(self._clock)
        self._waiters[waiter] = None
        try:
            return await waiter.wait(deadline)
        finally:
            del self._waiters[waiter]
            waiter.close()

    def notify(self) -> None:
        """Wakes all who wait, in the order in which they came."""
        for waiter in self._waiters:
            waiter.wake()
