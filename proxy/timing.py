"""Time, as the rest of the proxy sees it: a clock that is passed in, and a cheap way to wait."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Final

# Monotonic seconds: `time.monotonic` in service, since uvloop's own clock ticks in whole
# milliseconds, and `loop.time` on virtual time.
Clock = Callable[[], float]

NEVER: Final = math.inf

# Timers are rounded to the loop's tick, so one may fire this much before its deadline.
TICK: Final = 0.001

# A process that was paused finds its timers due before it has looked at its sockets, where the answers
# may have waited for long. So a deadline counts only after this many more turns of the loop: two include
# a look at the sockets, and what that brings takes a few more to pass through futures and tasks.
_TURNS_TO_READ: Final = 2
_TURNS_TO_HAND_ON: Final = 8


def _after_turns(turns: int, callback: Callable[[], None]) -> None:
    if turns:
        asyncio.get_running_loop().call_soon(_after_turns, turns - 1, callback)
    else:
        callback()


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
        future = self._future
        if future is None or self._deadline == NEVER:
            return
        if self._clock() + 1e-6 >= self._deadline:
            _after_turns(_TURNS_TO_READ, partial(self._expire, future))
        else:
            self._arm()

    def _expire(self, future: asyncio.Future[bool]) -> None:
        if self._future is future:
            self._resolve(False)


class TimeLimit:
    """`asyncio.timeout` for a wait on the network: what has arrived is read before the time is up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        if self._seconds != NEVER:
            self._timer = asyncio.get_running_loop().call_later(
                self._seconds, _after_turns, _TURNS_TO_HAND_ON, self._expire
            )

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        await self._timeout.__aexit__(kind, error, trace)

    def _expire(self) -> None:
        if self._timer is not None:
            self._timeout.reschedule(-NEVER)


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


async def poll_until(condition: Callable[[], bool], deadline: float, clock: Clock) -> None:
    """For rare waits, such as a shutdown's, whose news no call should pay to announce."""
    while clock() < deadline and not condition():
        await asyncio.sleep(0.02)
