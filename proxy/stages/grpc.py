"""Makes gRPC's status the outcome of an attempt, though a failed call is an HTTP 200 too.

The status comes in the head, or in trailers after it. Nothing on the wire tells a unary call from a
stream, so both are judged alike: by their first message, which is a success, or else by their status.
Where that comes after the head was passed on, the body tells the stages that asked to know.
"""

import asyncio
from collections.abc import Callable
from typing import Final

from proxy.messages import BrokenStream, Call, Failure, Outcome, Request, Response, Stream, grpc
from proxy.messages.reasons import BAD_REQUEST, GRPC_OK, RESET, TIMEOUT
from proxy.timing import NEVER, TICK, Clock

# How long a head that has come alone may be held back, so that an error behind it can be retried.
_LONGEST_HOLD: Final = 0.5

_AT_A_DEADLINE: Final = frozenset({"grpc_deadline_exceeded", "grpc_cancelled", RESET})


class Messages(Stream):
    """The body of a gRPC answer that is still arriving."""

    def __init__(self, source: Stream, call: Call, clock: Clock) -> None:
        super().__init__(None)
        self.is_judged = False
        self.ending = ""  # A `grpc_` outcome, or why it broke. Empty if the caller gave up first.
        self._source = source
        self._expires = call.expires
        self._clock = clock
        self._early = b""
        self._listeners: list[Callable[[str], None]] = []
        self.on_close(source.close)

    def on_verdict(self, listener: Callable[[str], None]) -> None:
        """It is called once, with `grpc_ok` at the first message, or else with the ending."""
        self._listeners.append(listener)

    async def look_ahead(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                self._early = await self.read()
        except TimeoutError:
            pass

    async def read(self) -> bytes:
        if self._early:
            piece, self._early = self._early, b""
            return piece
        try:
            piece = await self._source.read()
        except BrokenStream as error:
            self._end(error.reason)
            if not self.ending:
                raise BrokenStream(TIMEOUT, "The deadline passed") from None
            self.broken = error
            raise
        if not piece:
            self.trailers = self._source.trailers
            self._end(grpc.reason_in(self.trailers) or "grpc_unknown")
        elif not self.is_judged:
            self.trailers = self._source.trailers
            self._judge(_known_ending(self._source) or GRPC_OK)
        return piece

    def close(self) -> None:
        self._judge("")
        super().close()

    def _end(self, reason: str) -> None:
        self.ending = "" if _is_expiry(reason, self._expires, self._clock()) else reason
        self._judge("" if reason == BAD_REQUEST else self.ending)

    def _judge(self, verdict: str) -> None:
        self.is_judged = True
        listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener(verdict)


def with_deadline(request: Request, call: Call, now: float) -> Request:
    """Only the caller's deadline is sent on. The upstream holds the whole stream to it, and a route's
    timeouts end at the head."""
    if call.expires == NEVER:
        return request
    timeout = grpc.write_timeout(call.expires - now)
    return request.replace(headers=request.headers.set(b"grpc-timeout", timeout))


async def settle(outcome: Outcome, call: Call, started: float, clock: Clock) -> Outcome:
    """The outcome with its gRPC reason, as far as that is known yet."""
    if isinstance(outcome, Response) and outcome.status == 200:
        reason = grpc.reason_in(outcome.headers)
        if not reason and isinstance(outcome.body, Stream):
            source = outcome.body
            if not _known_ending(source):
                body = outcome.body = Messages(source, call, clock)
                # A caller that is still sending may be waiting for this head.
                if (call.may_repeat or call.is_probe) and (call.upload is None or call.upload.complete):
                    outcome = await _hold(outcome, body, call.attempt_deadline(started) - clock())
            reason = _known_ending(source)
        if reason and reason != GRPC_OK and isinstance(outcome, Response):
            outcome.reason = reason
    if _is_expiry(outcome.reason, call.expires, clock()):
        outcome.close()
        return Failure(TIMEOUT, "The deadline passed", sent=not isinstance(outcome, Failure) or outcome.sent)
    return outcome


async def _hold(response: Response, body: Messages, seconds_left: float) -> Outcome:
    try:
        await body.look_ahead(min(_LONGEST_HOLD, seconds_left))
    except BrokenStream as error:
        response.close()
        return grpc.broken_by(error)
    except BaseException:
        response.close()
        raise
    return response


def ending_of(outcome: Outcome | None, call: Call) -> str:
    """The gRPC status that the caller got, as a reason, once the call is over."""
    if outcome is None:
        return "grpc_cancelled"
    if isinstance(outcome, Failure):
        return grpc.reason_for(outcome, call)
    body = outcome.body
    if isinstance(body, Stream) and body.broken is not None:
        return grpc.reason_for(grpc.broken_by(body.broken), call)
    reason = grpc.reason_in(outcome.headers) or (
        "" if isinstance(body, bytes) else grpc.reason_in(body.trailers)
    )
    return reason or (
        "grpc_cancelled" if isinstance(body, Messages) else grpc.reason_for_http(outcome.status)
    )


def _known_ending(body: Stream) -> str:
    return grpc.reason_in(body.trailers) if body.finished else ""


def _is_expiry(reason: str, expires: float, now: float) -> bool:
    """Whether the upstream only noticed the caller's deadline a moment before the proxy did."""
    return now + TICK >= expires and reason in _AT_A_DEADLINE
