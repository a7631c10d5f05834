"""Header fields, kept as the bytes that arrived so that passing them on costs one copy."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

# Fields that belong to one connection (RFC 9110, section 7.6.1), and those that the proxy writes
# itself. They are never part of `Headers`.
CONNECTION_FIELDS: Final = frozenset(
    {
        b"connection",
        b"content-length",
        b"host",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    }
)

# Fields that are looked up on every call. `Headers.parse` notes them in its one pass.
_INDEXED: Final = frozenset(
    {
        b"authorization",
        b"forwarded",
        b"x-forwarded-for",
        b"x-forwarded-host",
        b"x-forwarded-proto",
        b"x-request-id",
        b"x-request-timeout-ms",
        b"x-sidefuse-attempts",
        b"x-sidefuse-max-attempts",
    }
)

TOKEN: Final = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"

_NAME: Final = re.compile(TOKEN)
_VALUE: Final = re.compile(rb"[^\x00-\x08\x0a-\x1f\x7f]*")


@lru_cache(maxsize=512)
def _values(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\r\n(?i:%b):[ \t]*([^\r]*)" % re.escape(name))


# By their usual spellings, which spares most calls the lowering of a name.
_NOTABLE: Final[dict[bytes, bytes]] = {
    spelling: name for name in CONNECTION_FIELDS | _INDEXED for spelling in (name, name.title())
}

# By a name's first byte, the lengths of the notable names that begin so.
_LENGTHS: Final = [
    bytes(sorted({len(name) for name in _NOTABLE if name[0] == first | 32})) for first in range(256)
]


def _notable_colon(line: bytes) -> int:
    """Where the colon is in a line that begins with LF, if its name could be a notable one; else 0.

    Compiled, this rules out most lines in a few instructions, at half the cost of a regex.
    """
    if len(line) > 2:
        lengths = _LENGTHS[line[1]]
        for at in range(len(lengths)):
            colon = lengths[at] + 1
            if colon < len(line) and line[colon] == 0x3A:
                return colon
    return 0


def _notable_name(spelling: bytes) -> bytes | None:
    name = _NOTABLE.get(spelling)
    return _NOTABLE.get(spelling.lower()) if name is None else name


def _value(line: bytes, colon: int) -> bytes:
    """Most need no `strip`, which costs compiled code a call into the interpreter."""
    last = len(line) - 1
    if colon + 2 <= last and line[colon + 1] == 0x20 and line[colon + 2] > 0x20 and line[last] > 0x20:
        return line[colon + 2 :]
    return line[colon + 1 :].strip()


class Headers:
    """End-to-end fields, in their order and spelling. Names are given to methods in lower case.

    `raw` holds each field as CRLF, name, colon, value: ready to follow a start line.
    """

    def __init__(self, raw: bytes, index: dict[bytes, bytes] | None = None) -> None:
        self.raw = raw
        self._index = index

    @staticmethod
    def of(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
        """Raises ValueError for a name or value that would not stay one field on the wire."""
        lines = []
        for name, value in fields:
            if not _NAME.fullmatch(name) or not _VALUE.fullmatch(value):
                raise ValueError(f"{name!r} has a character that a header cannot hold")
            lines.append(b"\r\n" + name + b": " + value)
        return Headers(b"".join(lines))

    @staticmethod
    def parse(block: bytes, noted: dict[bytes, bytes]) -> Headers:
        """Takes validated lines, and moves the connection's own fields into the empty dict `noted`."""
        kept: list[bytes] = []
        # Joined once, or thousands would take quadratic time.
        repeats: dict[bytes, list[bytes]] | None = None
        for line in block.split(b"\r"):
            colon = _notable_colon(line)
            name = _notable_name(line[1:colon]) if colon else None
            if name is not None:
                value = _value(line, colon)
                if name not in noted:
                    noted[name] = value
                else:
                    repeats = repeats or {}
                    repeats.setdefault(name, [noted[name]]).append(value)
                if name not in _INDEXED:
                    continue
            kept.append(line)
        if repeats is not None:
            for name, values in repeats.items():
                noted[name] = b", ".join(values)
        return Headers(b"\r".join(kept), noted)

    def get(self, name: bytes) -> bytes | None:
        """The field's value; the values of a repeated field are joined with commas."""
        if self._index is not None and name in _INDEXED:
            return self._index.get(name)
        values = [value.rstrip() for value in _values(name).findall(self.raw)]
        return b", ".join(values) if values else None

    def items(self) -> list[tuple[bytes, bytes]]:
        """Each field's name, as it was spelled, and value."""
        lines = [line.partition(b":") for line in self.raw.split(b"\r\n")[1:]]
        return [(name, value.strip(b" \t")) for name, _, value in lines]

    def plus(self, other: Headers) -> Headers:
        return Headers(self.raw + other.raw)

    def without(self, *names: bytes) -> Headers:
        unwanted = frozenset(names)
        initials = 0  # One bit for each first letter, which rules out most lines at once.
        for name in names:
            initials |= 1 << (name[0] & 31) if name else 0
        kept = [
            line
            for line in self.raw.split(b"\r")
            if not (line and initials >> (line[1] & 31) & 1 and line[1 : line.find(b":")].lower() in unwanted)
        ]
        return Headers(b"\r".join(kept))

    def set(self, name: bytes, value: bytes) -> Headers:
        """With this field, spelled as given, in place of any others of its name."""
        return self.without(name.lower()).plus(Headers.of([(name, value)]))


NO_HEADERS: Final = Headers(b"", {})


def tokens(value: bytes | None) -> list[bytes]:
    """The members of a comma-separated field, in lower case."""
    return [token.strip() for token in value.lower().split(b",")] if value else []
