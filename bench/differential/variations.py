"""The messages that are tried: one good request and one good answer, bent in one way or in two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

CONTENT = b"hello"

_CHUNKED = b"Transfer-Encoding: chunked"
_CONTROLS = [bytes([byte]) for byte in (*range(1, 9), 11, 12, *range(14, 32), 127)]
_SEPARATORS = [bytes([byte]) for byte in b'"(),/;<=>?@[\\]{}']
_PUNCTUATION = [bytes([byte]) for byte in b"!\"$%&'()*+,;<=>[\\]^_`{|}~"]

Bends = dict[str, list[bytes]]


@dataclass(frozen=True)
class Shape:
    """The parts of a message. With no `framing` given, it follows from whether there are `chunks`."""

    start: bytes
    host: bytes = b""
    field: bytes = b"X-A: b"
    framing: bytes | None = None
    chunks: bytes | None = None
    line_end: bytes = b"\r\n"

    def spelled(self) -> bytes:
        framing = self.framing
        if framing is None:
            framing = b"Content-Length: 5" if self.chunks is None else _CHUNKED
        chunks = self.chunks or (b"5\r\nhello\r\n0\r\n\r\n" if b"chunked" in framing.lower() else CONTENT)
        lines = [line for line in (self.start, self.host, self.field, framing) if line]
        return self.line_end.join([*lines, b"", b""]) + chunks


@dataclass(frozen=True)
class Variation:
    is_request: bool
    kinds: tuple[str, ...]
    data: bytes


def _sized(*lines: bytes) -> list[bytes]:
    return [line + b"hello\r\n0\r\n\r\n" for line in lines]


def _trailed(*blocks: bytes) -> list[bytes]:
    return [b"5\r\nhello\r\n0\r\n" + block + b"\r\n" for block in blocks]


_OF_BOTH: dict[str, Bends] = {
    "line_end": {"bare LFs in the head": [b"\n"], "a doubled CR": [b"\r\r\n"]},
    "field": {
        "an odd but legal header": [
            b"X-A:b",
            b"X-A:",
            b"X-A: \t b \t",
            b"X_A.b: c",
            b"X-A: caf\xc3\xa9 \xff",
        ],
        "bare LFs in the head": [b"X-A: b\nX-B: c"],
        "a folded header": [b"X-A: b\r\n c", b"X-A: b\r\n\tc", b"X-A:\r\n b", b"X-A: b\r\n "],
        "a space before a colon": [b"X-A : b", b"X-A\t: b"],
        "a control byte in a value": [b"X-A: b%bc" % byte for byte in _CONTROLS],
        "a NUL in a value": [b"X-A: b\0c"],
        "a bare CR in a value": [b"X-A: b\rc"],
        "a name that is no token": [b"X%bA: b" % byte for byte in (b" ", b"\xe9", b"\x01", *_SEPARATORS)],
        "a line with no name or colon": [b"no colon", b"nocolon", b": b"],
        "an odd Connection": [b"Connection: " + each for each in (b"Close", b",", b"a b", b"upgrade", b"")],
    },
    "framing": {
        "an odd but legal length": [b"content-length:5", b"Content-Length: 005", b"Content-Length: 5 "],
        "a tab beside the framing": [b"Content-Length:\t5\t", _CHUNKED + b"\t"],
        "the same length twice": [b"Content-Length: 5\r\nContent-Length: 5", b"Content-Length: 5, 5"],
        "two lengths": [b"Content-Length: 5\r\nContent-Length: 6", b"Content-Length: 5, 6"],
        "a length that is no number": [b"Content-Length: " + each for each in (b"+5", b"0x5", b"5.0", b"")],
        "a length beside chunked": [b"Content-Length: 3\r\n" + _CHUNKED, _CHUNKED + b"\r\nContent-Length: 5"],
        "an odd but legal coding": [b"transfer-encoding:CHUNKED", _CHUNKED + b" "],
        "chunked twice": [_CHUNKED + b", chunked", _CHUNKED + b"\r\n" + _CHUNKED],
        "an empty coding": [_CHUNKED + b",", b"Transfer-Encoding: ,chunked"],
        "the identity coding": [b"Transfer-Encoding: identity\r\nContent-Length: 5"],
        "another coding": [b"Transfer-Encoding: %b, chunked" % each for each in (b"gzip", b"x")],
        "a space before a colon": [b"Content-Length : 5", b"Transfer-Encoding : chunked"],
        "a folded header": [b"Content-Length:\r\n 5", b"Transfer-Encoding:\r\n chunked"],
        "a control byte in the framing": [b"Transfer-Encoding: \x0bchunked", b"Content-Length: 5\x0c"],
    },
    "chunks": {
        "an odd but legal chunk": _sized(b"0005\r\n", b"5;a\r\n", b'5;a=b;c="d \\"e"\r\n', b"5 ; a = b\r\n"),
        "spaces after a chunk size": [
            *_sized(b"5 \r\n", b"5\t\r\n", b"5   \r\n"),
            b"5\r\nhello\r\n0 \r\n\r\n",
        ],
        "a broken chunk extension": _sized(
            b"5;\r\n", b"5;=\r\n", b"5;a b\r\n", b"5;a=\xe9\r\n", b"5;a=[]\r\n"
        ),
        "an open quote in a chunk extension": _sized(b'5;a="b\r\n'),
        "a control byte in a chunk extension": _sized(b"5;a\x01\r\n", b"5;a\0\r\n", b"5;a\rb\r\n", b"5;a\n"),
        "a chunk size that is no number": _sized(b" 5\r\n", b"0x5\r\n", b"+5\r\n", b"5 5\r\n", b"5x\r\n"),
        "bare LFs between chunks": [*_sized(b"5\n"), b"5\r\nhello\n0\r\n\r\n", b"5\nhello\n0\n\n"],
        "a chunk with no line end": [b"5\r\nhello0\r\n\r\n", b"5\r\nhelloxx0\r\n\r\n"],
        "an empty line between chunks": [b"5\r\nhello\r\n\r\n0\r\n\r\n"],
        "an odd but legal trailer": _trailed(b"X-A:b\r\n", b"X-A:\r\n"),
        "framing in a trailer": _trailed(b"Content-Length: 5\r\n", _CHUNKED + b"\r\n"),
        "a sloppy trailer": _trailed(b"X-A : b\r\n", b"X-A: b\r\n c\r\n", b"X-A: \x01\r\n", b"X-A: b\n"),
        "a trailer that is no header": _trailed(b"no colon\r\n", b"X A: b\r\n"),
    },
}

_OF_ANSWERS: dict[str, Bends] = {
    "start": {
        "an odd reason phrase": [
            b"HTTP/1.1 200" + each for each in (b"", b" ", b"  OK", b" \xe9", b" O\x01K")
        ],
        "a status that is not set off": [b"HTTP/1.1  200 OK", b"HTTP/1.1\t200\tOK", b"HTTP/1.1 200OK"],
        "a status of four digits": [b"HTTP/1.1 2000 OK", b"HTTP/1.1 0200 OK"],
        "HTTP/1.0": [b"HTTP/1.0 200 OK"],
        "a later HTTP/1": [b"HTTP/1.2 200 OK", b"HTTP/1.9 200 OK"],
        "another version": [b"%b 200 OK" % each for each in (b"HTTP/2.0", b"HTTP/2", b"http/1.1", b"ICY")],
        "something before the start": [each + b"HTTP/1.1 200 OK" for each in (b"\r\n", b"\n", b" ")],
        "an interim answer": [
            b"HTTP/1.1 100 Continue%bHTTP/1.1 200 OK" % each for each in (b"\r\n\r\n", b"\n\n")
        ],
    },
    "framing": {"no framing": [b""]},
}

_METHODS = b"LIST BAN PURGE M-SEARCH DESCRIBE VERSION-CONTROL X_Y post Post a.b!".split()

_OF_REQUESTS: dict[str, Bends] = {
    "start": {
        "a rare method": [method + b" / HTTP/1.1" for method in _METHODS],
        "a method that is no token": [b"A(B / HTTP/1.1", b"\xe9 / HTTP/1.1"],
        "punctuation in a path": [b"POST /a%bb HTTP/1.1" % byte for byte in _PUNCTUATION],
        "punctuation in a query": [b"POST /?a%bb HTTP/1.1" % byte for byte in _PUNCTUATION],
        "an odd path": [
            b"POST %b HTTP/1.1" % each for each in (b"//a", b"/a//b", b"/caf\xc3\xa9", b"/a%2Fb")
        ],
        "a dot segment": [b"POST %b HTTP/1.1" % each for each in (b"/a/../b", b"/a/./b", b"/a%2F..%2Fb")],
        "a fragment": [b"POST /a#b HTTP/1.1"],
        "a space or control in a target": [b"POST /a%bb HTTP/1.1" % each for each in (b" ", b"\t", b"\x7f")],
        "more spaces in the request line": [b"POST  / HTTP/1.1", b"POST /  HTTP/1.1", b"POST / HTTP/1.1 "],
        "a target that is no path": [b"POST a HTTP/1.1", b"POST ?a HTTP/1.1", b"POST * HTTP/1.1"],
        "HTTP/1.0": [b"POST / HTTP/1.0"],
        "a later HTTP/1": [b"POST / HTTP/1.2"],
        "another version": [b"POST / HTTP/2.0", b"POST / http/1.1"],
        "something before the start": [b"\r\nPOST / HTTP/1.1", b"\nPOST / HTTP/1.1"],
    },
    "host": {
        "an odd but legal host": [
            b"Host: " + each for each in (b"A.b.", b"a:", b"[::1]:80", b"a%41", b"a:99999")
        ],
        "a sub-delimiter in the host": [b"Host: a%cb" % byte for byte in b"!$&'()*+,;="],
        "a host that is no name": [b"Host: a%cb" % byte for byte in b' "/<>?@\\^`{|}#\xe9'],
        "no host": [b"", b"Host:"],
        "two hosts": [b"Host: a\r\nHost: a", b"Host: a\r\nHost: b"],
    },
    "field": {
        "an expectation": [b"Expect: 100-continue", b"Expect: other"],
        "an offer": [b"TE: gzip", b"Upgrade: x", b"Connection: Upgrade\r\nUpgrade: TLS/1.2"],
    },
}


def _of(is_request: bool, plain: Shape, own: dict[str, Bends]) -> Iterator[Variation]:
    bends = [
        (part, kind, forms)
        for table in (_OF_BOTH, own)
        for part, kinds in table.items()
        for kind, forms in kinds.items()
    ]
    for part, kind, forms in bends:
        for form in forms:
            yield Variation(is_request, (kind,), replace(plain, **{part: form}).spelled())  # type: ignore[arg-type]
    for (part, kind, forms), (other_part, other_kind, others) in combinations(bends, 2):
        if part != other_part and {part, other_part} != {"framing", "chunks"}:
            both = replace(plain, **{part: forms[0], other_part: others[0]})  # type: ignore[arg-type]
            yield Variation(is_request, (kind, other_kind), both.spelled())


def variations() -> list[Variation]:
    """Each form alone, and the first form of each kind beside that of each other kind."""
    return [
        *_of(False, Shape(b"HTTP/1.1 200 OK"), _OF_ANSWERS),
        *_of(True, Shape(b"POST / HTTP/1.1", b"Host: shop.test"), _OF_REQUESTS),
    ]
