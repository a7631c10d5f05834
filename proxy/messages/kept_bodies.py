"""Bodies that are kept whole, within a limit and the allowance that all calls share."""

import asyncio
from collections.abc import Callable
from typing import Final

from proxy.messages import Allowance, Stream

_FREE: Final = 64 * 1024  # Any call may hold this much, as it does of a body of known length.
_POLL: Final = 0.01


class _Keeping(Stream):
    def __init__(self, source: Stream, limit: int, allowance: Allowance) -> None:
        super().__init__(source.length)
        self.content = bytearray()
        self.source = source
        self.limit = limit
        self._allowance = allowance
        self.on_close(self._release)

    async def pull(self) -> bytes:
        try:
            return await self.source.read()
        finally:
            self.trailers = self.source.trailers
            self.broken = self.source.broken

    def keep(self, piece: bytes) -> bool:
        """Adds the piece to `content`. False if that is now more than may be kept."""
        self.content += piece
        self._allowance.spend(len(piece))
        return len(self.content) <= self.limit and self._allowance.has_room(0)

    def discard(self) -> None:
        self._allowance.give_back(len(self.content))
        self.content = bytearray()

    def _release(self) -> None:
        self.discard()
        self.source.close()


class Held(_Keeping):
    """Reads ahead of its reader, who gets what was held and then the rest."""

    _reserve: Allowance | None = None  # The one that it has drawn on.

    async def fill(self, reserve: Allowance | None = None) -> bool:
        """Whether the whole body is now in `content`. Raises BrokenStream.

        With a `reserve` of `limit` bytes it never gives up for want of memory, but waits for it. The
        reserve lets one body at a time finish, so half-read ones cannot wait for each other for ever.
        """
        if self.length is not None and self.length > self.limit:
            return False
        while piece := await self.pull():
            if self.keep(piece):
                continue
            if reserve is None or len(self.content) > self.limit:
                return False
            while len(self.content) > _FREE and self._reserve is None and not self._allowance.has_room(0):
                if not reserve.used:
                    reserve.spend(self.limit)
                    self._reserve = reserve
                else:
                    await asyncio.sleep(_POLL)
        return True

    def discard(self) -> None:
        super().discard()
        if self._reserve is not None:
            self._reserve.give_back(self.limit)
            self._reserve = None

    async def read(self) -> bytes:
        if not self.content:
            return await self.pull()
        piece = bytes(self.content[: self._allowance.share()])
        del self.content[: len(piece)]
        self._allowance.give_back(len(piece))
        if not self.content:
            self.discard()
        return piece


class Copied(_Keeping):
    """Passes each piece on at once. `done` gets the whole body, or None if it cannot be kept.

    It is not called for a body that breaks or is left unread.
    """

    def __init__(
        self, source: Stream, limit: int, allowance: Allowance, done: Callable[[bytes | None], None]
    ) -> None:
        super().__init__(source, limit, allowance)
        self._done: Callable[[bytes | None], None] | None = done

    async def read(self) -> bytes:
        piece = await self.pull()
        done = self._done
        if done is not None:
            fits = self.keep(piece)
            if not fits or not piece or len(self.content) == self.length:
                self._done = None
                done(bytes(self.content) if fits and not self.trailers.raw else None)
                self.discard()
        return piece
