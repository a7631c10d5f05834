"""Treats a 2xx whose JSON body says that it failed as the failure that it is."""

import json
import zlib
from typing import Final

from proxy.config.fallback import ExpectSettings
from proxy.messages import Allowance, BrokenStream, Failure, Outcome, Request, Response, Stream
from proxy.messages.headers import tokens
from proxy.messages.kept_bodies import Held
from proxy.messages.reasons import BAD_BODY, TIMEOUT
from proxy.timing import Clock, TimeLimit

_READABLE: Final = (b"gzip", b"x-gzip", b"deflate", b"identity")
_MOST_CODINGS: Final = 3
_MOST_MEMBERS: Final = 32
_WITHOUT_WHOLE_BODY: Final = (204, 205, 206)


class Expect:
    def __init__(self, settings: ExpectSettings, clock: Clock, allowance: Allowance) -> None:
        self._wanted: object = settings.json_
        self._limit = settings.max_size
        self._clock = clock
        self._allowance = allowance
        self._reserve = Allowance(settings.max_size)

    def prepare(self, request: Request) -> Request:
        """A browser also offers brotli and zstd, in which a failure would pass unseen."""
        offered = tokens(request.headers.get(b"accept-encoding"))
        readable = [coding for coding in offered if coding.partition(b";")[0].strip() in _READABLE]
        if len(readable) == len(offered):
            return request
        accepted = b", ".join(readable) or b"identity"
        return request.replace(headers=request.headers.set(b"Accept-Encoding", accepted))

    async def check(self, request: Request, response: Outcome, deadline: float) -> Outcome:
        if not isinstance(response, Response) or not _has_verdict(request, response):
            return response
        body = response.body
        if not isinstance(body, Stream):
            return self._judged(response, body)

        held = Held(body, self._limit, self._allowance)
        try:
            async with TimeLimit(deadline - self._clock()):
                whole = await held.fill(self._reserve)
        except BaseException as error:
            held.close()
            if isinstance(error, BrokenStream):
                return Failure(error.reason, error.detail, sent=True)
            if isinstance(error, TimeoutError):
                return Failure(TIMEOUT, "The upstream's body did not arrive in time", sent=True)
            raise
        response = response.replace(body=held)
        return self._judged(response, bytes(held.content)) if whole else response

    def _judged(self, response: Response, body: bytes) -> Response:
        try:
            text = _unpacked(body, response.headers.get(b"content-encoding"), self._limit)
            if text is None or _holds(json.loads(text), self._wanted):
                return response
        except ValueError, RecursionError, EOFError, zlib.error:
            pass  # What is not JSON is not what was expected.
        headers = response.headers.set(b"X-Sidefuse-Reason", BAD_BODY.encode())
        return response.replace(headers=headers, reason=BAD_BODY)


def _has_verdict(request: Request, response: Response) -> bool:
    return (
        200 <= response.status < 300
        and response.status not in _WITHOUT_WHOLE_BODY
        and request.method not in (b"HEAD", b"OPTIONS")
        and not response.may_be_quiet
    )


def _unpacked(body: bytes, codings: bytes | None, limit: int) -> bytes | None:
    """The body without its content codings, or None if it is too large, or they are many or unknown."""
    layers = tokens(codings)
    if len(layers) > _MOST_CODINGS:
        return None
    for coding in reversed(layers):
        if coding not in _READABLE or len(body) > limit:
            return None
        if coding == b"deflate":
            body = zlib.decompressobj().decompress(body, limit + 1)
        elif coding != b"identity":
            if (unpacked := _gunzipped(body, limit)) is None:
                return None
            body = unpacked
    return body if len(body) <= limit else None


def _gunzipped(packed: bytes, limit: int) -> bytes | None:
    """Not by `gzip`, which takes 0.4 s over a megabyte of empty members, and reads padding byte by byte."""
    body = b""
    for _ in range(_MOST_MEMBERS):
        member = zlib.decompressobj(zlib.MAX_WBITS + 16)
        body += member.decompress(packed, limit + 1 - len(body))
        if len(body) > limit:
            return None
        if not member.eof:
            raise EOFError
        if not (packed := member.unused_data.lstrip(b"\0")):
            return body
    return None


def _holds(found: object, wanted: object) -> bool:
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            key in found and _holds(found[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return (
            isinstance(found, list)
            and len(found) == len(wanted)
            and all(map(_holds, found, wanted, strict=True))
        )
    # In Python, unlike JSON, 1 equals true.
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)
