"""The Date of an answer that the proxy makes itself (RFC 9110, section 6.6.1)."""

import time
from email.utils import formatdate
from functools import lru_cache

from proxy.messages.headers import Headers


def dated(headers: Headers) -> Headers:
    return Headers(headers.raw + _line(int(time.time())))


@lru_cache(maxsize=1)
def _line(second: int) -> bytes:
    return b"\r\nDate: " + formatdate(second, usegmt=True).encode()
