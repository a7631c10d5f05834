"""Finds a body's content, and its end, in the bytes of a connection."""

from typing import Final

from httptools import HttpResponseParser

from proxy.http.heads import CHUNKED, UNTIL_CLOSE, Malformed, check_syntax
from proxy.messages import NO_HEADERS, Headers

_CHUNKED_HEAD: Final = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

_MOST_FEEDS: Final = 2048  # About a millisecond's work.


class Decoder:
    """Takes everything: for a body that ends with its connection, and for a tunnel."""

    def __init__(self) -> None:
        self.done = False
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
    """llhttp does the decoding, but does not say at which byte a message ended.

    A chunked body ends with an empty line, so llhttp is fed up to each place where one could end.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self._since_content = 0
        self._content: list[bytes] = []
        self._trailer_lines: list[bytes] = []
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._parser.feed_data(_CHUNKED_HEAD)
        self._trailer_lines.clear()

    def feed(self, data: bytes) -> tuple[bytes, bytes]:
        start = feeds = 0
        while start < len(data) and self._parser is not None and feeds < _MOST_FEEDS:
            feeds += 1
            end = _next_possible_end(data, start)
            pieces_before = len(self._content)
            check_syntax(self._parser, data[start:end])
            self._since_content = (
                0 if len(self._content) > pieces_before else self._since_content + end - start
            )
            if self._since_content > self._limit:
                raise Malformed("The trailers or chunk extensions are too large", 431)
            start = end
        content = b"".join(self._content)
        self._content.clear()
        return content, data[start:]

    def on_body(self, content: bytes) -> None:
        self._content.append(content)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._trailer_lines.append(b"\r\n" + name + b": " + value)

    def on_message_complete(self) -> None:
        self.done = True
        self._parser = None
        if self._trailer_lines:
            self.trailers = Headers.parse(b"".join(self._trailer_lines), {})


def _next_possible_end(data: bytes, start: int) -> int:
    if start == 0 and 0x0A in data[:2]:  # The empty line may have begun in the previous read.
        return data.find(b"\n") + 1
    found = data.find(b"\n\r\n", max(start - 1, 0))
    return len(data) if found < 0 else found + 3


def decoder_for(length: int, header_limit: int) -> Decoder:
    if length == CHUNKED:
        return Chunked(header_limit)
    return Decoder() if length == UNTIL_CLOSE else Counted(length)
