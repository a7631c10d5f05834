"""Writes HTTP/1 messages. The framing is always the proxy's own, never a copy of the peer's."""

from http import HTTPStatus
from typing import Final

from proxy.messages import Headers, Request, Response

CLOSE: Final = b"\r\nConnection: close"
KEEP_ALIVE: Final = b"\r\nConnection: keep-alive"
CHUNKED_FRAMING: Final = b"\r\nTransfer-Encoding: chunked"

_PHRASES: Final = {int(status): status.phrase.encode() for status in HTTPStatus}


def content_length(length: int) -> bytes:
    return b"\r\nContent-Length: %d" % length


def upgrade(protocols: bytes) -> bytes:
    return b"\r\nConnection: Upgrade\r\nUpgrade: " + protocols


def request_message(request: Request, host: bytes, milliseconds_left: int) -> bytes:
    """The head, and the body too if it has arrived whole."""
    body = request.body
    lines = b"\r\nX-Request-Timeout-Ms: %d" % milliseconds_left if milliseconds_left else b""
    if request.upgrade:
        lines += upgrade(request.upgrade)
    elif request.accepts_trailers:
        lines += b"\r\nConnection: TE\r\nTE: trailers"
    content = body if isinstance(body, bytes) else b""
    if (length := request.length) >= 0:
        lines += content_length(length)
    elif not isinstance(body, bytes):
        lines += CHUNKED_FRAMING
    fields = request.headers.raw
    return b"%b %b HTTP/1.1\r\nHost: %b%b%b\r\n\r\n%b" % (
        request.method,
        request.target,
        host,
        fields,
        lines,
        content,
    )


def response_message(response: Response, lines: bytes, content: bytes = b"") -> bytes:
    """`lines` are the fields of this connection, such as its framing."""
    if response.upgrade:
        lines += upgrade(response.upgrade)
    phrase = response.phrase
    if phrase is None:
        phrase = _PHRASES.get(response.status, b"")
    return b"HTTP/1.1 %d %b%b%b\r\n\r\n%b" % (response.status, phrase, response.headers.raw, lines, content)


def chunk(piece: bytes) -> list[bytes]:
    return [b"%x\r\n" % len(piece), piece, b"\r\n"]


def last_chunk(trailers: Headers) -> bytes:
    return b"0" + trailers.raw + b"\r\n\r\n"
