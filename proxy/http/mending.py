"""The tolerant reading of an upstream's answer, for one that the strict reading has refused.

Nothing is accepted here. What has one meaning is respelled, and must then pass the strict reading; what
has two is left as it is, and refused again.
"""

import re
from typing import Final

from proxy.http.heads import Malformed
from proxy.messages.headers import TOKEN, tokens

_EMPTY_LINE: Final = re.compile(rb"\n\r?\n")
_STATUS_LINE: Final = re.compile(rb"HTTP/(1\.\d|2\.0)[ \t]+0*(\d{3})(?:[ \t]([^\r]*))?")
_FRAMING: Final = (b"content-length", b"transfer-encoding")
_NAME: Final = re.compile(TOKEN)
_LIKE_FRAMING: Final = re.compile(rb"content.?length|transfer.?encoding", re.IGNORECASE)
_BLANKS: Final = b" \t"

# RFC 9110, section 5.5, allows spaces in their place.
_CONTROLS_TO_SPACES: Final = bytes(
    [32 if (byte < 32 and byte != 9) or byte == 127 else byte for byte in range(256)]
)


def may_begin_answer(data: bytes) -> bool:
    return b"HTTP/".startswith(data[:5])


def end_of_head(data: bytes, searched: int) -> int:
    """The size of the head, whose lines may end with a bare LF; 0 if more of it is to come."""
    if not may_begin_answer(data):
        raise Malformed("It does not begin with a status line")
    found = _EMPTY_LINE.search(data, max(searched - 2, 0))
    return 0 if found is None else found.end()


def mended_head(head: bytes) -> bytes:
    """It says `Connection: close`: an upstream that cannot spell may not know where its answer ends."""
    first, _, rest = head.partition(b"\n")
    start = _STATUS_LINE.fullmatch(first.removesuffix(b"\r"))
    if start is None:
        raise Malformed("The status line is not VERSION STATUS PHRASE")
    fields = _fields(rest)
    others = _spelled([field for field in fields if field[0].lower() not in _FRAMING])
    return b"HTTP/1.1 %b %b%b%b\r\nConnection: close\r\n\r\n" % (
        start[2],
        start[3] or b"",
        others,
        _framing(fields, start[1] == b"1.0"),
    )


def mended_lines(block: bytes) -> bytes:
    """Trailers, each as CRLF, name, colon, value."""
    return _spelled(_fields(block))


def _fields(block: bytes) -> list[tuple[bytes, bytes]]:
    fields: list[tuple[bytes, list[bytes]]] = []
    for ended in block.split(b"\n"):
        line = ended.removesuffix(b"\r")
        if not line:
            break
        if 0x0D in line:
            raise Malformed("A header has a bare CR, which some take for the end of a line")
        if line[0] not in _BLANKS:
            name, colon, value = line.partition(b":")
            if not colon:
                raise Malformed("A header has no colon")
            fields.append((name.rstrip(_BLANKS), [value.strip(_BLANKS)]))  # RFC 9112, section 5.1.
        elif fields:
            fields[-1][1].append(line.strip(_BLANKS))  # Section 5.2.
        else:
            raise Malformed("The first header begins with a space")
    return [(name, b" ".join(parts).strip(_BLANKS)) for name, parts in fields if _is_kept(name)]


def _is_kept(name: bytes) -> bool:
    """Browsers drop a header whose name is no token."""
    if _NAME.fullmatch(name):
        return True
    if _LIKE_FRAMING.search(name):
        raise Malformed("A header's name is no token, and some would take it for the framing")
    return False


def _spelled(fields: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(
        [
            b"\r\n%b: %b" % (name, value.translate(_CONTROLS_TO_SPACES).strip(_BLANKS))
            for name, value in fields
        ]
    )


def _framing(fields: list[tuple[bytes, bytes]], is_old: bool) -> bytes:
    lengths, codings = _members(fields, b"content-length"), _members(fields, b"transfer-encoding")
    if codings and lengths and is_old:
        raise Malformed("It has a length and a transfer coding, and HTTP/1.0 does not say which counts")
    if codings:  # They override a length (RFC 9112, section 6.3).
        return b"\r\nTransfer-Encoding: " + b", ".join(codings)
    return b"\r\nContent-Length: " + b", ".join(lengths) if lengths else b""


def _members(fields: list[tuple[bytes, bytes]], wanted: bytes) -> list[bytes]:
    """The distinct ones, in all the fields of that name."""
    members: dict[bytes, None] = {}
    for name, value in fields:
        if name.lower() == wanted:
            if value.translate(_CONTROLS_TO_SPACES) != value:
                raise Malformed("Its framing has a control character")
            for member in tokens(value) or [b""]:
                members[member] = None
    return list(members)
