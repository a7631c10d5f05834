"""Reads the heads of HTTP/1 messages (RFC 9112).

llhttp checks the syntax of each head, with no callbacks, and its lines are then passed on as
slices. llhttp accepts some things that a proxy must not, and those are refused here.
"""

from typing import Final

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpRequestParser,
    HttpResponseParser,
)

from proxy.messages import Headers, Request, Response
from proxy.messages.headers import tokens

# How a body is delimited, when not by a count of bytes.
CHUNKED: Final = -1
UNTIL_CLOSE: Final = -2

_HOST_CHARACTERS: Final = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~:[]%"
_CONTROLS: Final = bytes([*range(9), *range(10, 32), 127])

# llhttp refuses raw UTF-8 in a target, which real clients send and real servers take.
_MASK_NON_ASCII: Final = bytes(range(128)) + b"x" * 128


class Malformed(Exception):
    """The peer broke the protocol. `status` is what a caller who did so is told."""

    def __init__(self, detail: str, status: int = 400) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status


def check_syntax(parser: HttpRequestParser | HttpResponseParser, data: bytes) -> None:
    try:
        parser.feed_data(data)
    except HttpParserUpgrade:
        pass
    except HttpParserCallbackError:  # No fault of the peer's.
        raise
    except HttpParserError as error:
        raise Malformed(str(error)) from None


def check_beginning(parser: HttpRequestParser | HttpResponseParser, data: bytes) -> None:
    """Spots rubbish in part of a head, so that the peer need not wait for a timeout to hear of it."""
    check_syntax(parser, data.translate(_MASK_NON_ASCII))


class Head:
    """What a head says about its connection."""

    def __init__(self, version: bytes, lines: bytes) -> None:
        self.is_old = version != b"HTTP/1.1"
        if self.is_old and version != b"HTTP/1.0":
            raise Malformed("The HTTP version is neither 1.1 nor 1.0")
        self.fields: dict[bytes, bytes] = {}
        self.headers = Headers.parse(lines, self.fields)
        self.keep_alive = not self.is_old
        self.upgrade = b""
        self.length = UNTIL_CLOSE

        connection = self.fields.get(b"connection")
        if connection == b"keep-alive":
            self.keep_alive = True
        elif connection is not None:
            self._read_connection(tokens(connection))

        length = self.fields.get(b"content-length")
        coding = self.fields.get(b"transfer-encoding")
        if coding is not None:
            if coding.lower() != b"chunked" or length is not None or self.is_old:
                raise Malformed(
                    "Transfer-Encoding must be `chunked` alone, in HTTP/1.1, with no Content-Length"
                )
            self.length = CHUNKED
        elif length is not None:
            if not length.isdigit() or len(length) > 20:
                raise Malformed("Content-Length is not one number")
            self.length = int(length)

    def _read_connection(self, options: list[bytes]) -> None:
        self.keep_alive = b"close" not in options and (self.keep_alive or b"keep-alive" in options)
        protocol = self.fields.get(b"upgrade", b"")
        if b"upgrade" in options and protocol.lower() == b"websocket" and not self.is_old:
            self.upgrade = protocol
        named = [name for name in options if name not in (b"close", b"keep-alive", b"upgrade")]
        if named:
            self.headers = self.headers.without(*named)


def read_request(data: bytes) -> tuple[Request, Head]:
    """`data` is a whole head with its empty line. The request has no body yet."""
    line_end = data.find(b"\r")
    line = data[:line_end]
    checked = data if line.isascii() else line.translate(_MASK_NON_ASCII) + data[line_end:]
    check_syntax(HttpRequestParser(None), checked)
    words = line.split(b" ")
    if len(words) != 3 or 0x0A in line:
        raise Malformed("The request line is not METHOD TARGET VERSION")
    method, target = words[0], words[1]
    head = Head(words[2], data[line_end:-4])
    if method == b"CONNECT":
        raise Malformed("CONNECT is not served: traffic goes only to configured upstreams", 405)

    host = head.fields.get(b"host")
    if host is None and not head.is_old:
        raise Malformed("The Host header is missing")
    request = Request(method, target, host or b"", head.headers)
    if host is not None:
        _check_host(host)
    if target[0] != 0x2F and (target != b"*" or method != b"OPTIONS"):
        _read_absolute_form(request)
    if 0x23 in target:
        raise Malformed("The target has a fragment")

    if head.length == UNTIL_CLOSE:
        head.length = 0
    else:
        request.declares_body = True
    if head.upgrade and method == b"GET" and head.length == 0:
        request.upgrade = head.upgrade
    if b"te" in head.fields:
        request.accepts_trailers = b"trailers" in tokens(head.fields[b"te"])
    return request, head


def _check_host(host: bytes) -> None:
    if host.lstrip(_HOST_CHARACTERS):
        raise Malformed("The host is given twice, or is not a host name")


def _read_absolute_form(request: Request) -> None:
    """The URL's host replaces the Host header (RFC 9112, section 3.2.2)."""
    scheme, _, rest = request.target.partition(b"://")
    host = rest.partition(b"/")[0].partition(b"?")[0]
    if scheme.lower() not in (b"http", b"https") or not host:
        raise Malformed("The target is neither a path nor an http URL")
    _check_host(host)
    target = rest[len(host) :]
    request.scheme = scheme.lower()
    request.host = host
    request.target = target if target.startswith(b"/") else b"/" + target


def read_response(data: bytes, method: bytes) -> tuple[Response, Head]:
    """`data` is a whole head with its empty line. The response has no body yet."""
    check_syntax(HttpResponseParser(None), data)
    line_end = data.find(b"\r")
    head = Head(data[:8], data[line_end:-4])
    # llhttp has seen the version, a space and three digits.
    status = (data[9] - 48) * 100 + (data[10] - 48) * 10 + data[11] - 48
    if status < 100:
        raise Malformed("The status is below 100")
    response = Response(status, head.headers)
    phrase = data[13:line_end]
    response.phrase = phrase if phrase == b"OK" else phrase.translate(None, _CONTROLS)

    if status < 200 or status == 204:
        head.length = 0
    elif status == 304 or method == b"HEAD":
        response.omitted_length = max(head.length, -1)
        head.length = 0
    elif head.length == UNTIL_CLOSE:
        head.keep_alive = False
    return response, head
