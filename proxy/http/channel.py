"""What every protocol on a socket has in common, be it HTTP/1, HTTP/2 or TLS.

Each callback of the event loop comes in here, so that an exception in any of them is logged once and ends
the connection as the proxy's own fault. Left to the loop, it would pass for a peer that hung up.
"""

import asyncio
from typing import cast

from proxy.http.pipe import Flow
from proxy.http.socket_options import RESET_ON_CLOSE, try_options
from proxy.messages import BrokenStream
from proxy.messages.bodies import internal_error
from proxy.timing import Clock


class Channel(Flow):
    """An `asyncio.Protocol` by its methods alone, since a compiled class cannot inherit from one."""

    transport: asyncio.Transport

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.write_paused = False
        self.fault: BrokenStream | None = None  # The proxy's own, if that ended the connection.

    def on_open(self) -> None:
        # Bodies are buffered in pipes. So writing pauses whenever the kernel has not taken it all.
        self.transport.set_write_buffer_limits(1, 0)

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def on_writable(self) -> None:
        raise NotImplementedError

    def on_eof(self) -> None:
        """The transport then closes itself."""
        self.flush()

    def on_closed(self, error: Exception | None) -> None:
        """Releases all that the connection holds. If it fails halfway, it is called once more."""
        raise NotImplementedError

    def flush(self) -> None:
        """Writes what was waiting for the end of the loop's turn."""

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
        self.connection_made(transport)
        self.data_received(received)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        try:
            self.on_open()
        except Exception as error:
            self.crash(error)

    def data_received(self, data: bytes) -> None:
        try:
            if self.fault is None:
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
        try:
            self.on_writable()
        except Exception as error:
            self.crash(error)

    def connection_lost(self, error: Exception | None) -> None:
        if isinstance(error, BrokenStream):  # From the TLS layer below.
            self.fault = error
        try:
            self.on_closed(self.fault or error)
        except Exception as unexpected:
            self.fault = internal_error(unexpected)
            self.on_closed(self.fault)


def as_protocol(channel: Channel) -> asyncio.Protocol:
    return cast(asyncio.Protocol, channel)
