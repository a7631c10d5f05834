"""A caller's connection joined to upstream connections: the real classes, on fake transports."""

import asyncio
import socket
import time
from dataclasses import dataclass
from typing import cast

import uvloop

from fuzz.transport import FakeTransport
from proxy.http.client import ClientConnection
from proxy.http.frontend import Frontend, Limits
from proxy.http.listener import Listener
from proxy.http.server import ServerConnection
from proxy.messages import Allowance, Call, Failure, Outcome, Request

SEPARATOR = b"\xfe\xfe"

_loop = uvloop.new_event_loop()

_STEPS = (1 << 16, 1, 7, 40)
_TURNS_TO_SETTLE = 6


@dataclass
class Exchange:
    """One request that the proxy accepted."""

    reply: bytes  # What the upstream had to say.
    written: bytearray  # What it was sent.
    outcome: Outcome | None = None
    left_connection_open: bool = False  # Whether a later request was sent on it.
    may_follow_late_body: bool = False

    @property
    def has_failed(self) -> bool:
        return isinstance(self.outcome, Failure)


class Relay:
    """The bits of `manner` choose how the bytes are split, and how tight the limits and the sockets are."""

    def __init__(self, manner: int, requests: bytes, replies: list[bytes]) -> None:
        self.exchanges: list[Exchange] = []
        self._replies = iter(replies)
        self._upstream_step = _STEPS[manner >> 2 & 3]
        self._congested = bool(manner & 16)
        self._answers_early = bool(manner & 32)
        self._limits = Limits(200, 60.0, 10, 8) if manner & 64 else Limits(1 << 16, 60.0, 10, 1 << 20)
        self._idle: list[ClientConnection] = []
        self._latest: dict[ClientConnection, Exchange] = {}
        self._upstreams: dict[object, FakeTransport] = {}
        self.frontend = Frontend(self._limits, Allowance(1 << 20), time.monotonic)
        self.frontend.handler = self._forward
        listener = Listener("fuzz", cast(socket.socket, None), self.frontend)
        self.caller = FakeTransport(ServerConnection(listener), _STEPS[manner & 3], self._congested)
        self.requests = self.caller.unread = requests

    async def run(self) -> None:
        """When nothing more happens the upstream hangs up, and when even that changes nothing, the caller."""
        while True:
            await self._settle()
            if not self._hang_up_upstream():
                break
        self.caller.hang_up()
        await self._settle()

    async def _settle(self) -> None:
        quiet = 0
        while quiet < _TURNS_TO_SETTLE:
            moved = self.caller.turn()
            if self._answers_early or quiet >= _TURNS_TO_SETTLE // 2 or not self.caller.unread:
                moved = any([upstream.turn() for upstream in self._upstreams.values()]) or moved  # noqa: C419
            quiet = 0 if moved else quiet + 1
            await asyncio.sleep(0)

    def _hang_up_upstream(self) -> bool:
        upstream = next((each for each in self._upstreams.values() if not each.is_closing()), None)
        if upstream is not None:
            upstream.hang_up()
        return upstream is not None

    async def _forward(self, request: Request, call: Call) -> Outcome:
        connection = self._idle.pop() if self._idle else None
        if connection is None or connection.is_closing(False):
            connection = ClientConnection(
                time.monotonic, self._limits.header, self._pool, self._unpool, self.frontend.allowance
            )
            self._upstreams[connection] = FakeTransport(connection, self._upstream_step, self._congested)
        connection.is_pooled = False
        upstream, exchange = self._upstreams[connection], Exchange(next(self._replies, b""), bytearray())
        upstream.unread, upstream.written = exchange.reply, exchange.written
        exchange.may_follow_late_body = connection.owes_body_to is not None
        if connection in self._latest:
            self._latest[connection].left_connection_open = True
        self._latest[connection] = exchange
        self.exchanges.append(exchange)
        exchange.outcome = await connection.exchange(request, call, b"upstream", time.monotonic())
        return exchange.outcome

    def _pool(self, connection: ClientConnection) -> None:
        connection.is_pooled = True
        self._idle.append(connection)

    def _unpool(self, connection: ClientConnection) -> None:
        connection.is_pooled = False
        self._idle = [each for each in self._idle if each is not connection]


def play(data: bytes, kind: type[Relay] = Relay) -> Relay:
    """`data` is a byte of `manner`, what the caller sends, and then each reply after a `SEPARATOR`."""
    errors: list[dict[str, object]] = []

    async def run() -> Relay:
        requests, *replies = data[1:].split(SEPARATOR)
        relay = kind(data[0] if data else 0, requests, replies)
        await relay.run()
        return relay

    _loop.set_exception_handler(lambda _, context: errors.append(context))
    relay = _loop.run_until_complete(run())
    assert not errors, errors
    assert not asyncio.all_tasks(_loop), "a task outlived its connection"
    assert (relay.frontend.connections, relay.frontend.allowance.used) == (0, 0)
    return relay
