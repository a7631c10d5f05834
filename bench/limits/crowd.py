"""Callers that send at a set rate, however the proxy answers, and are cheap enough to overload it."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from typing import cast

from bench.lab import HOST
from bench.wrk import HEADERS

_TICK = 0.002


class _Connection(asyncio.Protocol):
    def __init__(self, crowd: Crowd) -> None:
        self.transport: asyncio.Transport | None = None
        self._crowd = crowd
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.write(self._crowd.message)

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, found, body = self._received.partition(b"\r\n\r\n")
        head = head.lower()
        if found and len(body) >= int(head.partition(b"content-length: ")[2].partition(b"\r")[0] or 0):
            self._received = b""
            reason = head.partition(b"x-sidefuse-reason: ")[2].partition(b"\r")[0]
            self._crowd.end(self, (reason or head[9:12]).decode(), b"connection: close" not in head)

    def connection_lost(self, error: Exception | None) -> None:
        self._crowd.end(self, "reset", False)


class Crowd:
    """Like a client library's pool: a call takes an idle connection, or opens one if there are not too many.

    `outcomes` counts statuses, sidefuse's reasons, `reset`, `gave up`, and `not sent` when none is free.
    """

    def __init__(self, port: int, path: str, patience: float, most_connections: int) -> None:
        fields = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())
        self.message = f"GET {path} HTTP/1.1\r\nHost: limits\r\n{fields}\r\n".encode()
        self.outcomes: Counter[str] = Counter()
        self.good: list[float] = []  # How long each 200 took.
        self._port = port
        self._patience = patience
        self._most_connections = most_connections
        self._idle: dict[_Connection, None] = {}
        self._busy: dict[_Connection, float] = {}  # The oldest call first.
        self._dials: dict[_Connection, asyncio.Task[None]] = {}

    async def send(self, rate: float, seconds: float) -> None:
        """Counts anew. Calls that still run at the end are counted by what comes next."""
        self.outcomes, self.good = Counter(), []
        began, sent = time.monotonic(), 0
        while (now := time.monotonic()) < began + seconds:
            due = int((now - began) * rate) - sent
            sent += due
            self._give_up(now)
            room = min(due, self._most_connections - len(self._busy))
            self.outcomes["not sent"] += due - room
            for _ in range(room):
                self._call(now)
            await asyncio.sleep(_TICK)

    async def connect_all(self) -> None:
        """Fills the pool, a few connections at a time."""
        while (missing := self._most_connections - len(self._idle)) > 0:
            idle, self._idle = self._idle, {}
            for _ in range(min(missing, 100)):
                self._call(time.monotonic())
            await self.finish()
            self._idle |= idle

    async def finish(self) -> None:
        while self._busy:
            self._give_up(time.monotonic())
            await asyncio.sleep(_TICK)

    def leave(self) -> None:
        for connection in [*self._busy, *self._idle]:
            self.end(connection, "gave up", False)

    def end(self, connection: _Connection, outcome: str, is_reusable: bool) -> None:
        if (began := self._busy.pop(connection, None)) is not None:
            self.outcomes[outcome] += 1
            if outcome == "200":
                self.good.append(time.monotonic() - began)
        if is_reusable:
            self._idle[connection] = None
            return
        self._idle.pop(connection, None)
        if connection.transport is not None:
            connection.transport.close()
        elif connection in self._dials:
            self._dials.pop(connection).cancel()

    def _give_up(self, now: float) -> None:
        while self._busy and self._busy[oldest := next(iter(self._busy))] + self._patience < now:
            self.end(oldest, "gave up", False)

    def _call(self, now: float) -> None:
        connection = self._idle.popitem()[0] if self._idle else _Connection(self)
        self._busy[connection] = now
        if connection.transport is None:
            self._dials[connection] = asyncio.create_task(self._dial(connection))
        else:
            connection.transport.write(self.message)

    async def _dial(self, connection: _Connection) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().create_connection(lambda: connection, HOST, self._port)
        self._dials.pop(connection, None)
        if connection.transport is None:
            self.end(connection, "reset", False)
