"""Upstreams for tests: aiohttp for well-behaved ones, and scripted sockets for the others."""

import asyncio
import contextlib
import itertools
import os
import socket

import h11
import pytest
from aiohttp import web

from support.wire import Wire, response

# Below the ports that the kernel hands out, and apart for each worker, so that one left free stays free.
_FIRST_PORT = 15_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 16)
_ports = itertools.count(os.getpid())


def free_port():
    while True:
        port = _FIRST_PORT + next(_ports) % 1000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@pytest.fixture
async def origin(aiohttp_server):
    """`await origin(handler)` serves an aiohttp handler on every path, and returns its URL."""

    async def start(handler):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", handler)
        return f"http://127.0.0.1:{(await aiohttp_server(app)).port}"

    return start


async def hang(wire, request):
    await wire.rest(request)
    await wire.is_closed()
    wire.close()


async def hang_up(wire, request):
    await wire.rest(request)
    wire.close()


def after(seconds, step):
    """Answers late, unless the connection closes first."""

    async def delayed(wire, request):
        await wire.rest(request)
        try:
            await asyncio.wait_for(wire.is_closed(), seconds)
            wire.close()
        except TimeoutError:
            wire.send(response(step) if isinstance(step, int) else step)

    return delayed


class RawOrigin:
    """Plays one step per request, and repeats the last.

    A step is a status or bytes, sent once the request has been read; or else
    `async (wire, request)`, which is called when its head has been.
    """

    def __init__(self, steps):
        self.steps = list(steps)
        self.requests = []
        self.accepted = 0
        self.open = set()
        self.port = free_port()
        self._tasks = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def play(self, *steps):
        self.steps = list(steps)

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        wire = Wire(reader, writer)
        self.accepted += 1
        self.open.add(wire)
        self._tasks.add(asyncio.current_task())
        try:
            while not writer.is_closing() and (request := await wire.request_head()):
                self.requests.append(request)
                step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
                if callable(step):
                    await step(wire, request)
                else:
                    await wire.rest(request)
                    wire.send(response(step) if isinstance(step, int) else step)
        except ConnectionError, h11.RemoteProtocolError, asyncio.CancelledError:
            pass
        finally:
            self.open.remove(wire)
            self._tasks.remove(asyncio.current_task())
            writer.close()


@pytest.fixture
async def raw_origin():
    """`await raw_origin(*steps)` starts a RawOrigin."""
    started = []

    async def start(*steps):
        started.append(RawOrigin(steps or [200]))
        await started[-1].start()
        return started[-1]

    yield start
    for each in started:
        await each.stop()
