"""Any protocol but h2c is tunnelled once the upstream has agreed to it."""

import asyncio
import socket

import pytest

from support.pki import Authority
from support.wire import chunk, request, response


def offer(protocols):
    return {"Connection": "Upgrade", "Upgrade": protocols}


def switch(lines):
    """Agrees, and when the caller has said all, says it back."""

    async def step(wire, seen):
        await wire.rest(seen)
        wire.send(b"HTTP/1.1 101 UPGRADED\r\n%b\r\nready" % lines)
        wire.send((await wire.reader.read()).upper())
        wire.close()

    return step


async def finish(wire):
    await wire.read_exactly(b"ready")
    wire.send(b"input")
    wire.writer.write_eof()
    assert await wire.reader.read() == b"INPUT"


@pytest.mark.parametrize(
    ("method", "body", "offered", "lines", "agreed"),
    [
        ("POST", b'{"Tty": false}', "tcp", b"Connection: Upgrade\r\nUpgrade: tcp\r\n", "tcp"),
        ("POST", b"", "SPDY/3.1", b"Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n", "SPDY/3.1"),
        ("GET", None, "h2c, a, B", b"Upgrade: b\r\n", "b"),
        ("GET", None, "tcp", b"", "tcp"),
    ],
)
async def test_a_tunnel_opens_and_outlives_the_callers_half(
    raw_origin, proxy, method, body, offered, lines, agreed
):
    upstream = await raw_origin(switch(lines))
    wire = await (await proxy(upstream)).connect()
    wire.send(request(method, "/", offer(offered), body))
    answer = await wire.response_head(method)
    assert (answer.status, answer.header("Connection"), answer.header("Upgrade")) == (101, "Upgrade", agreed)
    seen = upstream.requests[0]
    assert (seen.header("Upgrade"), seen.body) == (offered.removeprefix("h2c, "), body or b"")
    await finish(wire)


async def test_a_tunnel_begins_where_the_upload_ends(raw_origin, proxy):
    heard = asyncio.Future()

    async def agree_early(wire, seen):
        wire.send(b"HTTP/1.1 101 X\r\nUpgrade: tcp\r\n\r\n")
        heard.set_result(None)
        await wire.rest(seen)
        wire.send(seen.body)

    wire = await (await proxy(await raw_origin(agree_early))).connect()
    wire.send(request("POST", "/", offer("tcp") | {"Transfer-Encoding": "chunked"}) + chunk(b"a"))
    await heard
    await asyncio.sleep(0.02)
    wire.send(chunk(b"b") + b"0\r\n\r\n")
    assert (await wire.response_head()).status == 101
    await wire.read_exactly(b"ab")


async def test_a_tls_caller_may_end_its_half_too(raw_origin, proxy, tmp_path):
    authority = Authority(tmp_path)
    listen = f"listen: {{main: {{address: '127.0.0.1:0', tls: {{{authority.write('proxy')}}}}}}}"
    sidecar = await proxy(await raw_origin(switch(b"Upgrade: tcp\r\n")), top=listen)

    def call():
        plain = socket.create_connection(("127.0.0.1", sidecar.port), 10)
        with authority.client().wrap_socket(plain, server_hostname="127.0.0.1") as secure:
            secure.sendall(request("POST", "/", offer("tcp")))
            heard = b""
            while not heard.endswith(b"ready"):
                heard += secure.recv(1024)
            secure.sendall(b"input")
            socket.socket.shutdown(secure, socket.SHUT_WR)
            return secure.recv(1024)

    assert await asyncio.to_thread(call) == b"INPUT"


@pytest.mark.parametrize(
    ("offered", "agreed"), [("h2c", "h2c"), ("a, h2c", "h2c"), ("a", "b"), ("a, b", None)]
)
async def test_a_switch_to_what_was_not_offered_is_refused(raw_origin, proxy, offered, agreed):
    line = f"Upgrade: {agreed}\r\n" if agreed else ""
    sidecar = await proxy(await raw_origin(f"HTTP/1.1 101 X\r\n{line}\r\n".encode()))
    assert (await sidecar.call(headers=offer(offered))).status == 502


async def test_half_of_a_tunnel_ends_across_tls_to_an_upstream(raw_origin, proxy, tmp_path):
    listen = f"listen: {{main: {{address: '127.0.0.1:0', tls: {{{Authority(tmp_path).write('proxy')}}}}}}}"
    inner = await proxy(await raw_origin(switch(b"Upgrade: tcp\r\n")), top=listen)
    outer = await proxy(
        policy=f"""
        upstreams: {{shop: {{endpoints: 'https://127.0.0.1:{inner.port}', tls: {{ca: ca.pem}}}}}}
        routes: [{{name: main, upstream: shop}}]
        """
    )
    wire = await outer.connect()
    wire.send(request("POST", "/", offer("tcp")))
    assert (await wire.response_head()).status == 101
    await finish(wire)


async def test_a_426_says_what_it_wants(raw_origin, proxy):
    wire = await (await proxy(await raw_origin(response(426, b"", offer("TLS/1.2, HTTP/1.1"))))).connect()
    for _ in range(2):
        answer = await wire.call()
        assert (answer.header("Connection"), answer.header("Upgrade")) == ("Upgrade", "TLS/1.2, HTTP/1.1")


@pytest.mark.parametrize(("offered", "status"), [("TLS/1.2", 200), ("tcp", 503)])
async def test_only_an_offer_of_tls_leaves_a_call_its_fallbacks(raw_origin, proxy, offered, status):
    sidecar = await proxy(await raw_origin(503), "retry: off\nfallback: [static: {status: 200, text: ok}]")
    assert (await sidecar.call(headers=offer(offered))).status == status


async def test_a_call_for_a_tunnel_is_not_queued(raw_origin, proxy, tmp_path):
    store = f"stores: {{queue: {{path: '{tmp_path}/queue.db'}}}}"
    sidecar = await proxy(
        await raw_origin(503), "idempotent: key\nretry: off\nfallback: [queue: {on: [503]}]", store
    )
    assert (await sidecar.call("POST", "/a", offer("tcp"))).status == 503
    assert (await sidecar.call("POST", "/b")).status == 202
