"""Follows the frames that a WebSocket's server sends (RFC 6455, section 5.2), to close it between two."""

from collections.abc import Callable
from functools import partial
from typing import Final

from proxy.messages import Stream
from proxy.messages.bodies import Sink

GOING_AWAY: Final = b"\x88\x02\x03\xe9"  # A Close frame with the code 1001.


class Frames(Stream):
    """What the server sends, up to the proxy's Close. The caller's reply to that goes on to the server."""

    def __init__(self, source: Stream, write: Callable[[bytes], None]) -> None:
        super().__init__(None)
        self._source = source
        self._write = write
        self._head = b""  # Of a frame, while only part of it has come.
        self._left = 0  # Of a frame's payload.
        self._has_closed = False  # Whether a Close has been sent, the server's or the proxy's.
        self._is_leaving = False

    def go_away(self) -> None:
        if not self._has_closed:
            self._is_leaving = True
            if not self._left and not self._head:
                self._has_closed = True
                self._write(GOING_AWAY)

    async def read(self) -> bytes:
        while piece := await self._source.read():
            if not self._is_leaving:
                self._follow(piece)
                return piece
            if not self._has_closed:
                piece = piece[: self._follow(piece)]
                if self._left or self._head or self._has_closed:
                    self._is_leaving = not self._has_closed
                    return piece
                self._has_closed = True
                return piece + GOING_AWAY
        return b""

    def divert(self, sink: Sink) -> None:
        self._source.divert(partial(self._offer, sink))

    def _offer(self, sink: Sink, piece: bytes) -> bool:
        if self._is_leaving or not sink(piece):
            return False
        self._follow(piece)
        return True

    def _follow(self, piece: bytes) -> int:
        """Returns how far it went: to the piece's end, or when leaving to that of the current frame."""
        at = 0
        while at < len(piece):
            if self._left:
                step = min(self._left, len(piece) - at)
                self._left -= step
                at += step
            else:
                known = len(self._head)
                head = self._head + piece[at : at + 14]
                code = head[1] & 0x7F if len(head) > 1 else 0
                end = 2 if code < 126 else 4 if code == 126 else 10
                size = end + 4 if len(head) > 1 and head[1] & 0x80 else end
                if len(head) < size:
                    self._head = head
                    return len(piece)
                self._head = b""
                self._left = code if code < 126 else int.from_bytes(head[2:end])
                self._has_closed = self._has_closed or head[0] & 0x0F == 8
                at += size - known
            if self._is_leaving and not self._left:
                break
        return at
