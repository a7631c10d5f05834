"""Finds a body's content, and its end, in the bytes of a connection."""

import re
from typing import Final

from proxy.http.heads import CHUNKED, UNTIL_CLOSE, Malformed
from proxy.http.mending import mended_lines
from proxy.messages import NO_HEADERS, Headers
from proxy.messages.headers import TOKEN

_MOST_LINES: Final = 2048  # About a millisecond's work.

# The kinds of line in a chunked body.
_SIZE: Final = 0
_CHUNK_END: Final = 1
_TRAILER: Final = 2

_HEX: Final = b"0123456789abcdefABCDEF"
_DIGITS: Final = bytes([int(chr(byte), 16) if byte in _HEX else 16 for byte in range(256)])
_FIRST_BYTES: Final = [_HEX, b"\r\n"]
_MISTAKES: Final = [
    "A chunk does not begin with a line that gives its size",
    "A chunk is longer than it says, or no CRLF follows it",
    "A trailer is not a name, a colon and a value",
]

_NUMBER: Final = rb"0*([0-9A-Fa-f]{1,15})"
_QUOTED: Final = rb'"(?:[^\x00-\x08\x0a-\x1f\x7f"\\]|\\[^\x00-\x08\x0a-\x1f\x7f])*+"'
# Extensions are dropped, so all that matters is that every reader sees the line end at the same byte.
_EXTENSIONS: Final = rb';(?:[^\x00-\x08\x0a-\x1f\x7f"]|%b)*+' % _QUOTED
_SIZE_LINE: Final = re.compile(rb"%b(?:[ \t]*+%b)?\r\n" % (_NUMBER, _EXTENSIONS))
_PADDED_SIZE_LINE: Final = re.compile(_NUMBER + rb"[ \t]++\r\n")
# A bare LF after an extension ends the line for some, and is part of the extension for others.
_SLOPPY_SIZE_LINE: Final = re.compile(_NUMBER + rb"[ \t]*+(?:;[^\r\n]*+\r|\r?)\n")
_FIELD: Final = re.compile(TOKEN + rb":[^\x00-\x08\x0a-\x1f\x7f]*\r\n")


class Decoder:
    """Takes everything: for a body that ends with its connection, and for a tunnel."""

    def __init__(self) -> None:
        self.done = False
        self.was_sloppy = False
        self.trailers: Headers = NO_HEADERS

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        """The content within `data`, and the rest: what follows the body, or else is to be fed later."""
        return data, b""


class Counted(Decoder):
    def __init__(self, length: int) -> None:
        super().__init__()
        self._left = length
        self.done = length == 0

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        left = self._left
        if len(data) < left:
            self._left = left - len(data)
            return data, b""
        self.done = True
        return data[:left], data[left:]


class Chunked(Decoder):
    """RFC 9112, section 7.1. Only an answer's chunks are read with tolerance."""

    def __init__(self, limit: int, is_tolerant: bool = False) -> None:
        super().__init__()
        self._limit = limit
        self._is_tolerant = is_tolerant
        self._awaited = _SIZE
        self._left = 0  # Of the chunk's content.
        self._since_content = 0
        self._line: list[bytes] = []  # The pieces of one that has not ended yet.
        self._trailer_lines: list[bytes] = []

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        content: list[bytes] = []
        at = lines = 0
        while at < len(data) and not self.done and lines < _MOST_LINES:
            if self._left:
                end = min(at + self._left, len(data))
                content.append(data[at:end])
                self._left -= end - at
                self._since_content = 0
            else:
                end = self._feed_plain_line(data, at) or self._feed_line(data, at)
                lines += 1
            at = end
        return b"".join(content), data[at:]

    def _feed_plain_line(self, data: bytes, at: int) -> int:
        """Where a whole line ends that has nothing but a size, or only ends a chunk; else 0."""
        if self._line or self._awaited == _TRAILER:
            return 0
        size, end, last = 0, at, len(data) - 1
        if self._awaited == _SIZE:
            while end < last and end - at < 15 and (digit := _DIGITS[data[end]]) < 16:
                size = size * 16 + digit
                end += 1
            if end == at:
                return 0
        if end >= last or data[end] != 0x0D or data[end + 1] != 0x0A:
            return 0
        self._left = size
        self._awaited = _SIZE if end == at else _CHUNK_END if size else _TRAILER
        return end + 2

    def _feed_line(self, data: bytes, at: int) -> int:
        end = data.find(b"\n", at) + 1 or len(data)
        self._since_content += end - at
        if self._since_content > self._limit:
            raise Malformed("The trailers or chunk extensions are too large", 431)
        line = data[at:end]
        if not self._line and self._awaited != _TRAILER and line[0] not in _FIRST_BYTES[self._awaited]:
            raise Malformed(_MISTAKES[self._awaited])  # At once, though no LF may ever come.
        if line[-1] != 0x0A:
            self._line.append(line)
            return end
        if self._line:
            line = b"".join([*self._line, line])
            self._line.clear()
        if self._awaited == _SIZE:
            self._left = self._size(line)
            self._awaited = _CHUNK_END if self._left else _TRAILER
        elif line == b"\r\n" or (line == b"\n" and self._tolerates()):
            self._end_part()
        elif self._awaited == _TRAILER and (_FIELD.fullmatch(line) or self._tolerates()):
            self._trailer_lines.append(line)
        else:
            raise Malformed(_MISTAKES[self._awaited])
        return end

    def _size(self, line: bytes) -> int:
        found = _SIZE_LINE.fullmatch(line)
        if found is None:
            found = (_SLOPPY_SIZE_LINE if self._tolerates() else _PADDED_SIZE_LINE).fullmatch(line)
        if found is None:
            raise Malformed(_MISTAKES[_SIZE])
        return int(found[1], 16)

    def _end_part(self) -> None:
        if self._awaited == _CHUNK_END:
            self._awaited = _SIZE
            return
        self.done = True
        if self._trailer_lines:
            self.trailers = Headers.parse(mended_lines(b"".join(self._trailer_lines)), {})

    def _tolerates(self) -> bool:
        self.was_sloppy = True
        return self._is_tolerant


def decoder_for(length: int, header_limit: int, is_tolerant: bool) -> Decoder:
    if length == CHUNKED:
        return Chunked(header_limit, is_tolerant)
    return Decoder() if length == UNTIL_CLOSE else Counted(length)
