"""What an upstream allows to be done with its response: who may get it, and until when (RFC 9111)."""

import re
from email.utils import mktime_tz, parsedate_tz
from typing import Final

from proxy.cache.layouts import Layouts
from proxy.messages import Headers
from proxy.messages.headers import tokens
from proxy.timing import NEVER

# A comma within quotes, even unclosed ones, divides nothing.
_DIRECTIVE: Final = re.compile(rb'(?:[^,"]|"(?:[^"\\]|\\.)*"?)+')
_LONGEST: Final = 2**31  # Seconds (section 1.2.2).
# Reading more would hold up other calls, so doubt wins: such a response is not kept, or not shared.
_LONGEST_CONTROL: Final = 2048
_MOST_VARIES: Final = 32
_MOST_KNOWN: Final = 256
_LONGEST_KNOWN: Final = 512

RESPONSE_LAYOUTS: Final = Layouts({b"cache-control", b"content-encoding", b"vary"}.__contains__)


def directives(headers: Headers) -> dict[bytes, int]:
    """Those of Cache-Control, each with its seconds. Doubt goes to the shorter time: 0 if it is no number."""
    control = headers.get(b"cache-control") or b""
    if len(control) > _LONGEST_CONTROL:
        return {b"no-store": 0}
    found: dict[bytes, int] = {}
    for directive in _DIRECTIVE.findall(control.lower()):
        name, _, value = directive.partition(b"=")
        name = name.strip()
        found[name] = min(_seconds(value.strip(b' \t"')), found.get(name, _LONGEST))
    return found


def earlier_age(headers: Headers) -> int:
    """How old the response was when it arrived (section 5.1)."""
    return _seconds((headers.get(b"age") or b"").partition(b",")[0].strip())


def moment(date: bytes | None) -> int | None:
    """An HTTP date, in seconds since 1970."""
    try:
        parts = parsedate_tz(date.decode("latin-1")) if date else None
        return None if parts is None else mktime_tz(parts)
    except ValueError, OverflowError:
        return None


def _seconds(text: bytes) -> int:
    return min(int(text.lstrip(b"0")[:11] or b"0"), _LONGEST) if text.isdigit() else 0


class Terms:
    def __init__(self, headers: Headers) -> None:
        given = directives(headers)
        self.is_private = b"private" in given
        varies = {name for name in tokens(headers.get(b"vary")) if name}
        is_marked = b"public" in given or b"s-maxage" in given
        self.is_public = is_marked and not self.is_private and len(varies) <= _MOST_VARIES
        self.varies: frozenset[bytes] = frozenset(varies)
        if headers.get(b"content-encoding"):
            varies.add(b"accept-encoding")  # Servers forget to say so, and not every caller can unpack it.
        self.selectors = b",".join(sorted(varies))

        self._fresh = given.get(b"s-maxage", given.get(b"max-age", -1))
        self._stale = NEVER  # How long past that it may still stand in.
        if b"no-store" in given or b"no-cache" in given:
            self._fresh, self._stale = 0, 0.0
        elif b"must-revalidate" in given or b"proxy-revalidate" in given:
            self._stale = 0.0
        elif b"stale-if-error" in given:  # RFC 5861, section 4.
            self._stale = float(given[b"stale-if-error"])
        elif b"s-maxage" in given:  # It implies proxy-revalidate (section 5.2.2.10).
            self._stale = 0.0

    def oldest(self, headers: Headers) -> float:
        """The age up to which the response with these headers may be served in a failure."""
        if self._stale == NEVER:
            return NEVER
        if self._fresh >= 0:
            return self._fresh + self._stale
        expires, date = moment(headers.get(b"expires")), moment(headers.get(b"date"))
        return self._stale + (0 if expires is None or date is None else max(expires - date, 0))


_KNOWN: Final[dict[bytes, Terms]] = {}


def terms_of(picked: bytes) -> Terms:
    """Takes what `RESPONSE_LAYOUTS` picks, in which one upstream's responses seldom differ."""
    terms = _KNOWN.get(picked)
    if terms is None:
        terms = Terms(Headers(picked.replace(b"\n", b"\r\n")))
        if len(picked) <= _LONGEST_KNOWN:
            if len(_KNOWN) >= _MOST_KNOWN:
                _KNOWN.clear()
            _KNOWN[picked] = terms
    return terms
