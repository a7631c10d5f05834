"""Upstreams that play the same acts in HTTP/2, with h2 as a second opinion on the frames."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

import h2.config
import h2.events
import h2.exceptions
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from bench.lab import HOST
from bench.soak.acts import play
from bench.soak.http2 import Connection
from bench.soak.ledger import TAG, Errand, content
from bench.soak.origins import Origin

# Each ends only its own stream, since other calls share the connection.
_RUBBISH = (
    [(":status", "2000")],
    [(":status", "200"), ("transfer-encoding", "chunked")],
    [(":status", "200"), ("content-length", "5")],
    [(":status", "200"), ("x", "a\r\nb: c")],
    [(":status", "200"), ("x", "x" * 70_000)],
)


class Http2Exchange:
    def __init__(self, connection: _Served, stream: int, errand: Errand) -> None:
        self.content = content(errand.tag, errand.answer_size)
        self.has_answered = False
        self._connection = connection
        self._stream = stream
        self._errand = errand
        self._events = connection.streams[stream] = asyncio.Queue()
        self._left = -1  # Of a declared length, whose last byte ends the answer as it does in HTTP/1.

    async def read(self) -> None:
        pieces = []
        while not isinstance(event := await self._events.get(), h2.events.StreamEnded):
            if isinstance(event, h2.events.DataReceived):
                pieces.append(event.data)
        self._connection.origin.ledger.apply(self._errand, b"".join(pieces))

    async def begin(self, status: int, length: int | None) -> None:
        fields = [(":status", str(status)), ("x-tag", self._errand.tag)]
        if length is not None:
            self._left = length
            fields.append(("content-length", str(length)))
        self._connection.h2.send_headers(self._stream, fields)
        self._connection.flush()

    async def write(self, piece: bytes) -> None:
        if self._errand.method != "HEAD":
            self._left -= len(piece)
            await self._connection.send(self._stream, piece, self._left == 0)
            self.has_answered = self._left == 0

    async def end(self) -> None:
        if not self.has_answered:
            self._connection.h2.end_stream(self._stream)

    def reset(self) -> None:
        self._connection.h2.reset_stream(self._stream, ErrorCodes.INTERNAL_ERROR)

    def refuse(self) -> None:
        self._connection.h2.reset_stream(self._stream, ErrorCodes.REFUSED_STREAM)

    def send_rubbish(self) -> None:
        self._connection.h2.send_headers(self._stream, Random(self._errand.tag).choice(_RUBBISH), True)


class _Served(Connection):
    config = h2.config.H2Configuration(
        client_side=False,
        header_encoding="latin-1",
        validate_outbound_headers=False,
        normalize_outbound_headers=False,
    )

    def __init__(self, origin: Http2Origin) -> None:
        self.origin = origin
        self._running: dict[int, tuple[Http2Exchange, asyncio.Task[None]]] = {}
        self._calls = 0

    def take(self, event: h2.events.Event) -> None:
        super().take(event)
        if isinstance(event, h2.events.RequestReceived):
            self._begin(event.stream_id, dict(event.headers))
        elif isinstance(event, h2.events.StreamReset) and event.stream_id in self._running:
            self._running[event.stream_id][1].cancel()

    def connection_lost(self, error: Exception | None) -> None:
        for exchange, task in self._running.values():
            if not exchange.has_answered:  # Or else it may have yet to read an upload that has come.
                task.cancel()

    def _begin(self, stream: int, fields: dict[str, str]) -> None:
        self._calls += 1
        if (most := self.origin.calls_per_connection) is not None and self._calls > most:
            self.flush()  # h2 would send nothing after a GOAWAY of its own.
            self.transport.write(GoAwayFrame(0, 2 * most - 1).serialize())
            return
        errand = self.origin.ledger.receive(fields.get(TAG.lower(), ""), fields[":method"], fields[":path"])
        if errand is not None:
            exchange = Http2Exchange(self, stream, errand)
            task = asyncio.ensure_future(play(errand, exchange))
            task.add_done_callback(lambda _: self._end(stream))
            self._running[stream] = exchange, task

    def _end(self, stream: int) -> None:
        del self.streams[stream]
        self.flush()
        with suppress(asyncio.CancelledError, h2.exceptions.ProtocolError):
            self._running.pop(stream)[1].result()


@dataclass
class Http2Origin(Origin):
    """Over TLS the version is negotiated. A call beyond `calls_per_connection` meets a GOAWAY."""

    calls_per_connection: int | None = None

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({} if self.certificate else {"protocol": "http2"})

    async def start(self) -> None:
        serve, context = asyncio.get_running_loop().create_server, self.context("h2")
        self._servers = [await serve(lambda: _Served(self), HOST, port, ssl=context) for port in self.ports]

    async def stop(self) -> None:
        for server in self._servers:
            server.close()
