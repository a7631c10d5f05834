"""One HTTP/2 connection from a caller: which streams it takes, and how it closes."""

import asyncio
import logging
from typing import Final

from proxy.http.callers import Callers
from proxy.http.serving import KEEP_ALIVE_TIMEOUT, is_open_ended
from proxy.http.v2 import frames
from proxy.http.v2.closed_streams import ClosedStreams
from proxy.http.v2.fields import Fields
from proxy.http.v2.floods import Credit
from proxy.http.v2.frames import Violation
from proxy.http.v2.server_stream import ServedCall
from proxy.http.v2.session import LONGEST_LINGER, Session
from proxy.http.v2.stream import FIRST_WINDOW
from proxy.messages import Call, Caller, Failure, Request
from proxy.timing import NEVER

log: Final = logging.getLogger(__name__)

_PONG_WAIT: Final = 1.0

# The caller is left to close first, unless it falls silent or takes too long.
_SILENCE: Final = 1.0


class ServerSession(Session):
    def __init__(self, listener: Callers) -> None:
        super().__init__(
            listener.frontend.clock,
            listener.frontend.limits.header,
            listener.frontend.allowance,
            FIRST_WINDOW,
        )
        self._listener = listener
        self._frontend = listener.frontend
        self._caller = Caller()
        self._stream_limit = listener.frontend.limits.streams  # As announced, whatever a reload says.
        self._preface = frames.PREFACE  # What is still to come of it.
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._closed_streams = ClosedStreams()
        self._last_id_before_read = 0
        self._early_resets = Credit(self.clock)  # Only time earns it, or a byte of data would pay for each.
        self._used_at = self.clock()
        self._leaving = False
        self._final_id: int | None = None  # Once the last GOAWAY has named it.
        self._timer: asyncio.TimerHandle | None = None
        self._is_lost = False

    @property
    def running_calls(self) -> int:
        """An answer that has yet to reach the kernel is a running call."""
        return len(self._tasks) or int(self.write_paused)

    @property
    def open_streams(self) -> int:
        return sum([is_open_ended(call, stream.streamed) for stream, call in self._calls()])

    @property
    def is_websocket(self) -> bool:
        return False

    def busy_since(self) -> float:
        starts = [call.started for stream, call in self._calls() if not is_open_ended(call, stream.streamed)]
        return min(starts, default=NEVER)

    def say_goodbye(self) -> None:
        """WebSockets take HTTP/1.1."""

    def cut(self) -> None:
        for stream, _ in self._calls():
            stream.cut()
        self.flush()
        self.abort()

    def _calls(self) -> list[tuple[ServedCall, Call]]:
        streams = [stream for stream in self.streams.values() if isinstance(stream, ServedCall)]
        return [(stream, stream.call) for stream in streams if stream.call is not None]

    def close_when_idle(self, deadline: float) -> None:
        self._leave()

    def idle_since(self) -> float:
        return NEVER if self.running_calls or self.block_began != NEVER or self.said_all else self._used_at

    def evict(self) -> None:
        """The GOAWAY tells the caller that a request which crossed it may be sent again."""
        self.send_goaway(self.last_id, frames.NO_ERROR, "")
        self.close_half()
        if self.write_paused:
            self.abort()
        else:
            self.transport.close()

    def on_open(self) -> None:
        super().on_open()
        self._caller = self._frontend.identify(self._listener.name, self.transport)
        self._caller.version = b"2.0"
        self.greet({frames.MAX_CONCURRENT_STREAMS: self._stream_limit})
        self._check_in(self._frontend.limits.header_timeout)
        self._listener.add(self)

    def receive(self, data: bytes) -> None:
        if self._preface:
            start, data = data[: len(self._preface)], data[len(self._preface) :]
            if not self._preface.startswith(start):
                self.give_up(Violation(frames.PROTOCOL_ERROR, "The preface is not that of HTTP/2"))
            self._preface = self._preface[len(start) :]
        self._last_id_before_read = self.last_id
        super().receive(data)

    def on_closed(self, error: Exception | None) -> None:
        self._is_lost = True
        if self._timer is not None:
            self._timer.cancel()
        super().on_closed(error)
        self._listener.remove(self)
        self._caller.leave()

    def lacks_memory(self) -> bool:
        return self.allowance.is_short

    def on_new_stream(self, stream_id: int, fields: Fields, ends: bool) -> None:
        if stream_id > self.last_id + 2:
            self._closed_streams.note_skipped(self.last_id, stream_id)
        self.last_id = stream_id
        if self._frontend.draining:
            self._leave()
        if self._final_id is not None or len(self.streams) >= self._stream_limit:
            self._frontend.http2_refusals["streams"] += int(self._final_id is None)
            self.send_reset(stream_id, frames.REFUSED_STREAM)
            self.credit.spend()
            return
        stream = self.streams[stream_id] = ServedCall(self, stream_id)
        request = stream.read(fields, ends, Call(self._caller, self.heard_at), self._frontend.limits.header)
        self._tasks[stream_id] = self.loop.create_task(self._run(stream, request))

    async def _run(self, stream: ServedCall, request: Request | Failure) -> None:
        try:
            try:
                await stream.serve(request, self._listener)
            finally:
                del self._tasks[stream.id]
                self._used_at = self.clock()
                if self._final_id is not None and not self._tasks:
                    self._linger()
        except Exception as error:  # Not even its stream could be ended.
            self.crash(error)

    def send_reset(self, stream_id: int, code: int) -> None:
        self._closed_streams.note_reset(stream_id, True)
        super().send_reset(stream_id, code)

    def on_late_frame(self, kind: int, stream_id: int) -> None:
        if self._closed_streams.is_stream_error(kind, stream_id):
            self.send_reset(stream_id, frames.STREAM_CLOSED)
            self.credit.spend()

    def on_reset(self, stream_id: int, code: int) -> None:
        self._closed_streams.note_reset(stream_id, False)
        if stream_id > self._last_id_before_read:
            self._early_resets.spend()

    def forget(self, stream_id: int) -> None:
        del self.streams[stream_id]

    def on_violation(self, violation: Violation) -> None:
        if not self.said_all:
            cause = "flood" if violation.code == frames.ENHANCE_YOUR_CALM else "protocol"
            self._frontend.http2_refusals[cause] += 1
            log.debug("closed an HTTP/2 connection", extra={"detail": violation.detail})
            self.send_goaway(self._final_id or self.last_id, violation.code, violation.detail)
            self._linger()

    def _leave(self) -> None:
        """Requests may be on their way. The last GOAWAY waits for them (RFC 9113, section 6.8)."""
        if not self._leaving and not self.ended:
            self._leaving = True
            self.send_goaway(frames.LARGEST, frames.NO_ERROR, "")
            self.send_frame(frames.PING, 0, 0, b"sidefuse")
            self._check_in(_PONG_WAIT)

    def on_pong(self) -> None:
        if self._leaving and self._final_id is None:
            self._final_id = self.last_id
            self.send_goaway(self.last_id, frames.NO_ERROR, "")
            if not self._tasks:
                self._linger()

    def _linger(self) -> None:
        if self.said_all or self._is_lost:
            return
        self.close_half()
        self._frontend.idle.lingering[self] = None
        self._used_at = self.clock()
        self._check_in(_SILENCE)

    def _check_in(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        try:
            self._check()
        except Exception as error:
            self.crash(error)

    def _check(self) -> None:
        now, patience = self.clock(), self._frontend.limits.header_timeout
        self._check_in(_SILENCE if self.said_all else patience)
        if self.said_all:
            is_silent = now - self.heard_at >= _SILENCE and not self.write_paused
            if is_silent or now - self._used_at >= LONGEST_LINGER:
                self.abort()
        elif self._leaving and self._final_id is None:
            self.on_pong()
        elif not self.greeted or now - self.block_began >= patience:
            self.give_up(Violation(frames.PROTOCOL_ERROR, "The head did not arrive in time"))
        elif not self._tasks and now - self._used_at >= KEEP_ALIVE_TIMEOUT:
            self._leave()
