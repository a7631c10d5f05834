"""What servers may make of the `.` and `..` segments in a path.

An object store takes them for part of a name. Most other servers resolve them (RFC 3986, section 5.2.4),
but disagree on what divides segments, and one may hand the path on to another. So a path is read in every
way that any sequence of their habits leads to.
"""

import re
from functools import partial
from typing import Final

# In a path that is decoded but for %2F.
_DOT_SEGMENT: Final = re.compile(rb"(?:[/\\]|%2F)\.\.?(?:[/\\;]|%2F|\Z)")

_HABITS: Final = [
    partial(re.compile(pattern, re.IGNORECASE).sub, replacement)
    for pattern, replacement in (
        (rb"%2e", b"."),
        (rb"%2f", b"/"),
        (rb"%5c", b"/"),
        (rb"\\", b"/"),
        (rb"%3b", b";"),
        (rb";[^/]*", b""),
        (rb"//+", b"/"),
    )
]

# These bound the time that one path can take.
_MOST_SPELLINGS: Final = 256
_MOST_BYTES: Final = 128 * 1024


def has_dot_segment(decoded_path: bytes) -> bool:
    return 0x2E in decoded_path and _DOT_SEGMENT.search(decoded_path) is not None


class Readings:
    """`paths` holds what a path may resolve to, still escaped, and `climbs` whether it may leave its root.

    Where there are too many to try, `is_complete` is False and nothing is to be assumed.
    """

    def __init__(self, path: bytes) -> None:
        self.paths: set[bytes] = set()
        self.climbs = False
        self.is_complete = False
        seen, waiting = {path}, [path]
        while waiting:
            if len(seen) > _MOST_SPELLINGS or len(seen) * len(path) > _MOST_BYTES:
                return
            spelling = waiting.pop()
            plain, climbs = _resolve(spelling)
            self.climbs = self.climbs or climbs
            self.paths.add(plain)
            if spelling.endswith((b"/.", b"/..")):  # A file system leaves no slash in their place.
                self.paths.add(plain[:-1] or plain)
            others = {plain, *[habit(spelling) for habit in _HABITS]} - seen
            seen |= others
            waiting += others
        self.is_complete = True


def resolved(path: bytes) -> bytes:
    """The likeliest reading: the RFC's, and only what that leaves over by the habits of some servers."""
    for habit in _HABITS:
        path = _resolve(habit(path))[0]
        if not has_dot_segment(path.upper().replace(b"%5C", b"\\").replace(b"%3B", b";")):
            break
    return path


def _resolve(path: bytes) -> tuple[bytes, bool]:
    """Also says whether a `..` found nothing to remove."""
    kept: list[bytes] = []
    climbs = False
    for segment in path.split(b"/")[1:]:
        if segment != b"..":
            if segment != b".":
                kept.append(segment)
        elif kept:
            kept.pop()
        else:
            climbs = True
    if path.endswith((b"/.", b"/..")):
        kept.append(b"")
    return b"/" + b"/".join(kept), climbs
