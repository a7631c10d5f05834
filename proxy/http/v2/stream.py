"""One stream of an HTTP/2 connection: a body in each direction, under flow control.

The peer is given more window only as the body's reader takes what has come, so backpressure reaches
through the proxy. The connection's own window is never held back, and so a stalled stream holds up
no other.
"""

from typing import Final

from proxy.http.heads import Malformed
from proxy.http.pipe import WHOLE_BODY_LIMIT, Flow, Pipe, SendFailed
from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields, block_of, to_trailers
from proxy.http.v2.sending import Link
from proxy.messages import NO_HEADERS, BrokenStream, Headers, Stream
from proxy.messages.reasons import PROTOCOL, RESET, TIMEOUT
from proxy.timing import Waiter

# A stream's window at first. It doubles for as long as the reader keeps up, and memory allows.
FIRST_WINDOW: Final = WHOLE_BODY_LIMIT + frames.FRAME_SIZE
_LARGEST_WINDOW: Final = 1024 * 1024

_MOST_PIECES: Final = 256  # More are joined, or tiny frames would take many times their window in memory.
_TURN: Final = 64 * 1024  # What a stream sends before it lets those that wait have a turn.


class Exchange(Flow):
    def __init__(self, link: Link, stream_id: int) -> None:
        super().__init__(link.clock, link.allowance)
        self.link = link
        self.id = stream_id
        self.body: Pipe | None = None  # What the peer sends, once its head has announced a body.
        self.error: BrokenStream | None = None
        self.received_all = False
        self.sent_all = False
        self.spoke_last = False  # Whether it was closed by the end of what the proxy sent.
        self.closed = False
        self.send_window = link.initial_window
        self.window = link.first_window
        self._promised = 0
        self.unread = 0  # What has come since the window was last opened.
        self._pieces = 0
        self._expected = -1  # What is still to come of a declared length.
        self._writable: Waiter | None = None

    def stall_timeout(self) -> float:
        """How long the peer may take nothing."""
        return self.idle_timeout()

    def on_change(self) -> None:
        """The peer's message has ended, or the stream has failed."""

    # Receiving. Each of these raises Malformed for a message that ends this stream alone.

    def receive_head(self, fields: Fields, ends: bool, limit: int) -> None:
        """Any head after the one that opened the body holds trailers."""
        if self.received_all or not ends:
            raise Malformed("A second head came that is not trailers")
        self._receive_end(to_trailers(fields, limit))

    def expect_body(self, length: int, ends: bool) -> None:
        self._expected = length
        if ends:
            self._receive_end(NO_HEADERS)
        else:
            self.body = Pipe(self, length if length >= 0 else None)

    def receive_data(self, content: bytes, size: int, ends: bool) -> None:
        """`size` includes the padding."""
        body = self.body
        if body is None or self.received_all:
            raise Malformed("Data came outside of a body")
        if self.unread + size > self.window:
            raise Malformed("More data came than the window allows")
        self.unread += len(content)
        if size > len(content) and not ends:  # Or a body that is read only once whole might not fit.
            self.link.send_update(self.id, size - len(content))
        if self._expected >= 0:
            self._expected -= len(content)
            if self._expected < 0:
                raise Malformed("The body is longer than its Content-Length")
        if content:
            self._pieces += 1
            if self._pieces % _MOST_PIECES == 0:
                content = body.take() + content
            body.put(content)
        if ends:
            self._receive_end(NO_HEADERS)
        elif body.is_empty:  # It was passed straight on.
            self.regulate()

    def _receive_end(self, trailers: Headers) -> None:
        if self._expected > 0:
            raise Malformed("The body is shorter than its Content-Length")
        self.received_all = True
        self._promise(0)
        if self.body is not None:
            if trailers.raw:
                self.body.length = None  # Only a chunked body has room for them in HTTP/1.1.
            self.body.finish(trailers)
        if self.sent_all:
            self._close()
        self.on_change()

    def receive_reset(self, code: int) -> None:
        self.fail(BrokenStream(RESET, f"The stream was reset with HTTP/2 error code {code}", code))

    def regulate(self) -> None:
        self._pieces = 0
        self.link.set_full(False)
        if self.unread * 2 >= self.window:
            self.open_window(min(2 * self.window, _LARGEST_WINDOW))

    def open_window(self, wanted: int) -> None:
        """A window cannot be taken back, so it shrinks by not being given again."""
        if self.closed or self.received_all:
            return
        self._promise(0)
        left = self.window - self.unread
        self.window, self.unread = max(self.allowance.window(wanted), left), 0
        self._promise(max(self.window - self.link.first_window, 0))
        if self.window > left:
            self.link.send_update(self.id, self.window - left)

    def _promise(self, size: int) -> None:
        self.allowance.promised += size - self._promised
        self._promised = size

    # Sending. Each of these raises SendFailed if the stream has closed, or the peer takes nothing.

    def send_head(self, own: Fields, headers: Headers, ends: bool) -> None:
        self._require_open()
        self.link.send_block(self.id, block_of(own, headers), ends)
        if ends:
            self._note_sent_all()

    def send_at_once(self, content: bytes, ends: bool) -> bool:
        """False, having sent nothing, if it would have to wait."""
        if len(content) > self._room() or self.closed:
            return False
        self._send_data(content, ends)
        return True

    async def send(self, content: bytes, ends: bool) -> None:
        self.allowance.pin(content)
        try:
            sent = 0
            while sent < len(content):
                await self.wait_for_room(True)
                end = min(sent + self._room(), len(content))
                self._send_data(content[sent:end], ends and end == len(content))
                sent = end
        finally:
            self.allowance.unpin(content)

    async def _pass_on(self, stream: Stream) -> bool:
        """False at the end. The piece is freed as this returns, and not after the wait for the next."""
        piece = await stream.read()
        if piece and not self.send_at_once(piece, False):
            await self.send(piece, False)
        return bool(piece)

    async def send_stream(self, stream: Stream) -> None:
        """Raises BrokenStream if `stream` fails."""
        while await self._pass_on(stream):
            pass
        if stream.trailers.raw:
            self.send_head([], stream.trailers, True)
        else:
            self._require_open()
            self._send_data(b"", True)

    async def wait_for_room(self, for_data: bool) -> None:
        """A stream keeps its place in the line until it has room, and so none starves.

        While it waits only for its turn, it has not stalled unless the whole connection has.
        """
        link, waiter, began = self.link, self._writable, self.clock()
        try:
            while not self.closed and (self._room() == 0 if for_data else link.write_paused):
                if waiter is None:
                    waiter = self._writable = Waiter(self.clock)
                link.blocked[waiter] = None
                since = began if for_data and self.send_window <= 0 else max(began, link.sent_at)
                deadline = since + self.stall_timeout()
                if self.clock() + 1e-6 >= deadline:
                    raise SendFailed(TIMEOUT)
                await waiter.wait(deadline)
        finally:
            if waiter is not None:
                link.blocked.pop(waiter, None)
        self._require_open()

    def widen(self, by: int) -> None:
        self.send_window += by
        if self._writable is not None:
            self._writable.wake()

    def _room(self) -> int:
        link = self.link
        if link.write_paused:
            return 0
        return max(min(min(self.send_window, link.send_window), min(self.allowance.share(), _TURN)), 0)

    def _send_data(self, content: bytes, ends: bool) -> None:
        link = self.link
        self.send_window -= len(content)
        self.moved_at = self.clock()
        if content:
            link.sent_at = self.moved_at
        at = 0
        while len(content) - at > link.frame_size:
            link.send_data(self.id, content[at : at + link.frame_size], False)
            at += link.frame_size
        link.send_data(self.id, content[at:], ends)
        if ends:
            self._note_sent_all()

    def _require_open(self) -> None:
        if self.closed:
            raise SendFailed(RESET)

    def _note_sent_all(self) -> None:
        self.sent_all = True
        if self.received_all:
            self.spoke_last = True
            self._close()

    # Ending early.

    def reject(self, malformed: Malformed) -> None:
        code = frames.STREAM_CLOSED if self.received_all else frames.PROTOCOL_ERROR
        self.reset(code, BrokenStream(PROTOCOL, malformed.detail))

    def reset(self, code: int, error: BrokenStream) -> None:
        if not self.closed:
            self.link.send_reset(self.id, code)
            self.fail(error)

    def fail(self, error: BrokenStream) -> None:
        """A message that has arrived whole stays whole."""
        if not self.closed:
            self.error = error
            if self.body is not None:
                self.body.fail(error)
            self._close()
            self.on_change()

    def _close(self) -> None:
        self.closed = True
        self._promise(0)
        self.link.set_full(False)
        if self._writable is not None:
            self._writable.wake()
            self._writable.close()
        self.link.forget(self.id)
