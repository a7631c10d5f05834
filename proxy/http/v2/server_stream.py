"""Serves one call of an HTTP/2 caller. A caller that resets its stream cancels the call's task."""

import asyncio
from typing import Final

from proxy.http.attempts import internal_failure
from proxy.http.callers import Callers
from proxy.http.frontend import Frontend
from proxy.http.heads import Malformed
from proxy.http.pipe import Pipe, SendFailed
from proxy.http.serving import declared_length, end_call, has_body, outlives_caller, response_for
from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields, to_request
from proxy.http.v2.stream import Exchange
from proxy.messages import (
    NO_HEADERS,
    BrokenStream,
    Call,
    Failure,
    Request,
    Response,
    Stream,
    grpc,
)
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import BAD_REQUEST, RESET, TIMEOUT
from proxy.timing import NEVER, TimeLimit, Waiter

_OVER: Final = BrokenStream(RESET, "The call is over")
_UNREADABLE: Final = Request(b"GET", b"/", b"", NO_HEADERS)

# Some clients end even these with an empty DATA frame, and some servers refuse them chunked. One whose
# stream stays silent is held for as long as Go's client waits for the same purpose.
_USUALLY_EMPTY: Final = frozenset({b"GET", b"HEAD", b"DELETE", b"OPTIONS", b"TRACE"})
_BODY_WAIT: Final = 0.2


class ServedCall(Exchange):
    task: asyncio.Task[None] | None = None  # While a reset is to cancel it.
    _streamed_status = 0  # Of the answer that is being streamed.
    streamed: Response | None = None
    _continued = False
    _whole_size = 0  # Of the request's body, if that came with its head.
    _is_malformed = False  # By the rules of HTTP/2 itself.
    _body_began: Waiter | None = None

    def receive_data(self, content: bytes, size: int, ends: bool) -> None:
        super().receive_data(content, size, ends)
        if content and self._body_began is not None:
            self._body_began.wake()

    def on_change(self) -> None:
        if self._body_began is not None:
            self._body_began.wake()
        if self.error is None or self.task is None:
            return
        if not outlives_caller(self.call, self._streamed_status, self.received_all):
            self.task.cancel()

    def cut(self) -> None:
        """To a gRPC client a lost connection is UNAVAILABLE, and it would send the call again."""
        if self.call is not None and not self.call.may_repeat:
            self.reset(frames.INTERNAL_ERROR, _OVER)

    def read(self, fields: Fields, ends: bool, call: Call, limit: int) -> Request | Failure:
        self.call = call
        for name, value in fields:
            if name == b"content-type":
                call.is_grpc = grpc.is_content_type(value)
        try:
            request, length = to_request(fields, limit)
            self.expect_body(length, ends)
            call.caller.note(request)
        except Malformed as malformed:
            self._is_malformed = malformed.breaks_http2
            self.expect_body(-1, ends)
            return Failure(BAD_REQUEST, malformed.detail, status=malformed.status)
        except Exception as error:
            self.expect_body(-1, ends)
            return internal_failure(error)
        request.accepts_trailers = request.accepts_trailers or call.is_grpc
        return request

    async def serve(self, request: Request | Failure, callers: Callers) -> None:
        call, frontend = self.call, callers.frontend
        assert call is not None
        try:
            if self.closed:  # It was reset in the same read that brought it.
                return
            self.task = asyncio.current_task()
            if isinstance(request, Failure):
                await self._refuse(call, frontend.refuse(request, call.caller, call.is_grpc))
                return
            try:
                if self.body is not None and not request.declares_body and request.method in _USUALLY_EMPTY:
                    await self._wait_for_body(self.body)
                self._attach_body(request, call, frontend)
                call.inform = self._inform
                outcome = await callers.handler(request, call)
            except Exception as error:
                outcome = internal_failure(error)
            call.inform = None
            try:
                await self._respond(request, call, response_for(outcome, call))
            finally:
                outcome.close()
        except BrokenStream, SendFailed:
            pass
        except Exception as error:
            internal_error(error)
        finally:
            self.task = self.call = self.streamed = None
            # After a whole answer, this asks the caller to stop sending (RFC 9113, section 8.1).
            self.reset(frames.NO_ERROR if self.sent_all else frames.INTERNAL_ERROR, _OVER)
            end_call(call)
            self.allowance.give_back(self._whole_size)
            if self.body is not None:
                self.body.close()
            self.body = None

    async def _refuse(self, call: Call, response: Response) -> None:
        """A malformed request may be told why, and must then be reset (RFC 9113, section 8.1.1)."""
        if not self._is_malformed or call.is_grpc:
            await self._respond(_UNREADABLE, call, response)
            return
        assert isinstance(response.body, bytes)
        own = [(b":status", b"%d" % response.status), (b"content-length", b"%d" % len(response.body))]
        self.send_head(own, response.headers, False)
        self.send_at_once(response.body, False)
        self.reset(frames.PROTOCOL_ERROR, _OVER)

    async def _wait_for_body(self, body: Pipe) -> None:
        if body.is_empty and not body.finished:
            waiter = self._body_began = Waiter(self.clock)
            try:
                await waiter.wait(self.clock() + _BODY_WAIT)
            finally:
                waiter.close()

    def _attach_body(self, request: Request, call: Call, frontend: Frontend) -> None:
        body = self.body
        if body is None:
            return
        if body.finished and not body.trailers.raw and self.unread <= frontend.limits.replay_body:
            request.body = body.take()
            self._whole_size = len(request.body)
            self.allowance.spend(self._whole_size)
            self.link.set_full(False)
        else:
            request.body = call.upload = frontend.replay(body)

    def _inform(self, response: Response) -> None:
        """Other streams may keep the socket full. Hints are dropped then, but a caller waits for its 100."""
        is_awaited = response.status == 100 and not self._continued
        self._continued = self._continued or is_awaited
        if not self.closed and (is_awaited or not self.link.write_paused):
            self.send_head([(b":status", b"%d" % response.status)], response.headers, False)

    async def _respond(self, request: Request, call: Call, response: Response) -> None:
        if self.link.write_paused:
            await self.wait_for_room(False)
        body = response.body
        size = len(body) if isinstance(body, bytes) else body.length
        own = [(b":status", b"%d" % response.status)]
        length = declared_length(request, response, size)
        if length >= 0 and not call.is_grpc:
            own.append((b"content-length", b"%d" % length))
        # An empty stream may be holding its end back until an upload that was accepted early has gone.
        is_empty = isinstance(body, bytes) if size == 0 else not has_body(request, response)
        self.send_head(own, response.headers, is_empty)
        if is_empty:
            return
        if isinstance(body, bytes):
            if not self.send_at_once(body, True):
                await self.send(body, True)
            return
        self.streamed = response
        if call.is_grpc and response.status == 200:
            await self._send_messages(call, body)
        else:
            self._streamed_status = response.status
            await self.send_stream(body)

    async def _send_messages(self, call: Call, body: Stream) -> None:
        """A gRPC deadline covers the whole stream, and a stream that breaks still ends with a status."""
        try:
            if call.expires == NEVER:
                await self.send_stream(body)
            else:
                async with TimeLimit(call.expires - self.clock()):
                    await self.send_stream(body)
            return
        except TimeoutError:
            failure = Failure(TIMEOUT, "The deadline passed")
        except BrokenStream as error:
            failure = grpc.broken_by(error)
        self.send_head([], grpc.status_of(failure, call), True)
