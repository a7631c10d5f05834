"""Bad HTTP from either side gets a clear answer, and harms no other call."""

import asyncio

import h11
import pytest

from proxy.upstream.client import Client
from support.origins import after
from support.wire import chunk, request, response, until

POST = b"POST / HTTP/1.1\r\nHost: a\r\n"
OK = b"HTTP/1.1 200 OK\r\n"

BAD_REQUESTS = {
    "rubbish": (b"\x16\x03\x01\x02\x00\x01", 400),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400),
    "two hosts": (b"GET / HTTP/1.1\r\nHost: a\r\nHost: a\r\n\r\n", 400),
    "host with a path": (b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400),
    "HTTP/0.9": (b"GET /\r\n\r\n", 400),
    "a line feed in the request line": (b"GET /\nHost: HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "HTTP/2.0": (b"GET / HTTP/2.0\r\nHost: a\r\n\r\n", 400),
    "bare line feeds": (b"GET / HTTP/1.1\nHost: a\n\n", 400),
    "a folded header": (b"GET / HTTP/1.1\r\nHost: a\r\nX: 1\r\n 2\r\n\r\n", 400),
    "a space before the colon": (POST + b"Content-Length : 1\r\n\r\nx", 400),
    "a NUL in a value": (b"GET / HTTP/1.1\r\nHost: a\r\nX: \x00\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx", 400),
    "a negative length": (POST + b"Content-Length: -1\r\n\r\n", 400),
    "a length and chunks": (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    "another coding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
    "an unknown coding": (POST + b"Transfer-Encoding: zip\r\n\r\n", 501),
    "a coding after chunked": (POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n", 400),
    "chunked twice": (POST + b"Transfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\n", 400),
    "a bare LF after a chunk size": (POST + b"Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n", 400),
    "a bare LF after a chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\n0\r\n\r\n", 400),
    "a folded trailer": (POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: b\r\n c\r\n\r\n", 400),
    "a method that is no token": (b"\x80GET / HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "a rare method and a fold": (b"LIST / HTTP/1.1\r\nHost: a\r\nX: 1\r\n 2\r\n\r\n", 400),
    "an empty coding": (POST + b"Transfer-Encoding:\r\n\r\n", 400),
    "chunked HTTP/1.0": (b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    "a bad chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
    "a fragment": (b"GET /a/..# HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "a star for GET": (b"GET * HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "another scheme": (b"GET ftp://a/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "a URL with credentials": (b"GET http://me@a/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
    "CONNECT": (b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n", 405),
    "a huge head": (request(headers={"X": "x" * 70_000}), 431),
    "a head with no end": (b"GET /" + b"x" * 1_000_000, 431),
}


@pytest.mark.parametrize(("data", "status"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
async def test_a_bad_request_is_refused(raw_origin, proxy, data, status):
    upstream = await raw_origin(after(0.02, 200))
    sidecar = await proxy(upstream)
    bystander = asyncio.create_task(sidecar.call())
    wire = await sidecar.connect()
    wire.send(data)
    answer = await wire.response()
    assert (answer.status, answer.json()["reason"]) == (status, "bad_request")
    assert answer.header("Proxy-Status") == "sidefuse; error=http_request_error"
    assert await wire.is_closed()
    assert (await bystander).status == 200
    assert len(upstream.requests) == 1
    assert sidecar.sidecar.frontend.refused == {status: 1}


BAD_RESPONSES = {
    "rubbish": b"SSH-2.0-OpenSSH\r\n",
    "another protocol": b"RTSP/1.0 200 OK\r\n\r\n",
    "status 99": b"HTTP/1.1 099 X\r\n\r\n",
    "a bad header": OK + b"no colon\r\n\r\n",
    "two lengths": OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
    "two lengths, one of them spaced": OK + b"Content-Length: 1\r\nContent-Length : 2\r\n\r\nxx",
    "a length behind a bare CR": OK + b"X: a\rContent-Length: 1\r\n\r\nxx",
    "a control byte in the framing": OK + b"Transfer-Encoding: \x0bchunked\r\n\r\n0\r\n\r\n",
    "a length in disguise": OK + b"\x0bContent-Length: 1\r\n\r\nxx",
    "a space before the first header": OK + b" Content-Length: 1\r\n\r\nxx",
    "both in 1.0": b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "a bare LF in a chunk extension": OK + b"Transfer-Encoding: chunked\r\n\r\n1;a\nx\r\n0\r\n\r\n",
    "a huge head of bare LFs": b"HTTP/1.1 200 OK\n" + b"X: x\n" * 20_000,
    "another coding": OK + b"Transfer-Encoding: gzip\r\n\r\n",
    "a bad chunk": OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    "a huge head": response(headers={"X": "x" * 70_000}),
    "an unasked upgrade": b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
}


@pytest.mark.parametrize("data", BAD_RESPONSES.values(), ids=BAD_RESPONSES)
async def test_a_bad_response_becomes_a_502(raw_origin, proxy, data):
    upstream = await raw_origin(data, 200)
    wire = await (await proxy(upstream)).connect()
    answer = await wire.call()
    assert (answer.status, answer.json()["reason"]) == (502, "protocol")
    assert str(upstream.port).encode() not in answer.body
    assert (await wire.call()).status == 200


async def test_a_second_answer_to_one_request_reaches_nobody(raw_origin, proxy):
    sidecar = await proxy(
        await raw_origin(response(200, b"one") + response(200, b"stray"), response(200, b"two"))
    )
    assert [(await sidecar.call()).body for _ in range(2)] == [b"one", b"two"]


@pytest.mark.parametrize(
    ("rest", "status"), [(b"zz\r\n", 400), (b"", 408), (b"0\r\nX: " + b"x" * 70_000, 400)]
)
async def test_an_upload_that_goes_bad_is_the_callers_fault(raw_origin, proxy, rest, status):
    upstream = await raw_origin()
    sidecar = await proxy(upstream, "timeout: {idle: 200ms}\nbreaker: {consecutive_failures: 1}")
    wire = await sidecar.connect()
    wire.send(POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunk(b"begun"))
    await until(lambda: upstream.requests)
    wire.send(rest)
    assert (await wire.response()).status == status
    await until(lambda: not upstream.open)
    assert upstream.requests[0].body == b""  # It never saw an end.
    assert (sidecar.breaker.state, sidecar.breaker.failures) == ("closed", 0)


async def test_a_head_that_trickles_is_timed_out(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(), top="limits: {header_timeout: 150ms}")
    silent, slow, kept = [await sidecar.connect() for _ in range(3)]
    await kept.call()
    slow.send(b"GET /")
    answer = asyncio.create_task(slow.response())
    while not answer.done():
        slow.send(b"x")
        await asyncio.sleep(0.02)
    assert answer.result().status == 408
    assert await silent.is_closed()
    assert (await kept.call()).status == 200


async def test_connections_past_the_limit_are_told_so(raw_origin, proxy):
    sidecar = await proxy(await raw_origin(), top="limits: {connections: 2}")
    held = [await sidecar.connect() for _ in range(2)]
    answer = await sidecar.call()
    assert (answer.status, answer.json()["reason"]) == (503, "overloaded")
    held[0].close()
    await until(lambda: sidecar.sidecar.frontend.connections == 1)
    assert (await sidecar.call()).status == 200


@pytest.mark.parametrize("version", ["1.1", "1.0"])
@pytest.mark.parametrize(
    "begun",
    [OK + b"Content-Length: 100000\r\n\r\npart", OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunk(b"part")],
)
async def test_a_response_that_breaks_never_looks_complete(raw_origin, proxy, begun, version):
    upstream = await raw_origin(begun)
    sidecar = await proxy(upstream)
    wire = await sidecar.connect()
    wire.send(f"GET / HTTP/{version}\r\nHost: a\r\n\r\n".encode())
    answer = await wire.response_head()
    next(iter(upstream.open)).close()
    with pytest.raises((h11.RemoteProtocolError, ConnectionResetError)):
        await wire.rest(answer)
    assert sidecar.state().traffic.broken_bodies == 1
    assert sidecar.sidecar.routes.upstreams[upstream.url].endpoints[0].failures == 1


@pytest.mark.logs_traceback
async def test_a_bug_in_a_stage_is_a_500(raw_origin, proxy, caplog):
    sidecar = await proxy(await raw_origin())
    sidecar.sidecar.routes.upstreams[sidecar.state().upstream].endpoints[0].client = Client()
    answer = await sidecar.call()
    assert (answer.status, answer.json()["reason"]) == (500, "internal")
    assert "NotImplementedError" in caplog.text
    assert sidecar.state().traffic.in_flight == 0
