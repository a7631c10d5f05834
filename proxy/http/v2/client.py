"""One HTTP/2 connection to an upstream, which runs many calls at once."""

import asyncio
from collections.abc import Callable
from typing import Final

from proxy.http.v2 import frames
from proxy.http.v2.client_stream import SentCall
from proxy.http.v2.frames import Violation
from proxy.http.v2.session import LONGEST_LINGER, Session
from proxy.messages import Allowance, Call, Failure, Outcome, Request
from proxy.messages.allowance import SMALLEST_READ
from proxy.messages.reasons import RESET
from proxy.timing import NEVER, Clock, Waiter

_MOST_STREAMS: Final = 256

# A connection whose packets vanish would swallow every call. So one takes no more once a call has been
# given up on it, and it has sent nothing for this long since it was asked.
_SUSPECT_AFTER: Final = 1.0


class ClientSession(Session):
    """`on_retired` is called when it takes no more calls. It closes after its last one."""

    def __init__(
        self,
        clock: Clock,
        header_limit: int,
        scheme: bytes,
        on_retired: Callable[[ClientSession], None],
        allowance: Allowance,
    ) -> None:
        # Each request is followed by the rest of its window, as far as memory then allows.
        super().__init__(clock, header_limit, allowance, SMALLEST_READ)
        self.opened_at = clock()
        self.idle_since = self.opened_at
        self.is_retired = False
        self.requires_http1 = False
        self.violation: Violation | None = None
        self.waiter = Waiter(clock)  # Woken by the upstream's greeting, and by retirement.
        self._scheme = scheme
        self._on_retired = on_retired
        self._asked_at = -NEVER  # The first request since the upstream was last heard.
        self._has_answered = False
        self._spoke_last = False  # Whether an upload has ended after its answer, and so may be unread.
        self._linger: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        is_full = len(self.streams) >= min(self.peer_stream_limit, _MOST_STREAMS)
        return not is_full and not self.transport.is_closing()  # It retires only a turn of the loop later.

    async def exchange(self, request: Request, call: Call, host: bytes, started: float) -> Outcome:
        """One attempt, which began at `started`."""
        was_proven = self._has_answered
        if self._asked_at < self.heard_at:
            self._asked_at = self.clock()
        self.last_id = self.last_id + 2 if self.last_id else 1
        stream = self.streams[self.last_id] = SentCall(self, self.last_id, request, call)
        if self.last_id == frames.LARGEST:
            self.retire()
        try:
            outcome = await stream.run(call, self._scheme, host, started)
        finally:
            if self._asked_at >= self.heard_at and self.clock() - self._asked_at >= _SUSPECT_AFTER:
                self.retire()
        if not isinstance(outcome, Failure):
            self._has_answered = True
        elif outcome.reason == RESET and self.ended and was_proven and self.heard_at < started:
            outcome.stale = True
        return outcome

    def retire(self) -> None:
        if not self.is_retired:
            self.is_retired = True
            self.waiter.wake()
            self._on_retired(self)
        if not self.streams:
            self._close(frames.NO_ERROR, "")

    def forget(self, stream_id: int) -> None:
        if self.streams.pop(stream_id).spoke_last:
            self._spoke_last = True
        if not self.streams:
            self.idle_since = self.clock()
            if self.is_retired:
                self.retire()

    def on_open(self) -> None:
        super().on_open()
        self.transport.write(frames.PREFACE)
        self.greet({frames.ENABLE_PUSH: 0})

    def on_closed(self, error: Exception | None) -> None:
        self.said_all = True
        if self._linger is not None:
            self._linger.cancel()
        self.retire()
        super().on_closed(error)

    def lacks_memory(self) -> bool:
        """Many callers share the connection, so only when there is none at all."""
        return self.allowance.is_exhausted

    def on_greeting(self) -> None:
        self.waiter.wake()

    def on_reset(self, stream_id: int, code: int) -> None:
        self._note_version(code)

    def _note_version(self, code: int) -> None:
        if code == frames.HTTP_1_1_REQUIRED:
            self.requires_http1 = True
            self.retire()
            self._on_retired(self)  # It may have been retired before.

    def on_goaway(self, last_id: int, code: int) -> None:
        self._note_version(code)
        self.retire()
        for stream in list(self.streams.values()):
            if stream.id > last_id and isinstance(stream, SentCall):
                stream.refused()

    def on_violation(self, violation: Violation) -> None:
        self.violation = violation
        self._close(violation.code, violation.detail)
        self.retire()

    def _close(self, code: int, detail: str) -> None:
        if self.said_all:
            return
        self.send_goaway(0, code, detail)
        if self._spoke_last:
            self.close_half()
            self._linger = self.loop.call_later(LONGEST_LINGER, self.transport.abort)
            return
        self.flush()
        self.said_all = True
        if self.write_paused:  # A close would wait for ever on an upstream that does not read.
            self.transport.abort()
        else:
            self.transport.close()
