"""The upstreams, which play the acts that the ledger holds for each call."""

import logging
import socket
import ssl
import struct
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from aiohttp import web

from bench.certificates import SERVER_NAME, Certificate
from bench.lab import HOST
from bench.soak.acts import play
from bench.soak.ledger import TAG, Errand, Ledger, content

_RUBBISH = (
    b"SSH-2.0-OpenSSH\r\n",
    b"\x00\xff" * 300,
    b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nNo colon\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nX: " + b"x" * 70_000,
)

# aiohttp would log each upload that the proxy breaks off.
_silence = logging.Logger("origin", logging.CRITICAL)


class Http1Exchange:
    def __init__(self, request: web.BaseRequest, errand: Errand, ledger: Ledger) -> None:
        self.content = content(errand.tag, errand.answer_size)
        self.response = web.StreamResponse(headers={"X-Tag": errand.tag})
        self._request = request
        self._errand = errand
        self._ledger = ledger

    async def read(self) -> None:
        self._ledger.apply(self._errand, await self._request.content.read())

    async def begin(self, status: int, length: int | None) -> None:
        self.response.set_status(status)
        self.response.content_length = length
        await self.response.prepare(self._request)

    async def write(self, piece: bytes) -> None:
        if self._request.method != "HEAD":
            await self.response.write(piece)

    async def end(self) -> None:
        await self.response.write_eof()

    async def echo_websocket(self) -> None:
        self.response = websocket = web.WebSocketResponse(compress=False)
        await websocket.prepare(self._request)
        async for message in websocket:
            await websocket.send_bytes(message.data)

    def reset(self) -> None:
        if transport := self._request.transport:
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            transport.abort()

    def send_rubbish(self) -> None:
        if transport := self._request.transport:
            transport.write(Random(self._errand.tag).choice(_RUBBISH))
            transport.close()


@dataclass
class Origin:
    """Several endpoints, which can be stopped and started again."""

    ledger: Ledger
    ports: tuple[int, ...]
    certificate: Certificate | None = None

    def settings(self) -> dict[str, Any]:
        """Its entry under `upstreams`."""
        if self.certificate is None:
            return {"endpoints": [f"http://{HOST}:{port}" for port in self.ports]}
        tls = {"ca": self.certificate.authority, "server_name": SERVER_NAME}
        return {"endpoints": [f"https://{HOST}:{port}" for port in self.ports], "tls": tls}

    def context(self, version: str) -> ssl.SSLContext | None:
        if self.certificate is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.certificate.key_and_chain)
        context.set_alpn_protocols([version])
        return context


class Http1Origin(Origin):
    async def start(self) -> None:
        context = self.context("http/1.1")
        server = web.Server(self._serve, handler_cancellation=True, logger=_silence, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        for port in self.ports:
            await web.TCPSite(self._runner, HOST, port, ssl_context=context, backlog=1024).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        errand = self.ledger.receive(request.headers.get(TAG, ""), request.method, request.raw_path)
        if errand is None:
            return web.Response(status=400)
        exchange = Http1Exchange(request, errand, self.ledger)
        with suppress(ConnectionError):
            await play(errand, exchange)
        return exchange.response
