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
UNCOUNTED: Final = 2048  # Input of less, such as a small call's, is part of what any connection costs.

_thread: Final = threading.local()


def _read_space() -> mmap.mmap:
    """All the reads of a thread land here. Unlike a bytearray's, its slices are `bytes`."""
    if not hasattr(_thread, "space"):
        _thread.space = mmap.mmap(-1, LARGEST_READ, mmap.MAP_PRIVATE)
    return cast(mmap.mmap, _thread.space)


class Channel(Flow):
    """An `asyncio.Protocol` by its methods alone, since a compiled class cannot inherit from one."""

    transport: asyncio.Transport

    def __init__(self, clock: Clock, allowance: Allowance) -> None:
        super().__init__(clock, allowance)
        self.write_paused = False
        self.outlives_eof = False  # Whether it may still write once the peer has ended its half.
        self.is_full = False  # Whether reading waits for room.
        self.is_gone = False  # Whether the transport is lost, or belongs to another protocol.
        self.fault: BrokenStream | None = None  # The proxy's own, if that ended the connection.
        self._reads_less = False
        self.held = 0  # Of what was read, outside of pipes.
        self._unwritten = 0
        self._written_of_first = 0  # The transport keeps a piece whole until all of it has left.
        self._busy = 0.0
        self._backlog: bytes | None = None  # While it waits for its next turn.
        self._loss: Exception | None = None

    def on_open(self) -> None:
        # Bodies are buffered in pipes. So writing pauses whenever the kernel has not taken it all.
        self.transport.set_write_buffer_limits(1, 0)
        if not isinstance(cast(object, self.transport), Channel):
            self.join_readers()

    def read_size(self) -> int:
        return self.allowance.share()

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def on_writable(self) -> None:
        raise NotImplementedError

    def on_eof(self) -> None:
        """The transport then closes itself, unless `outlives_eof`."""
        self.flush()

    def read_last_words(self, error: Exception | None) -> None:
        """The last moment at which the socket's descriptor is this connection's."""

    def on_closed(self, error: Exception | None) -> None:
        """Releases all that the connection holds. It may be called again, as when it fails halfway."""
        raise NotImplementedError

    def flush(self) -> None:
        """Writes what was waiting for the end of the loop's turn."""

    # Memory and turns.

    def join_readers(self) -> None:
        """For the channel that reads from the socket itself."""
        self.allowance.full_readers.add(self)
        self._size_reads()

    def _size_reads(self) -> None:
        """When memory runs short all are told at once, since any could be sent a full read next."""
        share, readers = self.allowance.share(), self.allowance.full_readers
        if share <= LARGEST_READ // 2:
            while readers:
                reader: Channel = readers.pop()
                reader._reads_less = True
                reader._read_through(_SmallReads(reader))
        elif self._reads_less and share == LARGEST_READ and not self.is_gone:
            self._reads_less = False
            readers.add(self)
            self._read_through(self)

    def _read_through(self, protocol: object) -> None:
        if not self.transport.is_closing():
            self.transport.set_protocol(cast(asyncio.Protocol, protocol))

    def hold(self, size: int) -> None:
        """Says how much of its input it now holds, outside of pipes."""
        if size != self.held and not self.is_gone:
            self.allowance.spend(size - self.held)
            self.held = size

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
        return self._backlog is not None and len(self._backlog) > 0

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
        if data and self.is_gone and not self.has_backlog:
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
        self.allowance.full_readers.discard(self)
        self.allowance.give_back(self.held + self._unwritten)
        self.held = self._unwritten = 0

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

    def data_received(self, data: bytes) -> None:
        try:
            if self.has_backlog:
                self.defer(data)
            elif self.fault is not None:
                return
            elif self._reads_less or len(data) >= LARGEST_READ // 4:
                # After a read that fills its buffer the loop reads again, up to 32 times.
                began = self.clock()
                self.receive(data)
                self._busy += self.clock() - began
                if self._busy >= TURN:
                    self.defer(b"")
            else:
                self.receive(data)
            if self._reads_less or len(data) >= UNCOUNTED:
                self._size_reads()
        except Exception as error:
            self.crash(error)

    def eof_received(self) -> bool:
        try:
            self.on_eof()
        except Exception as error:
            self.crash(error)
        return self.outlives_eof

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
        if not self.has_backlog:
            self._finish()


class _SmallReads:
    """Stands in for a channel while memory is short, as an `asyncio.BufferedProtocol`.

    Only that kind can choose the size of a read, but it would cost every small call 3%.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._space = _read_space()

    def get_buffer(self, hint: object) -> memoryview:
        size = SMALLEST_READ
        try:
            size = self._channel.read_size()
        except Exception as error:  # To stop reading from in here would crash libuv.
            self._channel.fault = internal_error(error)
            asyncio.get_running_loop().call_soon(self._channel.reset)
        return memoryview(self._space)[:size]

    def buffer_updated(self, size: int) -> None:
        self._channel.data_received(self._space[:size])

    def data_received(self, data: bytes) -> None:
        self._channel.data_received(data)

    def eof_received(self) -> None:
        self._channel.eof_received()

    def pause_writing(self) -> None:
        self._channel.pause_writing()

    def resume_writing(self) -> None:
        self._channel.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._channel.connection_lost(error)


def as_protocol(channel: Channel) -> asyncio.Protocol:
    return cast(asyncio.Protocol, channel)
