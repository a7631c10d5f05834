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

from proxy.http import upgrades
from proxy.messages import Headers, Request, Response
from proxy.messages.headers import tokens

# How a body is delimited, when not by a count of bytes.
CHUNKED: Final = -1
UNTIL_CLOSE: Final = -2

_ALPHANUMERIC: Final = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_HOST_CHARACTERS: Final = _ALPHANUMERIC + b"-._~:[]%!$&'()*+,;="  # RFC 3986, section 3.2.2.
_IS_OF_A_HOST: Final = bytes([byte in _HOST_CHARACTERS for byte in range(256)])
_TOKEN_CHARACTERS: Final = _ALPHANUMERIC + b"!#$%&'*+-.^_`|~"
_CONTROLS: Final = bytes([*range(9), *range(10, 32), 127])

# llhttp refuses raw UTF-8 in a target, which real clients send and real servers take.
# An `@` is good there, and bad in a method or a name.
_MASK_NON_ASCII: Final = bytes(range(128)) + b"@" * 128

# It also refuses a tab after `chunked`, and HTTP/1.2. With these masked, it still checks the syntax.
_MASK_RARE: Final = _MASK_NON_ASCII.translate(bytes.maketrans(b"\t23456789", b" 11111111"))


class Malformed(Exception):
    """The peer broke the protocol. `status` is what a caller who did so is told."""

    def __init__(self, detail: str, status: int = 400, breaks_http2: bool = False) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.breaks_http2 = breaks_http2


def check_syntax(parser: HttpRequestParser | HttpResponseParser, data: bytes) -> None:
    try:
        parser.feed_data(data)
    except HttpParserUpgrade:
        pass
    except HttpParserCallbackError:  # No fault of the peer's.
        raise
    except HttpParserError as error:
        raise Malformed(str(error)) from None


class Beginning:
    """Spots rubbish in part of a head, so that the peer need not wait for a timeout to hear of it."""

    def __init__(self, is_request: bool) -> None:
        self._parser = HttpRequestParser(None) if is_request else HttpResponseParser(None)
        self._method: bytes | None = b"" if is_request else None  # While it is still arriving.

    def check(self, more: bytes) -> None:
        if self._method is not None:
            rest = more.lstrip(_TOKEN_CHARACTERS)
            self._method = (self._method + more[: len(more) - len(rest)])[:8]
            if not rest:
                return
            more, self._method = _known_to_llhttp(self._method) + rest, None
        check_syntax(self._parser, more.translate(_MASK_RARE))


def _known_to_llhttp(method: bytes) -> bytes:
    """Any token is a method, and only CONNECT has a syntax of its own."""
    return method if method == b"CONNECT" or not method else b"GET"


class Head:
    """What a head says about its connection."""

    def __init__(self, version: bytes, lines: bytes) -> None:
        self.is_old = False
        if version != b"HTTP/1.1":
            if not version.startswith(b"HTTP/1."):  # A later one reads as 1.1 (RFC 9110, section 2.5).
                raise Malformed("The HTTP version is neither 1.1 nor 1.0")
            self.is_old = version == b"HTTP/1.0"
        self.fields: dict[bytes, bytes] = {}
        self.headers = Headers.parse(lines, self.fields)
        self.keep_alive = not self.is_old
        self.offers_upgrade = False
        self.length = UNTIL_CLOSE
        self.omitted = 0  # How a body that must not follow would be delimited.

        connection = self.fields.get(b"connection")
        if connection == b"keep-alive":
            self.keep_alive = True
        elif connection is not None:
            self._read_connection(tokens(connection))

        length = self.fields.get(b"content-length")
        coding = self.fields.get(b"transfer-encoding")
        if coding is not None:
            if coding.lower() != b"chunked" or length is not None or self.is_old:
                raise _bad_coding(tokens(coding), length is None and not self.is_old)
            self.length = CHUNKED
        elif length is not None:
            if not length.isdigit() or len(length) > 20:
                raise Malformed("Content-Length is not one number")
            self.length = int(length)

    def _read_connection(self, options: list[bytes]) -> None:
        self.keep_alive = b"close" not in options and (self.keep_alive or b"keep-alive" in options)
        self.offers_upgrade = b"upgrade" in options and not self.is_old
        named = [name for name in options if name not in (b"close", b"keep-alive", b"upgrade")]
        if named:
            self.headers = self.headers.without(*named)


def _bad_coding(codings: list[bytes], is_allowed: bool) -> Malformed:
    if is_allowed and codings and b"chunked" not in codings[:-1] and all(codings):
        return Malformed("The only transfer coding that the proxy knows is `chunked`", 501)
    return Malformed("Transfer-Encoding must be `chunked` alone, in HTTP/1.1, with no Content-Length")


def _check_rare_request(data: bytes) -> None:
    """For one that llhttp has refused, perhaps only for its method, its version or its coding."""
    line_end = data.find(b"\r")
    line, lines = data[:line_end], data[line_end:-4]
    if 0x09 in line:
        raise Malformed("The request line has a tab")
    if line.startswith(b"PRI "):
        raise Malformed("The method PRI is reserved for the preface of HTTP/2")
    beginning = Beginning(True)
    beginning.check(data[:-2])
    Head(line.rpartition(b" ")[2], lines)  # It knows an unknown coding from a misplaced one.
    beginning.check(data[-2:])


def read_request(data: bytes) -> tuple[Request, Head]:
    """`data` is a whole head with its empty line. The request has no body yet."""
    line_end = data.find(b"\r")
    line = data[:line_end]
    checked = data if line.isascii() else line.translate(_MASK_NON_ASCII) + data[line_end:]
    try:
        check_syntax(HttpRequestParser(None), checked)
    except Malformed:
        _check_rare_request(data)
    words = line.split(b" ")
    if len(words) != 3:
        words = [word for word in words if word]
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
    if head.offers_upgrade:
        request.upgrade = upgrades.protocols(head.fields.get(b"upgrade", b""))
    if b"te" in head.fields:
        request.accepts_trailers = b"trailers" in tokens(head.fields[b"te"])
    return request, head


def is_of_another_protocol(data: bytes) -> bool:
    """Whether a connection's first line has the three words of a request, and neither a path nor HTTP."""
    line = data.partition(b"\r\n")[0]
    return line.count(b" ") == 2 and 0x2F not in line


def _check_host(host: bytes) -> None:
    for at in range(len(host)):  # Compiled, this is quicker than `lstrip`.
        if not _IS_OF_A_HOST[host[at]]:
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
    # llhttp refuses a 101 that lacks `Connection` or `Upgrade`, as some servers' do.
    is_switch = len(data) > 12 and data[9] == 0x31 and data[10] == 0x30 and data[11] == 0x31
    check_syntax(HttpResponseParser(None), data[:9] + b"200" + data[12:] if is_switch else data)
    line_end = data.find(b"\r")
    head = Head(data[:8], data[line_end:-4])
    # llhttp has seen the version, a space and three digits.
    status = (data[9] - 48) * 100 + (data[10] - 48) * 10 + data[11] - 48
    if status < 100:
        raise Malformed("The status is below 100")
    response = Response(status, head.headers)
    phrase = data[13:line_end]
    response.phrase = phrase if phrase == b"OK" else phrase.translate(None, _CONTROLS)

    if status == 426:
        response.upgrade = upgrades.protocols(head.fields.get(b"upgrade", b""))
    if status < 200 or status == 204:
        head.omitted = 0 if head.length == UNTIL_CLOSE else head.length
        head.length = 0
    elif status == 304 or method == b"HEAD":
        response.omitted_length = max(head.length, -1)
        head.omitted = 0 if status == 304 and head.length == UNTIL_CLOSE else head.length
        head.length = 0
    elif head.length == UNTIL_CLOSE:
        head.keep_alive = False
    return response, head
