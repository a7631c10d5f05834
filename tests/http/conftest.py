import asyncio

import pytest

from support.http2 import PREFACE, Http2Origin, Peer
from support.network import origin_at  # noqa: F401


@pytest.fixture
async def caller():
    """`await caller(running)` is a Peer that is connected to that proxy."""
    peers = []

    async def connect(running, settings=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", running.port)
        writer.write(PREFACE)
        peers.append(Peer(reader, writer, settings))
        return peers[-1]

    yield connect
    for peer in peers:
        peer.close()


@pytest.fixture
async def http2_origin():
    """`await http2_origin(*steps)` starts an Http2Origin."""
    started = []

    async def start(*steps, settings=None, tls=None):
        started.append(Http2Origin(steps, settings))
        await started[-1].start(tls)
        return started[-1]

    yield start
    for each in started:
        each.server.close()
        for peer in each.peers:
            peer.close()
