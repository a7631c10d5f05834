"""Paths as an upstream will understand them. What is sent on stays as the caller spelled it."""

import re
from typing import Final

from proxy.messages.dot_segments import has_dot_segment, resolved

_ESCAPES: Final = re.compile(rb"(?:%(?!2[fF])[0-9A-Fa-f]{2})+")


def decoded(path: bytes) -> bytes:
    """With escapes decoded, except that an escaped slash divides no segments and stays as %2F."""
    if 0x25 not in path:
        return path
    return _ESCAPES.sub(_unescaped, path.replace(b"%2f", b"%2F"))


def _unescaped(run: re.Match[bytes]) -> bytes:
    return bytes.fromhex(run[0].replace(b"%", b""))


def rest_after(path: bytes, decoded_prefix: bytes) -> bytes | None:
    """What follows a prefix of whole segments, as it was spelled; None if the path lacks that prefix."""
    count = decoded_prefix.count(b"/") + 1
    prefix = b"/".join(path.split(b"/", count)[:count])
    return path[len(prefix) :] if decoded(prefix) == decoded_prefix else None


def resource_path(path: bytes) -> bytes:
    """The same for the spellings that an upstream may take for one resource."""
    plain = decoded(path)
    return (decoded(resolved(path)) if has_dot_segment(plain) else plain).rstrip(b"/")
