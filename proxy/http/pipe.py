"""The buffer between a connection that receives a body and the task that reads it."""

from typing import Final

from proxy.messages import Allowance, BrokenStream, Call, Headers, Stream
from proxy.messages.bodies import Sink, internal_error
from proxy.messages.reasons import TIMEOUT
from proxy.timing import Clock, Waiter

# A response of known length up to this size is read whole.
WHOLE_BODY_LIMIT: Final = 64 * 1024

_COST_OF_A_PIECE: Final = 64  # So that a trickle of single bytes fills the buffer too.


class SendFailed(Exception):
    """The peer closed the connection, or stopped reading from it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Flow:
    """What a pipe needs from whatever fills it."""

    def __init__(self, clock: Clock, allowance: Allowance) -> None:
        self.clock = clock
        self.allowance = allowance
        self.call: Call | None = None
        self.moved_at = 0.0  # When a body last moved, in either direction.

    def idle_timeout(self) -> float:
        return 60.0 if self.call is None else self.call.timeouts.idle

    def is_gathering(self) -> bool:
        """Whether more is to come of an answer that is being held until it is whole."""
        return False

    def regulate(self) -> None:
        """The reader has dealt with all that came, so there is room for more."""
        raise NotImplementedError


class Pipe(Stream):
    """What arrived before a break is still read; then the break is raised."""

    def __init__(self, flow: Flow, length: int | None) -> None:
        super().__init__(length)
        self._flow = flow
        self._pieces: list[bytes] = []
        self.size = 0
        self._lent = 0  # What the reader took last, until it comes back for more.
        self._was_refused = False  # By the sink.
        self._is_closed = False
        self._error: BrokenStream | None = None
        self._held = False
        self._sink: Sink | None = None
        self._waiter = Waiter(flow.clock)

    @property
    def is_full(self) -> bool:
        """A little is read ahead, which also shows when the sender has gone."""
        return self._was_refused or (self.size + self._lent) * 4 >= self._flow.allowance.share()

    @property
    def room(self) -> int:
        return self._flow.allowance.share() - self.size - self._lent

    @property
    def is_empty(self) -> bool:
        return not self._pieces

    @property
    def error(self) -> BrokenStream | None:
        return self._error

    def put(self, piece: bytes) -> None:
        self._flow.moved_at = self._flow.clock()
        if piece and self._error is None and not self._is_closed and not self._passes_on(piece):
            self._pieces.append(piece)
            self.size += len(piece) + _COST_OF_A_PIECE
            self._flow.allowance.spend(len(piece) + _COST_OF_A_PIECE)
            self._waiter.wake()

    def _passes_on(self, piece: bytes) -> bool:
        if self._pieces or self._sink is None:
            return False
        try:
            self._was_refused = not self._sink(piece)
            return not self._was_refused
        except Exception as error:  # It is the reader's, and must not end the connection that fills the pipe.
            self.fail(internal_error(error))
            return True

    def finish(self, trailers: Headers) -> None:
        if self._error is None:
            self._waiter.wake()
            self.finished = True
            self.trailers = trailers

    def fail(self, error: BrokenStream) -> None:
        if not self.finished and self._error is None:
            self._error = error
            self._waiter.wake()

    def hold_end(self, held: bool) -> None:
        """While held, the reader gets all the content but is not told that it has ended."""
        self._held = held
        self._waiter.wake()

    def divert(self, sink: Sink) -> None:
        self._sink = sink

    def take(self) -> bytes:
        """All that has arrived."""
        content = b"".join(self._pieces)
        self._empty()
        return content

    def _empty(self) -> None:
        self._flow.allowance.give_back(self.size)
        self._pieces.clear()
        self.size = 0

    async def read(self) -> bytes:
        flow = self._flow
        if self._lent and not self._pieces:
            self._lent, self._was_refused = 0, False
            if not self.finished:
                flow.regulate()
        waiting_since = flow.clock()
        while not self._pieces:
            if self._error is not None:
                self.broken = self._error
                raise BrokenStream(self._error.reason, self._error.detail, self._error.reset_code)
            if self.finished and not self._held:
                return b""
            deadline = max(waiting_since, flow.moved_at) + flow.idle_timeout()
            if flow.clock() + 1e-6 >= deadline:
                self._error = BrokenStream(TIMEOUT, "The body stopped moving")
            else:
                await self._waiter.wait(deadline)
        self._lent = self.size
        return self.take()

    def close(self) -> None:
        super().close()
        self._is_closed = True
        self._sink = None
        self._empty()
        self._waiter.close()
