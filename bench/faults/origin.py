"""An endpoint of a scenario, on a real socket."""

import asyncio
import socket
import struct
from collections import Counter
from collections.abc import Callable
from typing import cast

import httptools

from bench.lab import HOST
from proxy.simulator.model import EndpointModel
from proxy.simulator.traffic import Callers
from proxy.timing import NEVER

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Origin:
    """`now` is the scenario's time, and `received` counts the requests for each target."""

    def __init__(
        self,
        port: int,
        model: EndpointModel,
        callers: Callers,
        now: Callable[[], float],
        received: Counter[bytes],
    ) -> None:
        self.port = port
        self.model = model
        self.callers = callers
        self.now = now
        self.received = received
        self.connections: set[asyncio.Transport] = set()

    async def listen(self) -> None:
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(self), HOST, self.port, backlog=4096
        )

    async def play(self) -> None:
        """Goes down and comes back when the scenario says so."""
        for episode in self.model.episodes:
            if episode.down:
                await asyncio.sleep(episode.start - self.now())
                self._die()
                await asyncio.sleep(episode.end - self.now())
                await self.listen()

    async def close(self) -> None:
        self._server.close()
        for transport in list(self.connections):
            transport.abort()
            await asyncio.sleep(0)  # Thousands at once would hold up the other cells.

    def _die(self) -> None:
        self._server.close()
        for transport in list(self.connections):
            if not transport.is_closing():
                transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
                )
                transport.abort()


class _Connection(asyncio.Protocol):
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._origin.connections.add(self._transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._origin.connections.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_message_complete(self) -> None:
        origin, target, self._target = self._origin, self._target, b""
        if target == b"/health":
            status, after, *_ = origin.model.health(origin.now())
        else:
            origin.received[target] += 1
            status, after, *_ = origin.model.reply(origin.now(), origin.callers)
        if status.isdigit() and after < NEVER:
            asyncio.get_running_loop().call_later(after, self._answer, int(status))

    def _answer(self, status: int) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"HTTP/1.1 %d Status\r\nContent-Length: 2\r\n\r\n{}" % status)
