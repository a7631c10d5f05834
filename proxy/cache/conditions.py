"""Conditional requests, judged against a kept response (RFC 9110, section 13; RFC 9111, section 4.3)."""

import re
from typing import Final

from proxy.cache.terms import moment
from proxy.messages import Headers

CONDITIONS: Final = frozenset(
    {b"if-match", b"if-modified-since", b"if-none-match", b"if-range", b"if-unmodified-since"}
)

# Some servers leave out the quotes, and their callers send the tag back as it came.
_TAG: Final = re.compile(rb'(?:W/)?"[^"]*"|[^\s,]+')


def rules_out(asked: Headers, kept: Headers) -> bool:
    """Whether the caller wants a version that this is not known to be. Only the upstream can say 412."""
    if (wanted := asked.get(b"if-match")) is not None:
        tag = kept.get(b"etag") or b""
        return wanted != b"*" and (tag.startswith(b"W/") or tag not in _TAG.findall(wanted))
    limit, modified = moment(asked.get(b"if-unmodified-since")), moment(kept.get(b"last-modified"))
    return limit is not None and (modified is None or modified > limit)


def caller_has(asked: Headers, kept: Headers) -> bool:
    """Whether the answer is 304."""
    if (held := asked.get(b"if-none-match")) is not None:
        tag = kept.get(b"etag")
        return held == b"*" or (tag is not None and _opaque(tag) in map(_opaque, _TAG.findall(held)))
    since = moment(asked.get(b"if-modified-since"))
    if since is None:
        return False
    modified = moment(kept.get(b"last-modified") or kept.get(b"date"))
    return modified is not None and modified <= since


def confirms(asked: Headers, not_modified: Headers, kept: Headers) -> bool:
    """Whether an upstream's 304 speaks of the kept response, and not of another that the caller holds."""
    if (tag := not_modified.get(b"etag") or asked.get(b"if-none-match")) is not None:
        return _opaque(tag) == _opaque(kept.get(b"etag") or b"")
    modified = kept.get(b"last-modified")
    return modified is not None and modified == asked.get(b"if-modified-since")


def updated(kept: Headers, not_modified: Headers) -> Headers:
    """With the fields of a 304 in place of the older ones, but for those that describe the kept bytes."""
    news = not_modified.without(b"content-encoding", b"content-range", b"content-type", b"etag")
    return kept.without(b"age", *[name.lower() for name, _ in news.items()]).plus(news)


def _opaque(tag: bytes) -> bytes:
    return tag.removeprefix(b"W/")
