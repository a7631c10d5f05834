"""One trial's proxy, its origin, and plain connections to it."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from bench.certificates import Certificate
from bench.lab import HOST, Lab, Spoiled
from bench.peers import Peer
from bench.soak.callers import Streams, read_answer
from bench.soak.ledger import Answer
from bench.watched import Watched, eventually

KIB, MIB = 2**10, 2**20

# On all that the process may allocate, thread stacks included. Past it, Python raises MemoryError.
MEMORY_CAP = f"--data={512 * MIB}"


def require(holds: object, what: str) -> None:
    if not holds:
        raise Spoiled(what)


def request(method: str = "GET", path: str = "/", size: int = 0) -> bytes:
    return f"{method} {path} HTTP/1.1\r\nHost: limits\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(
        size
    )


async def pour(writer: asyncio.StreamWriter, beginning: bytes, filler: bytes) -> None:
    """Writes for as long as the peer reads, up to four times the cap on memory."""
    piece = filler * (64 * KIB // len(filler))
    with suppress(ConnectionError):
        writer.write(beginning)
        for _ in range(2048 * MIB // len(piece)):
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(0)


class Origin:
    """Does as the path says: /hang, /slow, /fail, /endless-head, /endless-body, or /SIZE of the answer."""

    def __init__(self) -> None:
        self.hanging = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await self._answer(head, reader, writer)
        writer.close()
        with suppress(ConnectionError, asyncio.CancelledError):
            await writer.wait_closed()  # Or asyncio logs a reset as never retrieved.

    async def _answer(self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        act = head.split()[1].partition(b"?")[0][1:]
        await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0))
        if act == b"hang":
            self.hanging += 1
            await reader.read()
        elif act == b"endless-head":
            await pour(writer, b"HTTP/1.1 200 OK\r\n", b"A: b\r\n")
        elif act == b"endless-body":
            await pour(writer, b"HTTP/1.1 200 OK\r\n\r\n", b"x")
        else:
            if act == b"slow":
                await asyncio.sleep(0.05)
            status, size = 500 if act == b"fail" else 200, int(act) if act.isdigit() else 0
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, size, bytes(size)))


class Rig:
    def __init__(self, proxy: Watched, origin: Origin, port: int, context: ssl.SSLContext | None) -> None:
        self.proxy = proxy
        self.origin = origin
        self._port = port
        self._context = context
        self._writers: list[asyncio.StreamWriter] = []

    async def connect(self) -> Streams:
        reader, writer = await asyncio.open_connection(HOST, self._port, ssl=self._context)
        self._writers.append(writer)
        return reader, writer

    async def ask(self, message: bytes, streams: Streams | None = None) -> Answer:
        reader, writer = streams or await self.connect()
        writer.write(message)
        return await read_answer(reader)

    def disconnect(self) -> None:
        while self._writers:
            self._writers.pop().transport.abort()

    async def recover(self) -> None:
        """Closes all connections. The proxy must then hold nothing of them, and serve a new caller."""
        self.disconnect()

        async def problems() -> list[str]:
            with suppress(OSError, aiohttp.ClientError):
                metrics = await self.proxy.metrics()
                return [name for name in ("connections", "buffered_bytes") if metrics.total(name)]
            return ["the admin port"]

        require(not (left := await eventually(problems)), f"these did not recover: {left}")
        require((await self.ask(request())).status == 200, "a new caller was not served afterwards")
        require(not self.proxy.tracebacks(), f"the log has a traceback:\n{self.proxy.process.last_words()}")
        self.disconnect()


@dataclass(frozen=True)
class Bench:
    """What trials share. `scale` shrinks their counts, and the limits that those must reach."""

    lab: Lab
    peer: Peer
    scale: float

    def scaled(self, count: int) -> int:
        return round(count * self.scale)

    @asynccontextmanager
    async def rig(
        self,
        *limits: str,
        route: dict[str, Any] | None = None,
        others: Sequence[dict[str, Any]] = (),
        tls: bool = False,
        **top: object,
    ) -> AsyncIterator[Rig]:
        origin, port = Origin(), self.lab.port()
        listen: dict[str, object] = {"address": f"{HOST}:{port}"}
        context = None
        if tls:
            certificate = Certificate.issue(self.lab)
            listen["tls"] = {"cert": certificate.key_and_chain}
            context = ssl.create_default_context(cafile=certificate.authority)
        server = await asyncio.start_server(origin.serve, HOST, 0, backlog=4096)
        upstream = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
        routes = [{"name": "main", "upstream": upstream, "timeout": "60s", **(route or {})}, *others]
        proxy = Watched(self.lab, self.peer, {"listen": listen, "routes": routes, **top}, *limits)
        await proxy.ready()
        rig = Rig(proxy, origin, port, context)
        yield rig
        await rig.recover()
        server.close()
