"""A plain HTTP client that costs little: pooled connections, no retries, a call whenever asked."""

import asyncio
import errno
import time
from collections.abc import Callable
from typing import cast

import httptools

from bench.lab import HOST
from proxy.simulator.model import WRONG_BODY, is_failure

# Called once: with whether a good answer came whole, and when it began or the call failed.
Done = Callable[[bool, float], None]


class Caller:
    def __init__(self, port: int) -> None:
        self.idle: dict[_Connection, None] = {}
        self.busy: set[_Connection] = set()
        self.starved = False  # Whether this side ran out of sockets, which is no fault of the proxy.
        self._port = port
        self._connecting: set[asyncio.Task[None]] = set()

    def call(self, request: bytes, patience: float, done: Done) -> None:
        """Hangs up if no answer has begun within `patience`."""
        if self.idle:
            self.idle.popitem()[0].send(request, patience, done)
        else:
            task = asyncio.create_task(self._connect_and_call(request, patience, done))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def close(self) -> None:
        """Calls that are still running end with no answer."""
        for task in self._connecting:
            task.cancel()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        for connection in [*self.idle, *self.busy]:
            connection.hang_up()
            await asyncio.sleep(0)  # Thousands at once would hold up the other cells.

    async def _connect_and_call(self, request: bytes, patience: float, done: Done) -> None:
        loop = asyncio.get_running_loop()
        try:
            _, connection = await loop.create_connection(lambda: _Connection(self), HOST, self._port)
        except (OSError, asyncio.CancelledError) as error:
            self.starved |= getattr(error, "errno", None) in (errno.EMFILE, errno.EADDRNOTAVAIL)
            done(False, time.monotonic())
        else:
            connection.send(request, patience, done)


class _Connection(asyncio.Protocol):
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._parser = httptools.HttpResponseParser(self)
        self._running: tuple[Done, asyncio.TimerHandle] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, request: bytes, patience: float, done: Done) -> None:
        self._running = done, asyncio.get_running_loop().call_later(patience, self.hang_up)
        self._began: float | None = None
        self._body = b""
        self._caller.busy.add(self)
        if self._transport.is_closing():
            self.hang_up()
        else:
            self._transport.write(request)

    def hang_up(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_headers_complete(self) -> None:
        self._began = time.monotonic()
        if self._running:
            self._running[1].cancel()

    def on_body(self, piece: bytes) -> None:
        self._body += piece

    def on_message_complete(self) -> None:
        self._finish(not is_failure(str(self._parser.get_status_code())) and self._body != WRONG_BODY)
        if self._parser.should_keep_alive():
            self._caller.idle[self] = None
        else:
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._caller.idle.pop(self, None)
        self._finish(False)

    def _finish(self, succeeded: bool) -> None:
        if self._running:
            (done, timer), self._running = self._running, None
            timer.cancel()
            self._caller.busy.discard(self)
            done(succeeded, self._began or time.monotonic())
