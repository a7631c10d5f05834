"""Runs calls, one at a time, on one HTTP/1 connection to an upstream."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import Final

from httptools import HttpResponseParser

from proxy.http import encode
from proxy.http.attempts import has_begun, upload_failure
from proxy.http.connection import WHOLE_BODY_LIMIT, Connection, SendFailed
from proxy.http.heads import UNTIL_CLOSE, Head, Malformed, read_response
from proxy.http.pipe import Pipe
from proxy.messages import BrokenStream, Call, Failure, Outcome, Request, Response, Stream
from proxy.messages.reasons import BAD_REQUEST, PROTOCOL, RESET, TIMEOUT
from proxy.timing import NEVER, Clock

_KEEP_ALIVE_TIMEOUT: Final = re.compile(rb"timeout\s*=\s*(\d{1,9})", re.IGNORECASE)


class ClientConnection(Connection):
    """`on_idle` is called when it can take another call, and `on_lost` when the upstream ends its idling."""

    def __init__(
        self,
        clock: Clock,
        header_limit: int,
        on_idle: Callable[[ClientConnection], None],
        on_lost: Callable[[ClientConnection], None],
    ) -> None:
        super().__init__(clock, header_limit)
        self.opened_at = clock()
        self.idle_since = self.opened_at
        self.is_pooled = False  # Set by the pool while the connection waits there.
        self.was_pooled = False
        self.announced_timeout = NEVER  # From the upstream's Keep-Alive header.
        self._on_idle = on_idle
        self._on_lost = on_lost
        self._descriptor = -1  # Unless bytes on the socket are encrypted.
        self._announcement: bytes | None = None
        self._keep_alive = False
        self._upload: asyncio.Task[None] | None = None  # While it runs.
        self._upload_failure: Failure | None = None
        self._download: Pipe | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        if transport.get_extra_info("ssl_object") is None:
            self._descriptor = transport.get_extra_info("socket").fileno()

    def data_received(self, data: bytes) -> None:
        if self.is_pooled:  # Nothing was asked, so this is a farewell such as a 408.
            self._on_lost(self)
            self.abort()
        else:
            super().data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.is_pooled:
            self._on_lost(self)
        elif error is not None:
            # An upstream that answers early and closes fails our write before we have read its answer.
            while len(self.inbox) <= WHOLE_BODY_LIMIT and (data := self._read_now()):
                super().data_received(data)
        self._descriptor = -1
        super().connection_lost(error)

    def new_parser(self) -> HttpResponseParser:
        return HttpResponseParser(None)

    def is_closing(self, ask_kernel: bool) -> bool:
        """The kernel knows of a close a turn of the loop sooner, for the price of a system call."""
        return self.transport.is_closing() or (ask_kernel and self._read_now() is not None)

    def _read_now(self) -> bytes | None:
        """What waits in the kernel: None if nothing does, and b"" if the connection has ended."""
        if self._descriptor < 0:
            return None
        try:
            return os.read(self._descriptor, WHOLE_BODY_LIMIT)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    async def exchange(self, request: Request, call: Call, host: bytes, started: float) -> Outcome:
        """One attempt, which began at `started`."""
        self.call = call
        self._keep_alive = False
        message = encode.request_message(request, host, call.attempt_deadline(started) - self.clock())
        if request.is_write or not isinstance(request.body, bytes):
            self.write(message)  # At once, while the pool's check of this connection still holds.
        else:
            self.write_soon(message)
        if not isinstance(request.body, bytes):
            self._upload = asyncio.create_task(self._send_upload(request.body.cursor()))
        try:
            heard = False
            while True:
                data = self.take_head()
                if data is not None:
                    response, head = read_response(data, request.method)
                    if response.status >= 200 or response.status == 101:
                        break
                    heard = True
                    if call.inform is not None:
                        call.inform(response)
                elif self._upload_failure is not None:
                    return self._give_up(self._upload_failure)
                elif self.ended:
                    stale = self.was_pooled and not heard and not self.inbox
                    if stale:
                        self._on_lost(self)
                    detail = "The upstream closed the connection without answering"
                    return self._give_up(Failure(RESET, detail, sent=True, stale=stale))
                # While an upload moves, only the idle timeout applies, and the upload watches that.
                elif not await self.waiter.wait(
                    NEVER if self._is_uploading(request, heard) else call.attempt_deadline(started)
                ) and not self._is_uploading(request, heard):
                    return self._give_up(Failure(TIMEOUT, "The upstream did not answer in time", sent=True))

            if response.status == 101:
                return self._open_tunnel(request, response, head)
            self._note_keep_alive(head)
            if response.status >= 300:  # The upstream wants no more, and another attempt may need it.
                self._stop_upload()
            if 0 <= head.length <= WHOLE_BODY_LIMIT and self._upload is None:
                # Held back until whole, so that a cut body can be retried; but never past the deadline.
                while len(self.inbox) < head.length and not self.ended:
                    deadline, stalled = call.attempt_deadline(started), self.clock() + call.timeouts.idle
                    if not await self.waiter.wait(min(deadline, stalled)):
                        if deadline < stalled:
                            break
                        return self._give_up(
                            Failure(TIMEOUT, "The upstream's answer stopped moving", sent=True)
                        )
                if len(self.inbox) >= head.length:
                    response.body = self.take(head.length)
                    self._release()
                    return response
            return self._stream(request, response, head, heard)
        except Malformed as error:
            token = "http_response_header_section_size" if error.status == 431 else ""
            detail = f"The upstream's answer is not valid HTTP: {error.detail}"
            return self._give_up(Failure(PROTOCOL, detail, sent=True, error=token))
        except BaseException:
            self._discard()
            raise

    def _is_uploading(self, request: Request, continued: bool) -> bool:
        return self._upload is not None and has_begun(request, continued)

    def _stream(self, request: Request, response: Response, head: Head, continued: bool) -> Outcome:
        pipe = self.open_body(head.length)
        if pipe.error is not None:
            token = "http_response_incomplete" if pipe.error.reason == RESET else ""
            return self._give_up(Failure(pipe.error.reason, pipe.error.detail, sent=True, error=token))
        # An upstream may report success before it has read the whole upload, and still want the rest.
        if self._is_uploading(request, continued):
            pipe.hold_end(True)
        elif pipe.finished and not pipe.trailers.raw:
            response.body = pipe.take()
            self._release()
            return response
        self._download = response.body = pipe
        pipe.on_close(self._release)
        return response

    def _open_tunnel(self, request: Request, response: Response, head: Head) -> Response:
        if not request.upgrade or not head.upgrade:
            raise Malformed("It switched to a protocol that was not asked for")
        response.body = self.open_body(UNTIL_CLOSE)
        response.body.on_close(self._discard)
        response.tunnel = self._send_tunnel
        return response

    async def _send_tunnel(self, from_caller: Stream) -> None:
        try:
            await self.send_stream(from_caller, False)
            self.transport.close()
        except BrokenStream as error:
            self.break_body(BrokenStream(BAD_REQUEST, error.detail))
        except SendFailed as failure:
            if failure.reason == TIMEOUT:
                self.abort()

    async def _send_upload(self, upload: Stream) -> None:
        try:
            await self.send_stream(upload, upload.length is None)
        except (BrokenStream, SendFailed) as error:
            if (failure := upload_failure(error)) is not None:
                self._fail_upload(failure)
        self._upload = None
        self.waiter.wake()
        if self._download is not None:
            self._download.hold_end(False)

    def _fail_upload(self, failure: Failure) -> None:
        self._upload_failure = failure
        self.break_body(BrokenStream(failure.reason, failure.detail))
        self.abort()

    def _note_keep_alive(self, head: Head) -> None:
        self._keep_alive = head.keep_alive
        announcement = head.fields.get(b"keep-alive")
        if announcement is not None and announcement != self._announcement:
            self._announcement = announcement
            match = _KEEP_ALIVE_TIMEOUT.search(announcement)
            self.announced_timeout = NEVER if match is None else float(match[1])

    def _release(self) -> None:
        """The response is over. The connection is kept only if both directions ended cleanly."""
        clean = self.at_message_end and not self.inbox and self._upload is None and not self.write_paused
        if self._keep_alive and clean and not self.ended and self._upload_failure is None:
            self.call = None
            self._download = None
            self._on_idle(self)
        else:
            self._discard()

    def _give_up(self, failure: Failure) -> Failure:
        self._discard()
        return failure

    def _stop_upload(self) -> None:
        if self._upload is not None:
            self._upload.cancel()
            self._upload = None
            self._keep_alive = self.takes_pieces = False

    def _discard(self) -> None:
        self._stop_upload()
        self.call = None
        self._download = None
        self.waiter.close()
        self.abort()
