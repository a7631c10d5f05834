"""Serves one HTTP/1 connection from a caller.

One task runs the connection's calls in turn, which keeps pipelined answers in order. A caller that
hangs up cancels that task, and with it the call in progress.
"""

import asyncio
from typing import Final

from proxy.http import encode, upgrades
from proxy.http.attempts import internal_failure
from proxy.http.callers import Callers
from proxy.http.connection import Connection
from proxy.http.heads import UNTIL_CLOSE, Head, Malformed, is_of_another_protocol, read_request
from proxy.http.pipe import SendFailed
from proxy.http.serving import (
    KEEP_ALIVE_TIMEOUT,
    declared_length,
    end_call,
    has_body,
    is_open_ended,
    outlives_caller,
    response_for,
)
from proxy.http.websocket import Frames
from proxy.messages import BrokenStream, Call, Caller, Failure, Request, Response, Stream
from proxy.messages.allowance import SMALLEST_READ
from proxy.messages.reasons import BAD_REQUEST, INTERNAL, OVERLOADED, RESET
from proxy.timing import NEVER

# Closing with unread input resets the connection, and may destroy the answer (RFC 9112, section 9.6).
_LINGER: Final = 5.0

# Whoever has just connected is about to send a request, so even a shutdown waits for that.
_NEWCOMERS_GRACE: Final = 1.0


# The part of HTTP/2's preface that reads as a head. It comes first whether or not TLS has chosen HTTP/2.
_HTTP2_PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\n"


class _HandedOver(Exception):
    """The transport now belongs to another protocol."""


class ServerConnection(Connection):
    def __init__(self, listener: Callers) -> None:
        super().__init__(
            listener.frontend.clock, listener.frontend.limits.header, listener.frontend.allowance, False
        )
        self._listener = listener
        self._frontend = listener.frontend
        self._caller = Caller()
        self._task: asyncio.Task[None] | None = None
        self._in_call = False
        self._tunnelling = False
        self._streamed_status = 0  # Of the answer that is being streamed.
        self._streamed: Response | None = None
        self._frames: Frames | None = None  # Of a WebSocket.
        self._opened_at = self.clock()
        self._whole_size = 0  # Of the running call's body, if that came with its head.
        self._lingering = False
        self._was_evicted = False
        self._idle_deadline = NEVER
        self._idle_since = NEVER

    @property
    def running_calls(self) -> int:
        """A request that has begun to arrive is a running call."""
        return int(self._in_call or (bool(self.inbox) and not self._lingering))

    @property
    def open_streams(self) -> int:
        return int(self.call is not None and is_open_ended(self.call, self._streamed))

    @property
    def is_websocket(self) -> bool:
        return self._frames is not None

    def busy_since(self) -> float:
        return NEVER if self.call is None or self.open_streams else self.call.started

    def say_goodbye(self) -> None:
        if self._frames is not None:
            self._frames.go_away()

    def cut(self) -> None:
        if self._task is not None:  # First, or a tunnel would take the reset for its caller's fault.
            self._task.cancel()
        self.reset()

    def close_when_idle(self, deadline: float) -> None:
        self._idle_deadline = max(deadline, self._opened_at + _NEWCOMERS_GRACE)
        self.waiter.wake()

    def idle_since(self) -> float:
        return NEVER if self.inbox or self.write_paused else self._idle_since

    def evict(self) -> None:
        self._was_evicted = True
        self.transport.close()

    def on_open(self) -> None:
        super().on_open()
        self._caller = self._frontend.identify(self._listener.name, self.transport)
        self._listener.add(self)
        admitted = self._listener.make_room()
        self._task = asyncio.get_running_loop().create_task(self._run(admitted))

    def on_closed(self, error: Exception | None) -> None:
        super().on_closed(error)
        self._listener.remove(self)
        self._caller.leave()
        if self._task is not None and self._in_call and not (error is None and self._owes_upstream()):
            self._task.cancel()

    def _owes_upstream(self) -> bool:
        """The end of a tunnel is still passed on, too."""
        return self._tunnelling or outlives_caller(self.call, self._streamed_status, self.at_message_end)

    async def _run(self, admitted: bool) -> None:
        try:
            if admitted:
                unread = await self._serve()
            else:
                unread = self._refuse(
                    Failure(OVERLOADED, "The proxy has too many connections", retry_after=1.0)
                )
            if unread:
                await self._linger()
            await self.drain()
            self.transport.close()
        except _HandedOver:
            pass
        except BrokenStream, SendFailed:
            self.abort()
        except Exception as error:
            self.crash(error)
        except BaseException:
            self.reset()
            raise
        finally:
            self._task = None
            self.close_body()
            self.waiter.close()

    async def _serve(self) -> bool:
        """Runs calls until the connection is to close. True if the caller may still be sending."""
        patience = self._frontend.limits.header_timeout
        is_new = True
        data: bytes | None = None
        try:
            while True:
                # Waiting is written out here, as a coroutine of its own would cost every call.
                self._idle_since = self.clock()
                deadline = self._idle_since + patience
                begun = False
                while (data := self.take_head()) is None:
                    if self.inbox and not begun:
                        begun = True
                        deadline = self.clock() + self._frontend.limits.header_timeout
                    if self.ended:
                        return False
                    if not await self.waiter.wait(deadline if begun else min(deadline, self._idle_deadline)):
                        if begun:
                            raise Malformed("The head did not arrive in time", 408)
                        if not self.inbox:
                            return False
                self._idle_since = NEVER
                if self.ended or self._was_evicted:
                    return False

                if is_new and data == _HTTP2_PREFACE:
                    self._listener.remove(self)
                    self._listener.serve_http2(self.transport, data + self.hand_over())
                    raise _HandedOver
                closing = await self._answer(data)
                if closing is not None:
                    return closing
                patience = KEEP_ALIVE_TIMEOUT
                is_new = False
                if self.inbox:  # Pipelined calls that never wait would keep the loop to themselves.
                    await asyncio.sleep(0)
        except Malformed as error:
            failure = Failure(BAD_REQUEST, error.detail, status=error.status)
            if is_new and is_of_another_protocol(data or self.inbox):
                # It may be meant for HTTP/2, where no answer is due (RFC 9113, section 3.4).
                self._frontend.refuse(failure, self._caller)
                return True
            return self._refuse(failure)

    async def _answer(self, data: bytes) -> bool | None:
        """None if the connection stays open, and else as `_serve`. Its bodies are freed as it returns."""
        try:
            request, head = read_request(data)
            call = self._begin(request, head)
        except Malformed:
            raise
        except Exception as error:
            return self._refuse(internal_failure(error))
        try:
            try:
                outcome = await self._listener.handler(request, call)
            except Exception as error:
                outcome = internal_failure(error)
            try:
                response = response_for(outcome, call)
                uploaded = self.at_message_end
                is_welcome = not self._frontend.draining and not self._caller.is_dismissed
                keep_alive = head.keep_alive and uploaded and is_welcome
                if isinstance(response.body, bytes):
                    body = response.body if has_body(request, response) else b""
                    sent = self._send_whole(request, head, response, body, keep_alive)
                    if self.write_paused or sent < len(body):
                        await self.send_rest(body, sent)
                else:
                    keep_alive = await self._send_streamed(request, head, response, response.body, keep_alive)
            finally:
                outcome.close()
        finally:
            self._end(call)
        return None if keep_alive else not uploaded or head.keep_alive or bool(self.inbox)

    def _begin(self, request: Request, head: Head) -> Call:
        limits = self._frontend.limits
        self.header_limit = limits.header
        if b"authorization" in head.fields:
            self._caller.note(request)
        self._caller.version = b"1.0" if head.is_old else b"1.1"
        call = Call(self._caller, self.clock())
        if 0 < head.length <= min(len(self.inbox), limits.replay_body):
            request.body = self.take(head.length)
            self.allowance.spend(head.length)
            self._whole_size = head.length
        elif head.length != 0:
            pipe = self.open_body(head.length)
            if pipe.error is not None:
                raise pipe.error if pipe.error.reason == INTERNAL else Malformed(pipe.error.detail)
            request.body = call.upload = self._frontend.replay(pipe)
        if not head.is_old:
            call.inform = self._inform
        self.call = call
        self._in_call = True
        return call

    def _end(self, call: Call) -> None:
        self._in_call = False
        self._streamed_status = 0
        self._streamed = None
        self.call = self.latest_body = None
        if self._whole_size:
            self.allowance.give_back(self._whole_size)
            self._whole_size = 0
        end_call(call)

    def _inform(self, response: Response) -> None:
        if not self.write_paused:
            self.write(encode.response_message(response, b""))

    def _send_whole(
        self, request: Request, head: Head, response: Response, body: bytes, keep_alive: bool
    ) -> int:
        """Returns how much of the body went with the head."""
        assert isinstance(response.body, bytes)
        lines = _length_line(request, response, len(response.body)) + _connection_line(head, keep_alive)
        if len(body) > SMALLEST_READ:
            body = body[: self.allowance.share()]
        self.write_soon(encode.response_message(response, lines, body))
        return len(body)

    async def _send_streamed(
        self, request: Request, head: Head, response: Response, body: Stream, keep_alive: bool
    ) -> bool:
        """True if the connection can take another call."""
        self._streamed = response
        if response.tunnel is not None:
            await self._tunnel(response, body)
            return False
        self._streamed_status = response.status
        unsized = body.length is None and has_body(request, response)
        keep_alive = keep_alive and not (unsized and head.is_old)
        chunked = unsized and not head.is_old
        framing = encode.CHUNKED_FRAMING if chunked else _length_line(request, response, body.length)
        self.write(encode.response_message(response, framing + _connection_line(head, keep_alive)))
        if body.length != 0 and not has_body(request, response):
            return keep_alive
        try:
            await self.send_stream(body, chunked)
        except BrokenStream, SendFailed:
            if unsized and head.is_old:  # To this caller a plain close would mean "complete".
                self.reset()
            raise
        return keep_alive

    async def _tunnel(self, response: Response, from_upstream: Stream) -> None:
        assert response.tunnel is not None
        self._tunnelling = True
        self.outlives_eof = upgrades.has_half_close(response.upgrade)
        self.write(encode.response_message(response, b""))
        if response.upgrade.lower() == b"websocket":
            from_upstream = self._frames = Frames(from_upstream, self.write)
        from_caller = self.open_body(UNTIL_CLOSE)
        upstream_half = asyncio.ensure_future(response.tunnel(from_caller))
        try:
            try:
                await self.send_stream(from_upstream, False)
                return
            except SendFailed as failure:
                if failure.reason != RESET:
                    raise
            await upstream_half  # Not in the handler: compiled, its exception would leak to other tasks.
        finally:
            self._frames = None
            upstream_half.cancel()
            from_caller.close()

    def _refuse(self, failure: Failure) -> bool:
        response = self._frontend.refuse(failure, self._caller)
        assert isinstance(response.body, bytes)
        lines = encode.content_length(len(response.body)) + encode.CLOSE
        self.write(encode.response_message(response, lines, response.body))
        return True

    async def _linger(self) -> None:
        """Lets the caller read the last answer, and drops whatever it still sends."""
        self._lingering = True
        self._idle_since = NEVER
        self.break_body(BrokenStream(RESET, "The call is over"))
        await self.drain()
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self._frontend.idle.lingering[self] = None
        deadline = self.clock() + _LINGER
        while not self.ended and self.clock() < deadline:
            self.drop_inbox()
            if not await self.waiter.wait(min(deadline, max(self._idle_deadline, self.clock() + 0.25))):
                break


def _length_line(request: Request, response: Response, length: int | None) -> bytes:
    declared = declared_length(request, response, length)
    return b"" if declared < 0 else encode.content_length(declared)


def _connection_line(head: Head, keep_alive: bool) -> bytes:
    if not keep_alive:
        return encode.CLOSE
    return encode.KEEP_ALIVE if head.is_old else b""
