"""The receiving half of an HTTP/2 connection: reads frames, and hands them to their streams.

Each stream's window bounds what it can be sent, so reading pauses only as a last resort: windows that were
given while there was memory may be filled when there is none.
"""

from typing import Final

from proxy.http.channel import TURN
from proxy.http.heads import Malformed
from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields
from proxy.http.v2.frames import Violation
from proxy.http.v2.hpack_decoder import Decoder
from proxy.http.v2.sending import Link
from proxy.http.v2.stream import Exchange
from proxy.messages import Allowance, BrokenStream
from proxy.messages.allowance import SMALLEST_READ
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import PROTOCOL, RESET
from proxy.timing import NEVER, Clock

_CONNECTION_WINDOW: Final = 1 << 30

_RECHECK_MEMORY: Final = 0.5

LONGEST_LINGER: Final = 30.0  # After `close_half`.


class Session(Link):
    def __init__(self, clock: Clock, header_limit: int, allowance: Allowance, first_window: int) -> None:
        super().__init__(clock, allowance, first_window)
        self.header_limit = header_limit
        self.streams: dict[int, Exchange] = {}
        self.last_id = 0  # Of the latest stream that was opened.
        self.greeted = False  # Whether the peer's first settings have come.
        self.ended = False  # Whether nothing more is read.
        self.peer_stream_limit = frames.LARGEST
        self.heard_at = clock()
        self.block_began = NEVER  # While a header block is arriving in several frames.
        # A head that is merely too large is still decoded, so that it alone can be refused.
        self._block_limit = 2 * header_limit
        self._decoder = Decoder(self._block_limit)
        self._block = bytearray()
        self._block_id = 0
        self._block_ends = False
        self._partial = b""
        self._awaits_memory = False
        self._received = 0  # Since the connection's window was last opened.

    def lacks_memory(self) -> bool:
        """Whether a connection whose streams are stalled is to be read no further."""
        raise NotImplementedError

    def on_greeting(self) -> None:
        """The peer's first settings have come."""

    def on_new_stream(self, stream_id: int, fields: Fields, ends: bool) -> None:
        raise Violation(frames.PROTOCOL_ERROR, "A head came for a stream that was never opened")

    def on_reset(self, stream_id: int, code: int) -> None:
        """The peer has reset a stream that was open."""

    def on_late_frame(self, kind: int, stream_id: int) -> None:
        """DATA or HEADERS came for a stream that is closed."""

    def on_goaway(self, last_id: int, code: int) -> None:
        """The peer will process no stream after that one."""

    def on_pong(self) -> None:
        """The peer has read all that was sent before a PING."""

    def on_violation(self, violation: Violation) -> None:
        """Says GOAWAY and closes."""
        raise NotImplementedError

    def greet(self, settings: dict[int, int]) -> None:
        common = {
            frames.INITIAL_WINDOW_SIZE: self.first_window,
            frames.MAX_HEADER_LIST_SIZE: self._block_limit,
        }
        self.send_frame(frames.SETTINGS, 0, 0, frames.settings(common | settings))
        self.send_update(0, _CONNECTION_WINDOW)

    def give_up(self, violation: Violation) -> None:
        self.on_violation(violation)
        self._end(BrokenStream(PROTOCOL, violation.detail))

    def close_half(self) -> None:
        """A socket that has closed resets the connection at the next input, and may destroy what it sent."""
        self.flush()
        self.ended = self.said_all = True
        if not self.transport.is_closing():
            self.transport.write_eof()

    def _end(self, error: BrokenStream) -> None:
        self.ended = True
        for stream in list(self.streams.values()):
            stream.fail(error)

    def receive(self, data: bytes) -> None:
        self.heard_at = self.clock()
        if self._partial:
            data = self._partial + data
        at = count = 0
        used = self.allowance.used
        try:
            while len(data) - at >= frames.HEAD_SIZE and not self.ended:
                count += 1
                if count % 4 == 0 and self.clock() - self.heard_at >= TURN:
                    self.defer(data[at:])
                    at = len(data)
                    break
                size = data[at] << 16 | data[at + 1] << 8 | data[at + 2]
                kind = data[at + 3]
                if not self.greeted and kind != frames.SETTINGS and kind != frames.GOAWAY:
                    raise Violation(frames.PROTOCOL_ERROR, "The connection does not begin as HTTP/2 does")
                frames.require_size(size <= frames.FRAME_SIZE)
                end = at + frames.HEAD_SIZE + size
                if end > len(data):
                    if kind == frames.DATA and len(data) - at >= SMALLEST_READ // 2:
                        data, at = self._receive_beginning(data[at:], size), 0
                    break
                payload = data[at + frames.HEAD_SIZE : end]
                self._receive(kind, data[at + 4], frames.read_word(data, at + 5), payload)
                at = end
        except Violation as violation:
            self.give_up(violation)
        self._partial = b"" if self.ended else data[at:]
        self.hold(len(self._partial))
        if self.allowance.used > used and self.lacks_memory():
            self._wait_for_memory()

    def _receive_beginning(self, frame: bytes, size: int) -> bytes:
        """Passes on what has come of a DATA frame, and returns the beginning of a frame for the rest."""
        flags, stream_id = frame[4], frames.read_word(frame, 5)
        if flags & frames.PADDED:
            return frame
        self._receive(frames.DATA, 0, stream_id, frame[frames.HEAD_SIZE :])
        return frames.head(frames.HEAD_SIZE + size - len(frame), frames.DATA, flags, stream_id)

    def _wait_for_memory(self) -> None:
        """Or for any stream to move or end."""
        held = sum([stream.body.size for stream in self.streams.values() if stream.body is not None])
        if held * 4 >= self.allowance.share():
            self.set_full(True)
            if not self._awaits_memory:
                self._awaits_memory = True
                self.loop.call_later(_RECHECK_MEMORY, self._recheck_memory)

    def _recheck_memory(self) -> None:
        self._awaits_memory = self.is_full and not self.is_gone and self.lacks_memory()
        if self._awaits_memory:
            self.loop.call_later(_RECHECK_MEMORY, self._recheck_memory)
        else:
            self.set_full(False)

    def on_closed(self, error: Exception | None) -> None:
        self._end(self.fault or BrokenStream(RESET, "The connection closed before the message was complete"))

    # Frames.

    def _receive(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if (kind == frames.CONTINUATION) != (self._block_id != 0):
            raise Violation(frames.PROTOCOL_ERROR, "A header block is interrupted, or was never begun")
        if kind == frames.DATA:
            self._receive_data(flags, stream_id, payload)
        elif kind == frames.HEADERS:
            self._receive_headers(flags, stream_id, payload)
        elif kind == frames.WINDOW_UPDATE:
            self.spend_on_update()
            frames.require_size(len(payload) == 4)
            self._receive_window(stream_id, frames.read_word(payload, 0))
        else:
            self.credit.spend()
            if kind == frames.CONTINUATION:
                self._receive_continuation(flags, stream_id, payload)
            elif kind == frames.RST_STREAM:
                frames.require_size(len(payload) == 4)
                if (stream := self._find(stream_id)) is not None:
                    stream.receive_reset(frames.read_word(payload, 0))
                    self.on_reset(stream_id, frames.read_word(payload, 0))
            elif kind == frames.PRIORITY_FRAME:
                frames.check_priority(stream_id, payload)
            elif frames.SETTINGS <= kind <= frames.GOAWAY:
                self._receive_for_connection(kind, flags, stream_id, payload)

    def _find(self, stream_id: int) -> Exchange | None:
        """None for a stream that has closed, whose frames may still be on their way."""
        stream = self.streams.get(stream_id)
        if stream is None and (stream_id > self.last_id or not stream_id & 1):
            raise Violation(frames.PROTOCOL_ERROR, "A frame came for a stream that was never opened")
        return stream

    def _receive_data(self, flags: int, stream_id: int, payload: bytes) -> None:
        self._received += len(payload)
        if self._received * 2 >= _CONNECTION_WINDOW:
            self.send_update(0, self._received)
            self._received = 0
        stream = self._find(stream_id)
        content, ends = frames.unpadded(payload, flags), flags & frames.END_STREAM != 0
        if stream is not None and (content or ends):
            self.credit.earn()
        elif not content:
            self.credit.spend()
        if stream is None:
            self.on_late_frame(frames.DATA, stream_id)
            return
        try:
            stream.receive_data(content, len(payload), ends)
        except Exception as error:
            self._reject(stream, error)

    def _receive_headers(self, flags: int, stream_id: int, payload: bytes) -> None:
        if not stream_id & 1:
            raise Violation(frames.PROTOCOL_ERROR, "A head came on a stream that no client can open")
        block = frames.unpadded(payload, flags)
        if flags & frames.PRIORITY:
            frames.check_priority(stream_id, block[:5])
            block = block[5:]
        ends = flags & frames.END_STREAM != 0
        if flags & frames.END_HEADERS:
            self._receive_block(stream_id, block, ends)
        else:
            self._block = bytearray(block)
            self._block_id, self._block_ends, self.block_began = stream_id, ends, self.clock()

    def _receive_continuation(self, flags: int, stream_id: int, payload: bytes) -> None:
        if stream_id != self._block_id:
            raise Violation(frames.PROTOCOL_ERROR, "A header block goes on in another stream")
        self._block += payload
        if len(self._block) > self._block_limit:
            raise Violation(frames.ENHANCE_YOUR_CALM, "A head is far too large")
        if flags & frames.END_HEADERS:
            block, self._block = bytes(self._block), bytearray()
            self._block_id, self.block_began = 0, NEVER
            self._receive_block(stream_id, block, self._block_ends)

    def _receive_block(self, stream_id: int, block: bytes, ends: bool) -> None:
        fields = self._decoder.decode(block)
        stream = self.streams.get(stream_id)
        if stream is not None:
            try:
                stream.receive_head(fields, ends, self.header_limit)
            except Exception as error:
                self._reject(stream, error)
        elif stream_id > self.last_id:
            self.on_new_stream(stream_id, fields, ends)
        else:
            self.credit.spend()
            self.on_late_frame(frames.HEADERS, stream_id)

    def _reject(self, stream: Exchange, error: Exception) -> None:
        """The other streams go on."""
        if isinstance(error, Malformed):
            stream.reject(error)
            self.credit.spend()
        elif stream.closed:  # It failed as it closed, so the connection's own records are in doubt.
            raise error
        else:
            stream.reset(frames.INTERNAL_ERROR, internal_error(error))

    def _receive_window(self, stream_id: int, more: int) -> None:
        if more == 0:
            raise Violation(frames.PROTOCOL_ERROR, "A window was widened by nothing")
        if stream_id == 0:
            self.send_window += more
            _check_window(self.send_window)
            self.unblock()
        elif (stream := self._find(stream_id)) is not None:
            stream.widen(more)
            if stream.send_window > frames.LARGEST:
                stream.reset(frames.FLOW_CONTROL_ERROR, BrokenStream(PROTOCOL, "A window is too large"))

    def _receive_for_connection(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        if stream_id != 0 or kind == frames.PUSH_PROMISE:
            raise Violation(frames.PROTOCOL_ERROR, "A stream was sent a push, or a frame of the connection")
        if kind == frames.GOAWAY:
            frames.require_size(len(payload) >= 8)
            self.on_goaway(frames.read_word(payload, 0), frames.read_word(payload, 4))
        elif kind == frames.PING:
            frames.require_size(len(payload) == 8)
            if flags & frames.ACK:
                self.on_pong()
            else:
                self.send_frame(frames.PING, frames.ACK, 0, payload)
        elif flags & frames.ACK:
            frames.require_size(not payload)
        else:
            self._receive_settings(payload)

    def _receive_settings(self, payload: bytes) -> None:
        window = self.initial_window
        for key, value in frames.read_settings(payload):
            if key == frames.INITIAL_WINDOW_SIZE:
                window = value
                _check_window(window)
            elif key == frames.MAX_CONCURRENT_STREAMS:
                self.peer_stream_limit = value
            elif key == frames.MAX_HEADER_LIST_SIZE:
                self.head_limit = value
            elif key == frames.MAX_FRAME_SIZE and frames.FRAME_SIZE <= value < 1 << 24:
                self.frame_size = value
            elif key == frames.MAX_FRAME_SIZE or (key == frames.ENABLE_PUSH and value > 1):
                raise Violation(frames.PROTOCOL_ERROR, "A setting is out of range")
        for stream in self.streams.values():
            stream.widen(window - self.initial_window)
            _check_window(stream.send_window)
        self.initial_window = window
        self.send_frame(frames.SETTINGS, frames.ACK, 0, b"")
        if not self.greeted:
            self.greeted = True
            self.on_greeting()


def _check_window(window: int) -> None:
    if window > frames.LARGEST:
        raise Violation(frames.FLOW_CONTROL_ERROR, "A window is too large")
