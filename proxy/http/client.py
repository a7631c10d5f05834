"""Runs calls, one at a time, on one HTTP/1 connection to an upstream."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Final

from proxy.http import attempts, encode, mending, upgrades
from proxy.http.attempts import InterimAnswers, Upload
from proxy.http.connection import Connection
from proxy.http.framing import Decoder, decoder_for
from proxy.http.heads import UNTIL_CLOSE, Head, Malformed, read_response
from proxy.http.pipe import WHOLE_BODY_LIMIT, SendFailed
from proxy.messages import Allowance, BrokenStream, Call, Caller, Failure, Outcome, Request, Response, Stream
from proxy.messages.reasons import BAD_REQUEST, INTERNAL, RESET, TIMEOUT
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
        allowance: Allowance,
    ) -> None:
        super().__init__(clock, header_limit, allowance, True)
        self.opened_at = clock()
        self.idle_since = self.opened_at
        self.is_pooled = False  # Set by the pool while the connection waits there.
        self.was_pooled = False
        self.announced_timeout = NEVER  # From the upstream's Keep-Alive header.
        self.owes_body_to: Caller | None = None  # Whose answer was the last, if that left its body out.
        self._omitted = 0
        self._late_body: Decoder | None = None
        self._on_idle = on_idle
        self._on_lost = on_lost
        self._descriptor = -1  # Unless bytes on the socket are encrypted.
        self._announcement: bytes | None = None
        self._keep_alive = False
        self._upload: Upload | None = None  # Until it has ended by itself.
        self._upload_failure: Failure | None = None
        self._held_length = 0
        self._has_half_close = False

    def on_open(self) -> None:
        super().on_open()
        if self.transport.get_extra_info("ssl_object") is None:
            self._descriptor = self.transport.get_extra_info("socket").fileno()

    def receive(self, data: bytes) -> None:
        if self.is_pooled:  # Nothing was asked, so this is a farewell such as a 408.
            self._on_lost(self)
            self.abort()
        else:
            super().receive(data)

    def read_last_words(self, error: Exception | None) -> None:
        """An upstream that answers early and closes fails our write before we have read its answer."""
        descriptor, self._descriptor = self._descriptor, -1
        if self.is_pooled:
            self._on_lost(self)
        elif error is not None:
            while (
                len(self.inbox) <= WHOLE_BODY_LIMIT
                and not self.allowance.is_exhausted
                and (data := _read_now(descriptor))
            ):
                self.data_received(data)

    def is_closing(self, ask_kernel: bool) -> bool:
        """The kernel knows of a close a turn of the loop sooner, for the price of a system call."""
        return self.transport.is_closing() or (ask_kernel and _read_now(self._descriptor) is not None)

    async def exchange(self, request: Request, call: Call, host: bytes, started: float) -> Outcome:
        """One attempt, which began at `started`."""
        try:
            self._send_request(request, call, host, started)
            interim: InterimAnswers | None = None
            while True:
                answer = self._take_answer(request.method)
                if answer is not None:
                    response, head = answer
                    if response.status >= 200 or response.status == 101:
                        break
                    interim = interim or InterimAnswers()
                    interim.pass_on(response, call, self._upload, self.clock())
                elif self._upload_failure is not None:
                    return self._give_up(self._upload_failure)
                elif self.ended:
                    return self._give_up(self._explain_close(interim is not None))
                elif not await self.waiter.wait(attempts.head_deadline(call, started, self._upload)) and (
                    self.clock() + 1e-6 >= attempts.head_deadline(call, started, self._upload)
                ):
                    return self._give_up(attempts.no_answer_in_time())

            if response.status == 101:
                return await self._open_tunnel(request, response, head)
            self._note_keep_alive(head)
            if head.omitted:
                self._omitted, self.owes_body_to = head.omitted, call.caller
            if (
                self._upload is not None
                and self._upload.has_begun
                and _challenges_login(response, head, call)
            ):
                await self._finish_upload()  # Or the connection would end, and the login with it.
            if attempts.goes_on(self._upload, response, call):
                return self._stream(response, head.length, self._upload)
            if self._upload is not None and not self._upload.is_running:
                self.takes_pieces = False
            length = head.length
            if attempts.is_small(length):
                if len(self.inbox) < length:
                    self._held_length = length
                    self.regulate()
                    failure = await attempts.hold_until_whole(self, self.waiter, call, started)
                    self._held_length = 0
                    if failure is not None:
                        return self._give_up(failure)
                if len(self.inbox) >= length:
                    response.body = self.take(length)
                    self._release()
                    return response
            return self._stream(response, length, None)
        except Malformed as error:
            return self._give_up(attempts.invalid_answer(error))
        except Exception as error:
            return self._give_up(attempts.internal_failure(error))
        except BaseException:
            self._discard()
            raise

    def _take_answer(self, method: bytes) -> tuple[Response, Head] | None:
        """The next head, once that has arrived. Raises Malformed."""
        if self._omitted and not self._skip_late_body():
            return None
        if not self.was_sloppy:
            data: bytes | None = None
            try:
                data = self.take_head()
                return None if data is None else read_response(data, method)
            except Malformed:
                self.turn_tolerant(data or b"")
        data = self.take_sloppy_head()
        return None if data is None else read_response(data, method)

    def _skip_late_body(self) -> bool:
        """Drops the body of the last answer, if it comes after all. False until the next one begins."""
        if self._late_body is None:
            start = self.inbox.lstrip(b"\r\n")
            if not mending.may_begin_answer(start):
                self._late_body = decoder_for(self._omitted, self.header_limit, True)
                self.was_sloppy = True
            elif len(start) < len(b"HTTP/") and len(self.inbox) <= self.header_limit:
                return False
        if (body := self._late_body) is not None:
            while self.inbox and not body.done:
                self.take(len(self.inbox) - len(body.feed(self.inbox)[1]))
            if not body.done:
                return False
        self._omitted, self.owes_body_to, self._late_body = 0, None, None
        return True

    def is_gathering(self) -> bool:
        return len(self.inbox) < self._held_length and not self.ended and not self.allowance.is_short

    def _send_request(self, request: Request, call: Call, host: bytes, started: float) -> None:
        self.call = call
        self._keep_alive = False
        body = request.body
        message = encode.request_message(
            request, host, attempts.milliseconds_left(call, started, self.clock())
        )
        if request.is_write or not isinstance(body, bytes):
            self.write(message)  # At once, while the pool's check of this connection still holds.
        else:
            self.write_soon(message)
        if not isinstance(body, bytes):
            send = partial(self.send_stream, body.cursor(), body.source.length is None)
            self._upload = Upload(request, send, self._end_upload)

    def _explain_close(self, heard: bool) -> Failure:
        if self.fault is not None:
            return attempts.failure_of(self.fault)
        stale = self.was_pooled and not heard and not self.inbox
        if stale:
            self._on_lost(self)
        return Failure(RESET, "The upstream closed the connection without answering", sent=True, stale=stale)

    def _stream(self, response: Response, length: int, upload: Upload | None) -> Outcome:
        body = self.open_body(length)
        outcome = attempts.with_body(response, body, upload)
        if isinstance(outcome, Failure):
            return self._give_up(outcome)
        if outcome.body is body:
            body.on_close(self._release)
        else:
            self._release()
        return outcome

    async def _finish_upload(self) -> None:
        """An upload that stalls ends by its own idle timeout."""
        while self._upload is not None and not self.ended:
            await self.waiter.wait(NEVER)

    async def _open_tunnel(self, request: Request, response: Response, head: Head) -> Outcome:
        response.upgrade = upgrades.agreed(request.upgrade, head.fields.get(b"upgrade"))
        if not response.upgrade:
            raise Malformed("It switched to a protocol that was not asked for")
        await self._finish_upload()  # The new protocol begins where the request ends.
        if self._upload_failure is not None:
            return self._give_up(self._upload_failure)
        if not isinstance(request.body, bytes) and not request.body.complete:
            return self._give_up(self._explain_close(True))
        self._has_half_close = upgrades.has_half_close(response.upgrade)
        response.body = self.open_body(UNTIL_CLOSE)
        response.body.on_close(self._discard)
        response.tunnel = self._send_tunnel
        return response

    async def _send_tunnel(self, from_caller: Stream) -> None:
        try:
            await self.send_stream(from_caller, False)
            if self._has_half_close:
                self.transport.write_eof()
            else:
                self.transport.close()
        except BrokenStream as error:
            reason = INTERNAL if error.reason == INTERNAL else BAD_REQUEST
            self.break_body(BrokenStream(reason, error.detail))
        except SendFailed as failure:
            if failure.reason == TIMEOUT:
                self.abort()
        except Exception as error:
            self.crash(error)

    def _end_upload(self, failure: Failure | None) -> None:
        self._upload = None
        self.waiter.wake()
        if failure is None:
            return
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
        try:
            if self._keep_alive and clean and not (self.ended or self.was_sloppy or self._upload_failure):
                self.call = self.latest_body = None
                self._on_idle(self)
            else:
                self._discard()
        except Exception as error:
            self.crash(error)

    def _give_up(self, failure: Failure) -> Failure:
        self._discard()
        return failure

    def _discard(self) -> None:
        self.abort()
        self.close_body()
        self.call = None
        self.waiter.close()
        if self._upload is not None:
            self._upload.stop()
            self._upload = None
            self._keep_alive = False


def _challenges_login(response: Response, head: Head, call: Call) -> bool:
    return response.status == 401 and head.keep_alive and call.caller.login is not None


def _read_now(descriptor: int) -> bytes | None:
    """What waits in the kernel: None if nothing does, and b"" if the connection has ended."""
    if descriptor < 0:
        return None
    try:
        return os.read(descriptor, WHOLE_BODY_LIMIT)
    except BlockingIOError:
        return None
    except OSError:
        return b""
