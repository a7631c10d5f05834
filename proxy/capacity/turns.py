"""Bounds the work that begins in one turn of the event loop, and sheds what the core cannot get to.

An overloaded loop that starts every call it has read makes each turn longer, until every call in it is
late. With a bound, turns stay short, so that calls once begun finish promptly and the admin port answers.
The excess waits in a line, which costs a burst nothing: the loop never idles while anyone is in it.

The line is managed as in Maurer's "Fail at Scale" (ACM Queue, 2015). A delay that stays above a target
for a whole interval is overload and no burst, which is the test of CoDel (RFC 8289). In overload the
newest calls are served, since their callers are still there, and the oldest are shed.
"""

import asyncio
from collections import OrderedDict, deque
from typing import Final

from proxy.timing import Clock

CALLS_PER_TURN: Final = 128
DIAL: Final = 4  # A new connection costs about as much as this many calls.

# The target and the interval. It lets a full core work off as many calls as there may be connections.
TARGET: Final = 0.5

# A refusal costs over half as much as a call, so answering all at once would leave no time for any call.
_REFUSALS_PER_TURN: Final = CALLS_PER_TURN // 8
LONGEST_WAIT: Final = 5.0

_LONGEST_TURN: Final = 0.2  # A longer one on its own was a pause, which says nothing of the load.


class _Place:
    def __init__(self, since: float, target: float) -> None:
        self.since = since
        self.target = target


class Turns:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left = CALLS_PER_TURN
        self._is_counting = False  # Whether `_next_turn` is due.
        self._turn_began = 0.0
        self._last_turn = 0.0
        self._usual_turn = 0.0
        self._behind_for = 0.0
        self._dials: deque[asyncio.Future[None]] = deque()
        self._line: OrderedDict[asyncio.Future[bool], _Place] = OrderedDict()  # The oldest first.

    @property
    def waiting_calls(self) -> int:
        return len(self._line)

    @property
    def waiting_dials(self) -> int:
        return len(self._dials)

    def take(self, cost: int) -> bool:
        """False if the work must wait. Light traffic is counted over many turns, which spares a callback."""
        if self._left <= 0:
            return False
        self._left -= cost
        if self._left < CALLS_PER_TURN // 2 and not self._is_counting:
            self._count_turn(self._clock())
        return True

    def wait_to_dial(self) -> asyncio.Future[None]:
        """After `take` has said no. Dials go first, since their calls have been accepted."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._dials.append(future)
        return future

    async def wait_to_begin(self, since: float, deadline: float) -> bool:
        """After `take` has said no. False if the call is shed. `deadline` is the caller's own."""
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._line[future] = _Place(since, min(TARGET, (deadline - since) / 2))
        try:
            return await future
        except BaseException:
            self._line.pop(future, None)
            raise

    def _count_turn(self, now: float) -> None:
        self._is_counting = True
        self._turn_began = now
        asyncio.get_running_loop().call_soon(self._next_turn)

    def _next_turn(self) -> None:
        self._is_counting = False
        self._left = CALLS_PER_TURN
        if not self._line and not self._dials:
            self._behind_for = 0.0
            return
        now = self._clock()
        is_overloaded = self._judge(now)
        if is_overloaded:
            self._shed(now)
        while self._left > 0 and self._dials:
            dial = self._dials.popleft()
            if not dial.done():
                dial.set_result(None)
                self._left -= DIAL
        while self._left > 0 and self._line:
            self._release(is_overloaded, True)
            self._left -= 1
        self._count_turn(now)

    def _judge(self, now: float) -> bool:
        """Whether this is overload.

        The oldest call's age is not enough to tell: it is also great after a pause, and for as long as the
        newest are served first. So the line must also be too long to be served in time.
        """
        before, self._last_turn = self._last_turn, now - self._turn_began
        turn = self._last_turn if self._last_turn <= _LONGEST_TURN else min(before, _LONGEST_TURN)
        self._usual_turn += (turn - self._usual_turn) / 16
        backlog = len(self._line) / CALLS_PER_TURN * self._usual_turn
        oldest = self._oldest()
        is_behind = oldest is not None and min(now - oldest.since, backlog) > oldest.target
        self._behind_for = self._behind_for + turn if is_behind else 0.0
        return self._behind_for >= TARGET

    def _shed(self, now: float) -> None:
        count = 0
        while (oldest := self._oldest()) is not None:
            if now - oldest.since <= (oldest.target if count < _REFUSALS_PER_TURN else LONGEST_WAIT):
                break
            self._release(False, False)
            count += 1

    def _oldest(self) -> _Place | None:
        return next(iter(self._line.values()), None)

    def _release(self, newest: bool, may_begin: bool) -> None:
        future = self._line.popitem(newest)[0]
        if not future.done():
            future.set_result(may_begin)
