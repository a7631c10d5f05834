"""One attempt at an upstream, as a stream of an HTTP/2 connection."""

import asyncio
from typing import Final

from proxy.http.attempts import has_begun, upload_failure
from proxy.http.connection import WHOLE_BODY_LIMIT, SendFailed
from proxy.http.heads import Malformed
from proxy.http.pipe import Pipe
from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields, size_of, to_response
from proxy.http.v2.sending import Link
from proxy.http.v2.stream import Exchange
from proxy.messages import NO_HEADERS, BrokenStream, Call, Failure, Outcome, Request, Response, Stream
from proxy.messages.reasons import BAD_REQUEST, PROTOCOL, RESET, TIMEOUT
from proxy.timing import NEVER, Waiter

_OVER: Final = BrokenStream(RESET, "The attempt is over")
_MOST_INTERIM: Final = 100


class SentCall(Exchange):
    def __init__(self, link: Link, stream_id: int, request: Request, call: Call) -> None:
        super().__init__(link, stream_id)
        self.call = call
        self.response: Response | None = None
        self._request = request
        self._failure: Failure | None = None  # Where the stream's error does not say enough.
        self._interim = 0
        self._waiter = Waiter(link.clock)
        self._upload: asyncio.Task[None] | None = None  # While it runs.

    def on_change(self) -> None:
        self._waiter.wake()
        if self.received_all and self.call is not None and self.call.is_grpc:
            self._stop_upload()  # The status has come, and a retry may need the messages.
        if self.closed and self.body is not None:
            self.body.hold_end(False)

    def stall_timeout(self) -> float:
        """A gRPC call may have no idle timeout, and its route's `total` must still see a hung upstream."""
        call = self.call
        if call is not None and call.is_grpc and self.response is None:
            return min(call.timeouts.idle, call.timeouts.total, call.timeouts.attempt)
        return self.idle_timeout()

    def receive_head(self, fields: Fields, ends: bool, limit: int) -> None:
        if self.response is not None:
            super().receive_head(fields, ends, limit)
            return
        response, length = to_response(fields, self._request.method, limit)
        if response.status >= 200:
            self.expect_body(length, ends)
            self.response = response
            self._waiter.wake()
            return
        self._interim += 1
        if ends or self._interim > _MOST_INTERIM:
            raise Malformed("It sent interim responses, and no final one")
        if self.call is not None and self.call.inform is not None:
            self.call.inform(response)

    def receive_reset(self, code: int) -> None:
        if code == frames.REFUSED_STREAM:
            self.refused()
            return
        if code == frames.HTTP_1_1_REQUIRED:
            detail = "The upstream takes this request only over HTTP/1.1, so it needs `protocol: http1`"
            self._failure = Failure(PROTOCOL, detail, sent=True)
        super().receive_reset(code)

    def refused(self) -> None:
        """The upstream vouches that it has not processed the request (RFC 9113, section 8.7)."""
        detail = "The upstream refused the stream"
        if self.response is None and not self._interim:
            self._failure = Failure(RESET, detail, stale=True)
        self.fail(BrokenStream(RESET, detail))

    async def run(self, call: Call, scheme: bytes, host: bytes, started: float) -> Outcome:
        """A response that is still arriving ends the stream when it is closed."""
        streams = False
        try:
            self._send_request(scheme, host, call.attempt_deadline(started) - self.clock())
            while self.response is None:
                if self.closed:
                    return self._explain()
                # While the caller's upload moves, only the idle timeout applies, and the upload watches that.
                if not await self._waiter.wait(self._deadline(call, started)) and (
                    self.clock() + 1e-6 >= self._deadline(call, started)
                ):
                    return Failure(TIMEOUT, "The upstream did not answer in time", sent=True)
            response, body = self.response, self.body
            if response.status >= 300:
                self._stop_upload()  # The upstream wants no more, and another attempt may need it.
            wants_upload = self._wants_upload(call)
            if body is None:
                if not wants_upload:
                    return response
                body = self.body = Pipe(self, 0)
                body.finish(NO_HEADERS)
            if body.length is not None and body.length <= WHOLE_BODY_LIMIT and not wants_upload:
                await self._await_whole(body, call, started)
            if body.error is not None:
                return self._explain()
            if body.finished and not body.trailers.raw and not wants_upload:
                response.body = body.take()
                return response
            body.hold_end(wants_upload)
            body.on_close(self._release)
            response.body = body
            streams = True
            return response
        finally:
            self._waiter.close()
            if not streams:
                self._release()

    def _send_request(self, scheme: bytes, host: bytes, seconds_left: float) -> None:
        request = self._request
        body = request.body
        own = [(b":method", request.method), (b":scheme", scheme), (b":authority", host)]
        own.append((b":path", request.target))
        if request.accepts_trailers:
            own.append((b"te", b"trailers"))
        if seconds_left != NEVER:
            own.append((b"x-request-timeout-ms", b"%d" % max(int(seconds_left * 1000 + 0.5), 1)))
        length = request.length
        if length >= 0 and not (self.call is not None and self.call.is_grpc):
            own.append((b"content-length", b"%d" % length))
        if size_of(own, request.headers) > self.link.head_limit:  # It might cost others their connection.
            self._failure = Failure(BAD_REQUEST, "The head is larger than the upstream takes", status=431)
            self.fail(_OVER)
            return
        is_empty = isinstance(body, bytes) and not body
        self.send_head(own, request.headers, is_empty)
        if not isinstance(body, bytes):
            self._upload = self.link.loop.create_task(self._send_upload(body.cursor()))
        elif body and not self.send_at_once(body, True):
            self._upload = self.link.loop.create_task(self._send_upload(body))

    async def _send_upload(self, upload: bytes | Stream) -> None:
        failure: Failure | None = None
        try:
            if isinstance(upload, bytes):
                await self.send(upload, True)
            else:
                await self.send_stream(upload)
        except (BrokenStream, SendFailed) as error:
            failure = upload_failure(error)
        self._upload = None
        if failure is not None and not self.closed:
            self._failure = failure
            self.reset(frames.CANCEL, BrokenStream(failure.reason, failure.detail))
        self._waiter.wake()
        if self.body is not None:
            self.body.hold_end(False)

    def _deadline(self, call: Call, started: float) -> float:
        is_moving = self._upload is not None and has_begun(self._request, self._interim > 0)
        return call.expires if is_moving else call.attempt_deadline(started)

    def _wants_upload(self, call: Call) -> bool:
        """An upstream may report success before it has read the whole upload, and still want the rest."""
        if self._upload is None or self.closed or call.is_grpc:
            return False
        return isinstance(self._request.body, bytes) or has_begun(self._request, self._interim > 0)

    async def _await_whole(self, body: Pipe, call: Call, started: float) -> None:
        """So that a cut body can be retried; but never past the deadline."""
        began = self.clock()
        while not body.finished and not self.closed:
            deadline, stalled = call.attempt_deadline(started), max(began, self.moved_at) + call.timeouts.idle
            if self.clock() + 1e-6 >= stalled:
                self.reset(frames.CANCEL, BrokenStream(TIMEOUT, "The upstream's answer stopped moving"))
            elif not await self._waiter.wait(min(deadline, stalled)) and deadline < stalled:
                return

    def _explain(self) -> Failure:
        error = self.error or _OVER
        if self._failure is not None:
            return self._failure
        if error.reason == PROTOCOL:
            return Failure(PROTOCOL, f"The upstream's answer is not valid HTTP/2: {error.detail}", sent=True)
        return Failure(error.reason, error.detail, sent=True)

    def _stop_upload(self) -> None:
        if self._upload is not None:
            self._upload.cancel()
            self._upload = None

    def _release(self) -> None:
        self._stop_upload()
        self.reset(frames.CANCEL, _OVER)
        self.call = self.body = self.response = None  # These refer back, and would wait for the collector.
