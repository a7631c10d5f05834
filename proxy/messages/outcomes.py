"""What a handler returns: a response, or the reason why there is none."""

from collections.abc import Awaitable, Callable
from typing import Final

from proxy.messages.bodies import Stream
from proxy.messages.headers import Headers
from proxy.messages.reasons import ANSWERS, BAD_BODY, GRPC_FAILURES

_STATUS_TEXT: Final = [str(status) for status in range(1000)]
_FAILED: Final = GRPC_FAILURES | {BAD_BODY}


class Response:
    """A body of unknown length, or one with trailers, is always a stream."""

    def __init__(self, status: int, headers: Headers, body: bytes | Stream = b"") -> None:
        self.status = status
        self.headers = headers
        self.body = body
        self.reason = _STATUS_TEXT[status]  # Or `bad_body`, or a `grpc_` status.
        self.phrase: bytes | None = None  # The upstream's own words after the status.
        # The length of the body that an upstream left out of a HEAD or 304 answer; -1 if it did not say.
        self.omitted_length: int | None = None
        self.fallback = ""  # The kind of fallback step that gave this answer.
        self.upgrade = b""  # The protocol that a 101 switches to, or those that a 426 asks for.
        # After a 101, `body` is what the upstream sends, and this carries the caller's bytes to it.
        self.tunnel: Callable[[Stream], Awaitable[None]] | None = None

    @property
    def failed(self) -> bool:
        """Whether the service failed the call: a 5xx, or its like."""
        return self.status >= 500 or (self.reason is not _STATUS_TEXT[self.status] and self.reason in _FAILED)

    @property
    def is_error(self) -> bool:
        """Whoever is at fault: a 4xx too, and any gRPC status but OK."""
        return self.status >= 400 or self.reason != _STATUS_TEXT[self.status]

    @property
    def may_be_quiet(self) -> bool:
        """Whether it opens a tunnel or an event stream, for which silence is normal."""
        kind = self.headers.get(b"content-type") or b""
        return self.tunnel is not None or kind.lower().startswith(b"text/event-stream")

    def replace(
        self,
        *,
        headers: Headers | None = None,
        body: bytes | Stream | None = None,
        reason: str | None = None,
        fallback: str | None = None,
    ) -> Response:
        """The copy takes over the body, so only one of the two is to be closed."""
        copy = Response(
            self.status, self.headers if headers is None else headers, self.body if body is None else body
        )
        copy.reason = self.reason if reason is None else reason
        copy.fallback = self.fallback if fallback is None else fallback
        copy.phrase = self.phrase
        copy.omitted_length = self.omitted_length
        copy.upgrade = self.upgrade
        copy.tunnel = self.tunnel
        return copy

    def close(self) -> None:
        if isinstance(self.body, Stream):
            self.body.close()


class Failure:
    """`detail` is shown to the caller, so it names no address and quotes nothing from the wire."""

    def __init__(
        self,
        reason: str,
        detail: str,
        *,
        sent: bool = False,
        stale: bool = False,
        retry_after: float | None = None,
        status: int = 0,
        error: str = "",
        reset_code: int = -1,
    ) -> None:
        self.reason = reason
        self.detail = detail
        self.sent = sent  # Whether any byte of the request left for the upstream.
        self.stale = (
            stale  # Whether a reused connection closed without a byte of answer, or refused the stream.
        )
        self.retry_after = retry_after
        self.reset_code = reset_code  # Of the upstream's RST_STREAM, if that is what ended the attempt.
        self.status = status or ANSWERS[reason][0]
        self.error = error or ANSWERS[reason][1]

    @property
    def failed(self) -> bool:
        return True

    @property
    def is_error(self) -> bool:
        return True

    def close(self) -> None:
        """A failure holds nothing."""


Outcome = Response | Failure
