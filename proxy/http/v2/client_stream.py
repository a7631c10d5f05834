"""One attempt at an upstream, as a stream of an HTTP/2 connection."""

from typing import Final

from proxy.http import attempts
from proxy.http.attempts import InterimAnswers, Upload
from proxy.http.heads import Malformed
from proxy.http.pipe import Pipe
from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields, size_of, to_response
from proxy.http.v2.sending import Link
from proxy.http.v2.stream import FIRST_WINDOW, Exchange
from proxy.messages import NO_HEADERS, BrokenStream, Call, Failure, Outcome, Request, Response
from proxy.messages.reasons import BAD_REQUEST, PROTOCOL, RESET
from proxy.timing import Waiter

_OVER: Final = BrokenStream(RESET, "The attempt is over")
_MOST_PADDING: Final = 256


class SentCall(Exchange):
    def __init__(self, link: Link, stream_id: int, request: Request, call: Call) -> None:
        super().__init__(link, stream_id)
        self.call = call
        self.response: Response | None = None
        self._request = request
        self._failure: Failure | None = None  # Where the stream's error does not say enough.
        self._is_open = False  # Whether the upstream has been told of the stream.
        self._interim: InterimAnswers | None = None
        self._waiter = Waiter(link.clock)
        self._upload: Upload | None = None  # Until it has ended by itself.

    def on_change(self) -> None:
        self._waiter.wake()
        if self.received_all and self.call is not None and self.call.is_grpc:
            self._stop_upload()  # The status has come, and a retry may need the messages.
        if self.closed and self.body is not None:
            self.body.hold_end(False)

    def is_gathering(self) -> bool:
        length = None if self.body is None else self.body.length
        if self.received_all or self.closed or length is None:
            return False
        return attempts.is_small(length) and length + _MOST_PADDING <= self.window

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
        if ends:
            raise Malformed("It sent an interim response, and no final one")
        if self.call is not None:
            self._interim = self._interim or InterimAnswers()
            self._interim.pass_on(response, self.call, self._upload, self.clock())

    def reject(self, malformed: Malformed) -> None:
        self._failure = attempts.invalid_answer(malformed)
        super().reject(malformed)

    def receive_reset(self, code: int) -> None:
        is_grpc = self.call is not None and self.call.is_grpc
        if code == frames.REFUSED_STREAM or (code == frames.HTTP_1_1_REQUIRED and not is_grpc):
            self.refused()
            return
        if code == frames.HTTP_1_1_REQUIRED:
            detail = "The upstream takes this request only over HTTP/1.1, and gRPC needs HTTP/2"
            self._failure = Failure(PROTOCOL, detail, sent=True)
        super().receive_reset(code)

    def refused(self) -> None:
        """The upstream vouches that it has not processed the request (RFC 9113, section 8.7)."""
        detail = "The upstream refused the stream"
        if self.response is None and self._interim is None:
            self._failure = Failure(RESET, detail, stale=True)
        self.fail(BrokenStream(RESET, detail))

    async def run(self, call: Call, scheme: bytes, host: bytes, started: float) -> Outcome:
        """A response that is still arriving ends the stream when it is closed."""
        streams = False
        try:
            self._send_request(scheme, host, attempts.milliseconds_left(call, started, self.clock()))
            while self.response is None:
                if self.closed:
                    return self._failure or attempts.failure_of(self.error or _OVER)
                if not await self._waiter.wait(attempts.head_deadline(call, started, self._upload)) and (
                    self.clock() + 1e-6 >= attempts.head_deadline(call, started, self._upload)
                ):
                    return attempts.no_answer_in_time()
            response, body = self.response, self.body
            upload = (
                self._upload if attempts.goes_on(self._upload, response, call) and not self.closed else None
            )
            if body is None:
                if upload is None:
                    return response
                body = self.body = Pipe(self, 0)
                body.finish(NO_HEADERS)
            if upload is None and self.is_gathering():
                stalled = await attempts.hold_until_whole(self, self._waiter, call, started)
                if stalled is not None:
                    return stalled
            if body.error is not None and self._failure is not None:
                return self._failure
            outcome = attempts.with_body(response, body, upload)
            if response.body is body:
                body.on_close(self._release)
                streams = True
            return outcome
        except Exception as error:
            return attempts.internal_failure(error)
        finally:
            if not streams:
                self._release()
            self._waiter.close()

    def _send_request(self, scheme: bytes, host: bytes, milliseconds_left: int) -> None:
        request = self._request
        body = request.body
        own = [(b":method", request.method), (b":scheme", scheme), (b":authority", host)]
        own.append((b":path", request.target))
        if request.accepts_trailers:
            own.append((b"te", b"trailers"))
        if milliseconds_left:
            own.append((b"x-request-timeout-ms", b"%d" % milliseconds_left))
        length = request.length
        if length >= 0 and not (self.call is not None and self.call.is_grpc):
            own.append((b"content-length", b"%d" % length))
        if size_of(own, request.headers) > self.link.head_limit:  # It might cost others their connection.
            self._failure = Failure(BAD_REQUEST, "The head is larger than the upstream takes", status=431)
            self.fail(_OVER)
            return
        is_empty = isinstance(body, bytes) and not body
        self.send_head(own, request.headers, is_empty)
        self._is_open = True
        self.open_window(FIRST_WINDOW)
        if not is_empty and not (isinstance(body, bytes) and self.send_at_once(body, True)):
            self._upload = Upload(request, self._send_body, self._end_upload)

    async def _send_body(self) -> None:
        body = self._request.body
        if isinstance(body, bytes):
            await self.send(body, True)
        else:
            await self.send_stream(body.cursor())

    def _end_upload(self, failure: Failure | None) -> None:
        self._upload = None
        if failure is not None and not self.closed:
            self._failure = failure
            self.reset(frames.CANCEL, BrokenStream(failure.reason, failure.detail))
        self._waiter.wake()

    def _stop_upload(self) -> None:
        if self._upload is not None:
            self._upload.stop()
            self._upload = None

    def _release(self) -> None:
        self._stop_upload()
        if self._is_open:
            self.reset(frames.CANCEL, _OVER)
        else:  # A reset of a stream that it does not know would make the upstream close the connection.
            self.fail(_OVER)
        if self.body is not None:
            self.body.close()
        self.call = self.body = self.response = None  # These refer back, and would wait for the collector.
