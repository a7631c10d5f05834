"""Bodies that are still arriving. One that has arrived whole is plain `bytes`."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Final

from mypy_extensions import mypyc_attr

from proxy.messages.allowance import Allowance
from proxy.messages.headers import NO_HEADERS, Headers
from proxy.messages.reasons import INTERNAL, RESET
from proxy.timing import Clock

log: Final = logging.getLogger(__name__)

# True if it took the piece. After False, the stream fetches no more until its reader has dealt with it.
Sink = Callable[[bytes], bool]


class BrokenStream(Exception):
    """A body stopped short. `reason` is `timeout`, `reset`, `protocol`, `bad_request` or `internal`."""

    def __init__(self, reason: str, detail: str, reset_code: int = -1) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.reset_code = reset_code  # Of the peer's RST_STREAM, if that is what ended it.


def internal_error(error: Exception, route: str = "") -> BrokenStream:
    """Logs an exception that nothing expected. What it returns ends the call, and is not logged again."""
    if isinstance(error, BrokenStream) and error.reason == INTERNAL:
        return BrokenStream(INTERNAL, error.detail)
    log.error("a call failed inside the proxy", exc_info=error, extra={"route": route} if route else None)
    return BrokenStream(INTERNAL, "The proxy failed; its log has the cause")


@mypyc_attr(allow_interpreted_subclasses=True)
class Stream:
    """A body that is read once, piece by piece. Its reader closes it, however the reading ended."""

    def __init__(self, length: int | None) -> None:
        self.length = length
        self.finished = False  # Whether all of it is known to have arrived, read or not.
        self.trailers: Headers = NO_HEADERS  # Final once `read` has returned b"".
        self.broken: BrokenStream | None = None
        self._on_close: list[Callable[[], None]] = []

    async def read(self) -> bytes:
        """The next piece, or b"" at the end. Raises BrokenStream. Cancelling it loses no data."""
        raise NotImplementedError

    def divert(self, sink: Sink) -> None:
        """Lets the stream offer each piece to `sink` as it arrives, if all before it have been read.

        A piece that is taken is never read, which spares a switch of tasks and a stay in memory.
        The reader must pass on what it reads before it awaits anything, or pieces would overtake.
        """

    def on_close(self, callback: Callable[[], None]) -> None:
        self._on_close.append(callback)

    def close(self) -> None:
        """Releases the source and whatever else waits for this body. Closing twice does no harm."""
        callbacks, self._on_close = self._on_close, []
        for callback in callbacks:
            try:
                callback()
            except Exception as error:  # The others still have something to release.
                internal_error(error)


class Replay:
    """A caller's upload, remembered up to a limit so that each attempt can read it from the start.

    Cursors take turns: an attempt has ended before the next one reads.
    """

    def __init__(self, source: Stream, limit: int, allowance: Allowance, clock: Clock) -> None:
        self.source = source
        self.replayable = True  # Whether a new cursor would get every byte.
        self.complete = False  # Whether the source has been read to its end.
        self.starved = False  # Whether the last reader was left waiting for the caller.
        self.moved_at = clock()  # When a piece, or the end, was last taken from the caller.
        self._limit = limit if source.length is None or source.length <= limit else 0
        self._allowance = allowance
        self._clock = clock
        self._kept = bytearray()
        self.size = 0  # Taken from the caller so far.
        self._ended_unread = False

    def stop_keeping(self) -> None:
        """For a request that could not be sent twice anyway."""
        self._limit = 0

    def cursor(self) -> Stream:
        return _Cursor(self)

    async def read_at(self, offset: int) -> bytes:
        if offset < len(self._kept):
            return bytes(self._kept[offset : offset + self._allowance.share()])
        if offset < self.size:
            raise BrokenStream(RESET, "An earlier attempt has used it up")
        if self.complete:
            return b""
        if self.size == 0:
            self._ended_unread = self.source.finished
        self.starved = True
        piece = await self.source.read()
        self.starved = False
        self.note(piece)
        return piece

    def note(self, piece: bytes) -> None:
        if not self._ended_unread:  # Or a wait before the first attempt would be added to the deadline.
            self.moved_at = self._clock()
        self.size += len(piece)
        if not piece:
            self.complete = True
        elif self.replayable:
            if len(self._kept) + len(piece) <= self._limit and self._allowance.take(len(piece)):
                self._kept += piece
            else:
                self._forget()

    def close(self) -> None:
        """Called by the server when the call is over."""
        self._forget()
        self.source.close()

    def _forget(self) -> None:
        self._allowance.give_back(len(self._kept))
        self._kept = bytearray()
        self.replayable = False


class _Cursor(Stream):
    def __init__(self, replay: Replay) -> None:
        super().__init__(replay.source.length)
        self._replay = replay
        self._offset = 0

    async def read(self) -> bytes:
        piece = await self._replay.read_at(self._offset)
        self._offset += len(piece)
        if not piece:
            self.trailers = self._replay.source.trailers
        return piece

    def divert(self, sink: Sink) -> None:
        self._replay.source.divert(partial(self._offer, sink))

    def _offer(self, sink: Sink, piece: bytes) -> bool:
        if self._offset != self._replay.size or not sink(piece):
            return False
        self._replay.note(piece)
        self._offset += len(piece)
        return True
