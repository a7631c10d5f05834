import asyncio
import signal
import socket
import sys
import time
from contextlib import suppress

import aiohttp
import h11
import pytest
from aiohttp import web

from proxy.config.addresses import ListenAddress
from proxy.http.backlog import close_listening, stop_handshakes
from support.origins import hang
from support.sidecars import WITH_TOKEN
from support.wire import Wire, chunk, request, response, until

IDLE_GRACE = 0.25


def held_until(event):
    async def step(wire, request):
        await event.wait()
        wire.send(response(200))

    return step


async def refused(port):
    """Waits until the port takes no connection."""
    async with asyncio.timeout(10):
        with suppress(ConnectionError):
            while True:
                (await Wire.open(port)).close()
                await asyncio.sleep(0.01)


async def test_sigterm_under_keep_alive_load_cuts_no_request(running, raw_origin):
    origin = await raw_origin()
    sidecar = await running(origin)
    statuses = []

    async def caller():
        wire = await Wire.open(sidecar.port)
        sent = [time.monotonic()]
        while True:
            wire.send(request("POST", body=b"order"))
            sent.append(time.monotonic())
            try:
                answer = await wire.response("POST")
            except ConnectionError, h11.RemoteProtocolError:
                # Only an idle connection is closed unannounced, and a busy machine can make this one idle.
                assert sent[-1] - sent[-2] > IDLE_GRACE / 2
                return wire.close()
            statuses.append(answer.status)
            if answer.header("connection") == "close":
                return wire.close()

    callers = asyncio.gather(*[caller() for _ in range(32)])
    await until(lambda: len(statuses) > 500)
    sidecar.signal()
    await callers
    assert statuses == [200] * len(origin.requests)
    assert await sidecar.exit_status() == 0
    assert [line["message"] for line in sidecar.log] == ["ready", "shutting down", "draining", "stopped"]


async def test_a_half_sent_post_and_a_stream_finish_while_newcomers_are_refused(running, raw_origin):
    release = asyncio.Event()

    async def stream(wire, request):
        wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"first"))
        await release.wait()
        wire.send(chunk(b", last") + chunk(b""))

    origin = await raw_origin(stream, 201)
    sidecar = await running(origin)
    reader, writer, idle = [await Wire.open(sidecar.port) for _ in range(3)]
    reader.send(request())
    head = await reader.response_head()
    upload = request("POST", body=b"x" * 100)
    writer.send(upload[:-50])
    await until(lambda: len(origin.requests) == 2)

    sidecar.signal()
    await refused(sidecar.port)
    assert await idle.is_closed()
    assert (await sidecar.ask("GET", "/readyz")).status == 503
    writer.send(upload[-50:])
    release.set()
    assert (await writer.response()).status == 201
    assert (await reader.rest(head)).body == b"first, last"
    for wire in (reader, writer, idle):
        wire.close()
    assert await sidecar.exit_status() == 0


async def test_the_delay_goes_on_serving_and_a_second_signal_stops_at_once(running, raw_origin):
    origin = await raw_origin(200, hang)
    sidecar = await running(origin, "timeout: 10m", "shutdown: {delay: 10m}")
    sidecar.signal()
    assert (await sidecar.line("shutting down"))["delay"] == "10m"
    answer = await sidecar.call()
    assert (answer.status, answer.header("connection")) == (200, "close")

    hung = asyncio.create_task(sidecar.call())
    await until(lambda: len(origin.requests) == 2)
    sidecar.signal(signal.SIGINT)
    assert await sidecar.exit_status() == 1
    with pytest.raises((ConnectionError, h11.RemoteProtocolError)):
        await hung


async def test_reject_answers_503_while_running_calls_finish(proxy, raw_origin):
    release = asyncio.Event()
    origin = await raw_origin(held_until(release))
    sidecar = await proxy(origin, top="shutdown: {new_requests: reject}")
    running = asyncio.create_task(sidecar.call())
    await until(lambda: origin.requests)
    stopping = asyncio.create_task(sidecar.sidecar.wind_down())
    await until(lambda: sidecar.sidecar.listeners[0].rejecting)
    late = await sidecar.call()
    assert (late.status, late.json()["reason"]) == (503, "shutting_down")
    release.set()
    assert (await running).status == 200
    await stopping


async def test_a_service_can_still_call_out_to_finish_an_inbound_call(proxy, raw_origin):
    release = asyncio.Event()
    service, outside = await raw_origin(held_until(release)), await raw_origin(204)
    sidecar = await proxy(
        policy=f"""
        listen: {{inbound: '127.0.0.1:0', outbound: '127.0.0.1:0'}}
        routes:
          - {{name: in, match: {{listener: inbound}}, upstream: '{service.url}'}}
          - {{name: out, match: {{listener: outbound}}, upstream: '{outside.url}'}}
        """
    )
    # Tests listen on loopback alone, so the inbound listener is only said to face the network.
    sidecar.sidecar.addresses["inbound"] = ListenAddress("0.0.0.0", sidecar.port)
    inbound = asyncio.create_task(sidecar.call())
    await until(lambda: service.requests)
    stopping = asyncio.create_task(sidecar.sidecar.wind_down())
    await refused(sidecar.port)
    assert (await sidecar.call(listener="outbound")).status == 204
    release.set()
    assert (await inbound).status == 200
    await stopping
    assert await sidecar.sidecar.cut_calls() == 0


@pytest.mark.parametrize("order", [("inbound", "outbound"), ("outbound", "inbound")])
async def test_so_it_can_with_both_listeners_on_loopback(proxy, raw_origin, order):
    release = asyncio.Event()
    service, outside = await raw_origin(held_until(release)), await raw_origin(204)
    sidecar = await proxy(
        policy=f"""
        listen: {{{order[0]}: '127.0.0.1:0', {order[1]}: '127.0.0.1:0'}}
        shutdown: {{timeout: 1m}}
        routes:
          - {{name: in, match: {{listener: inbound}}, upstream: '{service.url}'}}
          - {{name: out, match: {{listener: outbound}}, upstream: '{outside.url}'}}
        """
    )
    inbound = asyncio.create_task(sidecar.call(listener="inbound"))
    await until(lambda: service.requests)
    stopping = asyncio.create_task(sidecar.sidecar.wind_down())
    await asyncio.sleep(2 * IDLE_GRACE)
    assert (await sidecar.call(listener="outbound")).status == 204
    release.set()
    assert (await inbound).status == 200
    await asyncio.wait_for(stopping, 20)
    assert await sidecar.sidecar.cut_calls() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can stop handshakes")
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
async def test_a_connection_is_served_or_never_opens(family, tmp_path):
    """One caller is in the backlog, and one comes between the last accept and the close."""
    address = ("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s")
    with (
        socket.create_server(address, family=family) as listening,
        socket.socket(family) as early,
        socket.socket(family) as late,
    ):
        early.connect(listening.getsockname())
        await stop_handshakes(listening)
        late.settimeout(0.2)
        with pytest.raises((TimeoutError, ConnectionRefusedError)):
            late.connect(listening.getsockname())
        [accepted] = close_listening(listening)
        with accepted:
            early.sendall(b"POST")
            accepted.settimeout(10)
            assert accepted.recv(4) == b"POST"


async def test_a_websocket_works_while_calls_run_and_is_then_closed(running, origin):
    release, codes = asyncio.Event(), []

    async def service(request):
        if request.path == "/slow":
            codes.append("began")
            await release.wait()
            return web.Response()
        tunnel = web.WebSocketResponse()
        await tunnel.prepare(request)
        async for message in tunnel:
            await tunnel.send_bytes(message.data)
        codes.append(tunnel.close_code)
        return tunnel

    sidecar = await running(await origin(service), top="shutdown: {timeout: 10m}")
    async with aiohttp.ClientSession() as session, session.ws_connect(sidecar.url) as tunnel:
        slow = asyncio.create_task(sidecar.call("GET", "/slow"))
        await until(lambda: codes)
        sidecar.signal()
        await refused(sidecar.port)
        for size in (1, 200, 100_000):
            await tunnel.send_bytes(bytes(size))
            assert await tunnel.receive_bytes() == bytes(size)
        release.set()
        assert (await slow).status == 200
        assert (await tunnel.receive())[:2] == (aiohttp.WSMsgType.CLOSE, 1001)
    assert await sidecar.exit_status() == 0
    await until(lambda: len(codes) == 2)
    assert codes[1] in (1000, 1001)
    assert sidecar.lines("call") == []


UPGRADED = b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: %b\r\n\r\n"
STREAMED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Type: %b\r\n\r\n"


@pytest.mark.parametrize(
    ("upgrade", "head", "cut"),
    [
        ("websocket", UPGRADED % b"websocket", 0),  # Whose caller never answers the Close.
        ("tcp", UPGRADED % b"tcp", 0),
        ("", STREAMED % b"text/event-stream", 0),
        ("", STREAMED % b"application/zip", 1),
    ],
    ids=["websocket", "tunnel", "events", "download"],
)
async def test_what_would_never_end_is_no_cut_call(running, raw_origin, upgrade, head, cut):
    async def endless(wire, request):
        wire.send(head)
        await hang(wire, request)

    sidecar = await running(await raw_origin(endless), top=WITH_TOKEN + "shutdown: {timeout: 500ms}")
    caller = await Wire.open(sidecar.port)
    caller.send(request(headers={"Connection": "Upgrade", "Upgrade": upgrade} if upgrade else None))
    await caller.response_head()
    assert (await sidecar.ask("POST", "/api/shutdown")).status == 202
    assert await sidecar.exit_status() == cut
    [stopped] = sidecar.lines("stopped")
    assert (stopped["cut_calls"], stopped["cut_streams"]) == (cut, 1 - cut)
    assert "bad_request" not in str(sidecar.log)
    caller.close()
