"""Turns HTTP/2's header blocks into messages, and back.

A block that arrives is spelled out as an HTTP/1.1 head, and then read as one. So both versions pass
the same checks, and a request that goes on as HTTP/1.1 is known to parse there as it did here.

Blocks that leave are not compressed. That is faster, and callers who share a connection to an
upstream cannot learn each other's secrets from the sizes of frames (RFC 7541, section 7.1).
"""

from typing import Final

from proxy.http.heads import Malformed, read_request, read_response
from proxy.messages import NO_HEADERS, Headers, Request, Response

Fields = list[tuple[bytes, bytes]]

_NAME_CHARACTERS: Final = b"abcdefghijklmnopqrstuvwxyz0123456789-!#$%&'*+.^_`|~"
_OF_A_REQUEST: Final = frozenset({b":method", b":scheme", b":authority", b":path"})
_OF_A_RESPONSE: Final = frozenset({b":status"})
_OF_TRAILERS: Final[frozenset[bytes]] = frozenset()
_HTTP1_ONLY: Final = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"}
)
_SHORT_LENGTHS: Final = [bytes([length]) for length in range(127)]


def _split(fields: Fields, allowed: frozenset[bytes], pseudo: dict[bytes, bytes]) -> bytes:
    """Moves the pseudo-headers into `pseudo`, and returns the other fields as lines (section 8.2)."""
    pieces: list[bytes] = []
    crumbs: list[bytes] = []
    for name, value in fields:
        if 0x0D in value or 0x0A in value or 0 in value:
            raise Malformed("A header has a CR, LF or NUL in its value", breaks_http2=True)
        if name in allowed and name not in pseudo and not pieces and not crumbs:
            pseudo[name] = value
        elif not name or name.lstrip(_NAME_CHARACTERS):
            raise Malformed(
                "A header's name is not a lower-case token, or a pseudo-header is out of place",
                breaks_http2=True,
            )
        elif name in _HTTP1_ONLY or (name == b"te" and value.lower() != b"trailers"):
            raise Malformed("A header belongs to HTTP/1 connections", breaks_http2=True)
        elif name == b"cookie":
            crumbs.append(value)
        elif name != b"host" or value != pseudo.get(b":authority"):
            pieces += (b"\r\n", name, b": ", value)
    if crumbs:
        pieces += (b"\r\ncookie: ", b"; ".join(crumbs))
    return b"".join(pieces)


def _within(head: bytes, limit: int) -> bytes:
    if len(head) > limit:
        raise Malformed(f"The head is larger than {limit} bytes", 431)
    return head


def to_request(fields: Fields, limit: int) -> tuple[Request, int]:
    """The request, without its body, and the length that it declares, or -1. Raises Malformed."""
    pseudo: dict[bytes, bytes] = {}
    lines = _split(fields, _OF_A_REQUEST, pseudo)
    method, target = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
    authority = pseudo.get(b":authority")
    if method == b"CONNECT":  # It is refused in the same words as over HTTP/1.
        target = b"localhost:1"
    elif not method or b":scheme" not in pseudo or not (target.startswith(b"/") or target == b"*"):
        raise Malformed(
            "The request lacks a :method, a :scheme or a :path that begins with /", breaks_http2=True
        )
    if 0x20 in method or 0x20 in target:
        raise Malformed("The :method or the :path has a space", breaks_http2=True)
    host = b"" if authority is None else b"\r\nhost: " + authority
    text = b"".join([method, b" ", target, b" HTTP/1.1", host, lines, b"\r\n\r\n"])
    request, head = read_request(_within(text, limit))
    return request, head.length if request.declares_body else -1


def to_response(fields: Fields, method: bytes, limit: int) -> tuple[Response, int]:
    """The response, without its body, and that body's length, or -1. Raises Malformed."""
    pseudo: dict[bytes, bytes] = {}
    lines = _split(fields, _OF_A_RESPONSE, pseudo)
    status = pseudo.get(b":status", b"")
    if len(status) != 3 or not status.isdigit() or status == b"101":
        raise Malformed("The :status is missing, or is not one of HTTP/2")
    text = b"".join([b"HTTP/1.1 ", status, b" OK", lines, b"\r\n\r\n"])
    response, head = read_response(_within(text, limit), method)
    response.phrase = None
    return response, max(head.length, -1)


def to_trailers(fields: Fields, limit: int) -> Headers:
    """Raises Malformed."""
    _within(_split(fields, _OF_TRAILERS, {}), limit)
    try:
        return Headers.parse(Headers.of(fields).raw, {}) if fields else NO_HEADERS
    except ValueError:
        raise Malformed("A trailer has a character that a header cannot hold") from None


def block_of(own: Fields, headers: Headers) -> bytes:
    """`own` are the pseudo-headers, and then any other fields that the proxy writes itself."""
    pieces: list[bytes] = []
    for name, value in own:
        _add_literal(pieces, name, value)
    for name, value in headers.items():
        _add_literal(pieces, name.lower(), value)
    return b"".join(pieces)


def size_of(own: Fields, headers: Headers) -> int:
    """As SETTINGS_MAX_HEADER_LIST_SIZE counts: 32 more for each field, of which a line spells out 4."""
    size = len(headers.raw) + 28 * headers.raw.count(b"\n")
    for name, value in own:
        size += len(name) + len(value) + 32
    return size


def _add_literal(pieces: list[bytes], name: bytes, value: bytes) -> None:
    """As never indexed (RFC 7541, section 6.2.3), which is how one that came so must go on."""
    pieces.append(b"\x10")
    pieces.append(_length(len(name)))
    pieces.append(name)
    pieces.append(_length(len(value)))
    pieces.append(value)


def _length(number: int) -> bytes:
    """RFC 7541, section 5.1, with a prefix of seven bits."""
    if number < 127:
        return _SHORT_LENGTHS[number]
    digits = [127]
    number -= 127
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])
