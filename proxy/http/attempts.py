"""The rules of an attempt at an upstream, which hold in every version of HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

from proxy.http.heads import Malformed
from proxy.http.pipe import WHOLE_BODY_LIMIT, Flow, Pipe, SendFailed
from proxy.messages import BrokenStream, Call, Failure, Outcome, Request, Response
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import BAD_REQUEST, INTERNAL, PROTOCOL, RESET, TIMEOUT
from proxy.timing import NEVER, Waiter

_INTERIM_PER_SECOND: Final = 100


class Upload:
    """Sends a request's body in a task of its own, so that the answer can be read meanwhile.

    `on_end` is not called for an upload that was stopped.
    """

    def __init__(
        self, request: Request, send: Callable[[], Awaitable[None]], on_end: Callable[[Failure | None], None]
    ) -> None:
        self.is_running = True
        self.is_invited = False  # Whether the upstream has sent an interim answer, such as `100 Continue`.
        self.answer: Pipe | None = None  # One whose end waits for the upload's.
        self._request = request
        self._task: asyncio.Task[None] | None = asyncio.create_task(self._run(send, on_end))

    @property
    def is_moving(self) -> bool:
        """Not while the caller holds its body back for a `100 Continue`: that is a wait for the upstream."""
        body = self._request.body
        if isinstance(body, bytes) or not self.is_running:
            return False
        return self.is_invited or body.size > 0 or not self._request.headers.get(b"expect")

    @property
    def has_begun(self) -> bool:
        return self.is_running and (isinstance(self._request.body, bytes) or self.is_moving)

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._end()

    async def _run(
        self, send: Callable[[], Awaitable[None]], on_end: Callable[[Failure | None], None]
    ) -> None:
        failure: Failure | None = None
        try:
            await send()
        except Exception as error:
            failure = _upload_failure(error)
        try:
            on_end(failure)
            self._end()
        except Exception as error:
            on_end(internal_failure(error))
            self._end()

    def _end(self) -> None:
        self.is_running = False
        self._task = None
        if self.answer is not None:
            self.answer.hold_end(False)
            self.answer = None


class InterimAnswers:
    def __init__(self) -> None:
        self._counted_from = -NEVER
        self._count = 0

    def pass_on(self, response: Response, call: Call, upload: Upload | None, now: float) -> None:
        """Raises Malformed for a flood of them."""
        if now - self._counted_from >= 1.0:
            self._counted_from, self._count = now, 0
        self._count += 1
        if self._count > _INTERIM_PER_SECOND:
            raise Malformed("It sent interim responses, and no final one")
        if upload is not None:
            upload.is_invited = True
        if call.inform is not None:
            call.inform(response)


def milliseconds_left(call: Call, started: float, now: float) -> int:
    """For X-Request-Timeout-Ms; 0 if the attempt has no deadline."""
    deadline = call.attempt_deadline(started)
    return 0 if deadline == NEVER else max(int((deadline - now) * 1000 + 0.5), 1)


def head_deadline(call: Call, started: float, upload: Upload | None) -> float:
    """While the caller's upload moves, only the idle timeout applies, and the upload watches that."""
    return call.expires if upload is not None and upload.is_moving else call.attempt_deadline(started)


def goes_on(upload: Upload | None, response: Response, call: Call) -> bool:
    """Whether the upload continues now that the answer has begun.

    An upstream may report success before it has read the whole upload, and still want the rest. After any
    other status it wants no more, and another attempt may need the body.
    """
    if upload is None:
        return False
    if response.status >= 300:
        upload.stop()
    return upload.has_begun and not call.is_grpc


def is_small(length: int) -> bool:
    """Such an answer is held back until it is whole, so that one that is cut can be retried."""
    return 0 <= length <= WHOLE_BODY_LIMIT


async def hold_until_whole(source: Flow, arrivals: Waiter, call: Call, started: float) -> Failure | None:
    """Never past the deadline: what is still arriving then is passed on as a stream."""
    heard_at = source.clock()
    while source.is_gathering():
        deadline = call.attempt_deadline(started)
        stalled = max(heard_at, source.moved_at) + call.timeouts.idle
        if source.clock() + 1e-6 >= stalled:
            return Failure(TIMEOUT, "The upstream's answer stopped moving", sent=True)
        if await arrivals.wait(min(deadline, stalled)):
            heard_at = source.clock()
        elif deadline < stalled:
            break
    return None


def with_body(response: Response, body: Pipe, upload: Upload | None) -> Outcome:
    """`upload` is one that goes on. The body becomes `bytes` if nothing more is to come."""
    if body.error is not None:
        return failure_of(body.error, "http_response_incomplete" if body.error.reason == RESET else "")
    response.body = body
    if upload is not None:
        upload.answer = body
        body.hold_end(True)
    elif body.finished and not body.trailers.raw:
        response.body = body.take()
    return response


def no_answer_in_time() -> Failure:
    return Failure(TIMEOUT, "The upstream did not answer in time", sent=True)


def invalid_answer(error: Malformed) -> Failure:
    token = "http_response_header_section_size" if error.status == 431 else ""
    return failure_of(BrokenStream(PROTOCOL, error.detail), token)


def failure_of(error: BrokenStream, token: str = "") -> Failure:
    prefix = "The upstream's answer is not valid HTTP: " if error.reason == PROTOCOL else ""
    return Failure(error.reason, prefix + error.detail, sent=True, error=token, reset_code=error.reset_code)


def internal_failure(error: Exception) -> Failure:
    return failure_of(internal_error(error))


def _upload_failure(error: Exception) -> Failure | None:
    """None if the upstream has closed, since it may have answered first."""
    if isinstance(error, SendFailed):
        if error.reason != TIMEOUT:
            return None
        return Failure(TIMEOUT, "The upstream stopped reading the request", sent=True)
    if isinstance(error, BrokenStream) and error.reason != INTERNAL:
        status = 408 if error.reason == TIMEOUT else 400
        return Failure(BAD_REQUEST, f"The upload failed. {error.detail}", sent=True, status=status)
    return internal_failure(error)
