"""No input keeps the event loop to itself. These count turns of the loop, and never time."""

import asyncio
import itertools
import socket
import ssl
import time

import hpack
import pytest
import trustme
from hyperframe import frame as f

from fuzz.transport import FakeTransport
from proxy.http.channel import TURN
from proxy.http.frontend import Frontend, Limits
from proxy.http.listener import Listener
from proxy.http.tls import TlsLayer
from proxy.http.v2.server import ServerSession
from proxy.messages import NO_HEADERS, Allowance, Response
from support.http2 import PREFACE, head
from support.wire import chunk, request, response

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def slow_clock():
    """By which every piece of work takes a whole turn."""
    ticks = itertools.count()
    return lambda: next(ticks) * TURN


async def most_in_a_turn(progress, end):
    most, before = 0, progress()
    async with asyncio.timeout(60):
        while before < end:
            await asyncio.sleep(0)
            most, before = max(most, progress() - before), progress()
    return most


async def test_tiny_chunks_in_an_upload(proxy, raw_origin):
    body, upstream = b"x" * 30_000, await raw_origin()
    running = await proxy(upstream)
    frontend, uploads = running.sidecar.frontend, []
    handler = frontend.handler
    frontend.handler = lambda request, call: uploads.append(request.body) or handler(request, call)
    wire = await running.connect()
    wire.send(request("PUT", "/", {"Transfer-Encoding": "chunked"}))
    wire.send(chunk(b"x") * len(body) + b"0\r\n\r\n" + request())
    assert await most_in_a_turn(lambda: uploads[0].size if uploads else 0, len(body)) <= len(body) / 2
    assert [(await wire.response()).status for _ in range(2)] == [200, 200]
    assert upstream.requests[0].body == body


async def test_work_that_is_put_off_is_done_though_the_upstream_has_closed(proxy, raw_origin):
    body = b"x" * 6000

    async def answer_and_close(wire, seen):
        wire.send(CHUNKED + chunk(b"x") * len(body) + b"0\r\n\r\n")
        wire.close()

    assert (await (await proxy(await raw_origin(answer_and_close))).call()).body == body


async def test_pipelined_calls_that_never_wait(proxy, raw_origin):
    running, calls = await proxy(await raw_origin()), []

    async def at_once(request, call):
        calls.append(request)
        return Response(204, NO_HEADERS)

    running.sidecar.frontend.handler = at_once
    (await running.connect()).send(request() * 500)
    assert await most_in_a_turn(lambda: len(calls), 500) == 1


async def test_a_flood_of_interim_answers_is_a_protocol_error(proxy, raw_origin):
    running = await proxy(
        await raw_origin(b"HTTP/1.1 102 Processing\r\n\r\n" * 5000 + response()), "retry: off"
    )
    answer = await running.call()
    assert (answer.status, len(answer.interim)) == (502, pytest.approx(100, abs=100))


async def test_a_read_full_of_frames():
    frontend = Frontend(Limits(1 << 16, 1e9, 10, 1 << 20), Allowance(1 << 26), slow_clock())
    with socket.socket() as sock:
        session = ServerSession(Listener("test", sock, frontend))
    transport = FakeTransport(session, 1 << 20, False)
    block = hpack.Encoder().encode(head())
    frames = [f.HeadersFrame(2 * at + 1, block, flags=["END_HEADERS", "END_STREAM"]) for at in range(100)]
    session.data_received(PREFACE + b"".join(frame.serialize() for frame in [f.SettingsFrame(0), *frames]))
    assert session.last_id < 10
    assert await most_in_a_turn(lambda: session.last_id, 199) <= 16  # Two turns of four frames.
    transport.hang_up()
    await asyncio.sleep(0.01)
    assert frontend.allowance.used == 0


async def test_a_read_full_of_tiny_tls_records_and_then_the_end():
    ca, ours, theirs = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    ca.issue_cert("app.test").configure_cert(ours)
    ca.configure_trust(theirs)
    reader = asyncio.StreamReader()
    above = asyncio.StreamReaderProtocol(reader)
    server = TlsLayer(ours, None, lambda layer: above, lambda *_: None, slow_clock())
    client = TlsLayer(theirs, "app.test", lambda layer: asyncio.Protocol(), lambda *_: None, time.monotonic)
    above.connection_made = lambda transport: None
    to_client, to_server = FakeTransport(server, 1 << 20, False), FakeTransport(client, 1 << 20, False)
    for _ in range(2):
        for sender, receiver in ((to_server, server), (to_client, client)):
            receiver.data_received(bytes(sender.written))
            sender.written.clear()

    for _ in range(5000):
        client.write(b"x")
    server.data_received(bytes(to_server.written))
    server.connection_lost(None)
    assert len(await reader.read(5000)) < 1000
    assert len(await reader.read()) > 4000
