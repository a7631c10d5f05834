"""What every protocol on a socket has in common, be it HTTP/1, HTTP/2 or TLS.

- It reads no more than its share of memory, and counts what it holds, written or read.
- After `TURN` seconds of work on its input, it lets the other connections have theirs.
- An exception in any callback of the event loop is logged once, and ends the connection as the proxy's own
  fault. Left to the loop, it would pass for a peer that hung up.
"""

import asyncio
import mmap
import threading
from typing import Final, cast

from proxy.http.pipe import Flow
from proxy.http.socket_options import RESET_ON_CLOSE, try_options
from proxy.messages import Allowance, BrokenStream
from proxy.messages.allowance import LARGEST_READ, SMALLEST_READ
from proxy.messages.bodies import internal_error
from proxy.timing import Clock

TURN: Final = 0.002

_thread: Final = threading.local()


def _read_space() -> mmap.mmap:
    """All the reads of a thread land here. Unlike a bytearray's, its slices are `bytes`."""
    if not hasattr(_thread, "space"):
        _thread.space = mmap.mmap(-1, LARGEST_READ, mmap.MAP_PRIVATE)
    return cast(mmap.mmap, _thread.space)


class Channel(Flow):
    """An `asyncio.BufferedProtocol` by its methods alone, since a compiled class cannot inherit from one."""

    transport: asyncio.Transport

    def __init__(self, clock: Clock, allowance: Allowance) -> None:
        super().__init__(clock, allowance)
        self.write_paused = False
        self.is_full = False  # Whether reading waits for room.
        self.is_gone = False  # Whether the transport is lost, or belongs to another protocol.
        self.fault: BrokenStream | None = None  # The proxy's own, if that ended the connection.
        self._space = _read_space()
        self._held = 0  # Of what was read.
        self._unwritten = 0
        self._written_of_first = 0  # The transport keeps a piece whole until all of it has left.
        self._busy = 0.0
        self._backlog: bytes | None = None  # While it waits for its next turn.
        self._loss: Exception | None = None

    def on_open(self) -> None:
        # Bodies are buffered in pipes. So writing pauses whenever the kernel has not taken it all.
        self.transport.set_write_buffer_limits(1, 0)

    def read_size(self) -> int:
        return self.allowance.share()

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def on_writable(self) -> None:
        raise NotImplementedError

    def on_eof(self) -> None:
        """The transport then closes itself."""
        self.flush()

    def read_last_words(self, error: Exception | None) -> None:
        """The last moment at which the socket's descriptor is this connection's."""

    def on_closed(self, error: Exception | None) -> None:
        """Releases all that the connection holds. It may be called again, as when it fails halfway."""
        raise NotImplementedError

    def flush(self) -> None:
        """Writes what was waiting for the end of the loop's turn."""

    # Memory and turns.

    def hold(self, size: int) -> None:
        """Says how much of its input it now holds, outside of pipes."""
        if size != self._held and not self.is_gone:
            self.allowance.spend(size - self._held)
            self._held = size

    def count_unwritten(self, size: int) -> None:
        """After a write of that size, if writing is paused."""
        if self.is_gone:
            return
        unwritten = self.transport.get_write_buffer_size()
        if not self._unwritten:
            self._written_of_first = max(size - unwritten, 0)
        unwritten += self._written_of_first
        self.allowance.spend(unwritten - self._unwritten)
        self._unwritten = unwritten

    def set_full(self, is_full: bool) -> None:
        if is_full != self.is_full:
            self.is_full = is_full
            self._steer()

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def defer(self, rest: bytes) -> None:
        """Reads no more in this turn of the loop, and receives `rest` in the next."""
        backlog = self._backlog
        self._backlog = rest if backlog is None else backlog + rest
        self.allowance.spend(len(rest))
        if backlog is None:
            asyncio.get_running_loop().call_soon(self._catch_up)
            self._steer()

    def _catch_up(self) -> None:
        data, self._backlog = self._backlog or b"", None
        self.allowance.give_back(len(data))
        self._busy = 0.0
        try:
            if data and self.fault is None:
                self.receive(data)
            self._steer()
        except Exception as error:
            self.crash(error)
        if data and self.is_gone and self._backlog is None:
            self._finish()

    def _steer(self) -> None:
        if self.is_gone or self.transport.is_closing():
            return
        if self.is_full or self._backlog is not None:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    # Ending.

    def abort(self) -> None:
        """Closes at once, dropping what has not been sent."""
        self.transport.abort()

    def reset(self) -> None:
        """Closes with a TCP reset, which no peer mistakes for the end of a body."""
        try_options(self.transport, [RESET_ON_CLOSE])
        self.abort()

    def crash(self, error: Exception) -> None:
        """For an exception that nothing expected."""
        self.fault = internal_error(error)
        self.reset()

    def take_over(self, transport: asyncio.Transport, received: bytes) -> None:
        """Becomes the protocol of a connection that was opened before its version was known."""
        transport.set_protocol(as_protocol(self))
        transport.resume_reading()
        self.connection_made(transport)
        self.data_received(received)

    def let_go(self) -> None:
        self.is_gone = True
        self.allowance.give_back(self._held + self._unwritten)
        self._held = self._unwritten = 0

    def _finish(self) -> None:
        try:
            self.on_closed(self.fault or self._loss)
        except Exception as error:
            self.fault = internal_error(error)
            self.on_closed(self.fault)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        try:
            self.on_open()
        except Exception as error:
            self.crash(error)

    def get_buffer(self, hint: object) -> object:
        try:
            size = self.read_size()
        except Exception as error:  # To stop reading from in here would crash libuv.
            self.fault = internal_error(error)
            asyncio.get_running_loop().call_soon(self.reset)
            size = SMALLEST_READ
        return self._space if size >= LARGEST_READ else memoryview(self._space)[:size]

    def buffer_updated(self, size: int) -> None:
        if size < SMALLEST_READ:
            self.data_received(self._space[:size])
            return
        # After a read that fills its buffer the loop reads again, up to 32 times.
        began = self.clock()
        self.data_received(self._space[:size])
        self._busy += self.clock() - began
        if self._busy >= TURN:
            self.defer(b"")

    def data_received(self, data: bytes) -> None:
        try:
            if self._backlog:
                self.defer(data)
            elif self.fault is None:
                self.receive(data)
        except Exception as error:
            self.crash(error)

    def eof_received(self) -> None:
        try:
            self.on_eof()
        except Exception as error:
            self.crash(error)

    def pause_writing(self) -> None:
        self.write_paused = True

    def resume_writing(self) -> None:
        self.write_paused = False
        self.allowance.give_back(self._unwritten)
        self._unwritten = 0
        try:
            self.on_writable()
        except Exception as error:
            self.crash(error)

    def connection_lost(self, error: Exception | None) -> None:
        """What came before the end is received before it."""
        if isinstance(error, BrokenStream):  # From the TLS layer below.
            self.fault = error
        self._loss = error
        try:
            self.read_last_words(error)
        except Exception as unexpected:
            self.fault = internal_error(unexpected)
        self.let_go()
        if not self._backlog:
            self._finish()


def as_protocol(channel: Channel) -> asyncio.Protocol:
    return cast(asyncio.Protocol, channel)
