"""An endpoint of a scenario, on a real socket."""

import asyncio
import socket
import struct
from collections import Counter
from collections.abc import Callable, Mapping
from typing import cast

import httptools

from bench.lab import HOST
from proxy.messages.reasons import BAD_BODY
from proxy.simulator.model import GOOD_BODY, WRONG_BODY, EndpointModel, Reply
from proxy.simulator.traffic import Callers
from proxy.timing import NEVER

# The name of the callers, and the number of the call.
CALL_HEADER = b"x-call"

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Origin:
    """`now` is the scenario's time, and `writes` counts how often each POST arrives."""

    def __init__(
        self,
        port: int,
        model: EndpointModel,
        kinds: Mapping[bytes, Callers],
        now: Callable[[], float],
        writes: Counter[bytes],
    ) -> None:
        self.port = port
        self.model = model
        self.kinds = kinds
        self.now = now
        self.writes = writes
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
            _reset(transport)


def _reset(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        transport.abort()


class _Connection(asyncio.Protocol):
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._parser = httptools.HttpRequestParser(self)
        self._later = asyncio.get_running_loop().call_later
        self._call = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._origin.connections.add(self._transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._origin.connections.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == CALL_HEADER:
            self._call = value

    def on_message_complete(self) -> None:
        origin, call, self._call = self._origin, self._call, b""
        if call:
            self._callers = origin.kinds[call.rpartition(b" ")[0]]
            if self._parser.get_method() == b"POST":
                origin.writes[call] += 1
            reply = origin.model.reply(origin.now(), self._callers)
        else:
            reply = origin.model.health(origin.now())
        if reply.after < NEVER:
            self._later(reply.after, self._answer, reply)

    def _answer(self, reply: Reply) -> None:
        if self._transport.is_closing():
            return
        if reply.lasts:
            kind = b"text/event-stream" if self._callers.stream else b"application/json"
            self._transport.write(
                b"HTTP/1.1 200 Status\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n" % kind
            )
            self._stream(reply.lasts, reply.cut)
        elif reply.reason == BAD_BODY:
            self._send(200, WRONG_BODY)
        elif reply.reason.isdigit():
            self._send(int(reply.reason), GOOD_BODY)

    def _send(self, status: int, body: bytes) -> None:
        self._transport.write(
            b"HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
        )

    def _stream(self, left: float, cut: bool) -> None:
        if self._transport.is_closing():
            return
        if left > 0:
            self._transport.write(b"3\r\n:\n\n\r\n")
            gap = min(left, self._callers.every)
            self._later(gap, self._stream, left - gap, cut)
        elif cut:
            _reset(self._transport)
        else:
            self._transport.write(b"0\r\n\r\n")
