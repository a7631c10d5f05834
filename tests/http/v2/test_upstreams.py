"""HTTP/2 to upstreams, mostly for HTTP/1.1 callers."""

import asyncio
import os
import time

import pytest
from aiohttp import ClientSession, web
from hyperframe import frame as f

from fuzz.transport import FakeTransport
from proxy.http.v2.client import ClientSession as Http2Session
from proxy.messages import Allowance
from support.http2 import head
from support.pki import Authority
from support.wire import request, until

GRPC = [("content-type", "application/grpc"), ("te", "trailers")]


async def silent(peer, stream):
    pass


async def stall(peer, stream):
    peer.stalled.add(stream)


async def refuse(peer, stream):
    await peer.end_of(stream)
    peer.reset(stream, 7)


async def go_away(peer, stream):
    await peer.end_of(stream)
    peer.send(f.GoAwayFrame(0, max(stream - 2, 0)))


async def reset(peer, stream):
    peer.reset(stream, 2)


async def hang_up(peer, stream):
    peer.writer.close()


async def go_away_too_late(peer, stream):
    peer.send(f.GoAwayFrame(0, stream))
    peer.writer.close()


async def test_a_call_goes_on_as_http2(proxy, http2_origin):
    async def echo(peer, stream):
        received = await peer.end_of(stream)
        peer.headers(stream, [(":status", "200")])
        peer.data(stream, b"%d" % len(received.body))
        peer.headers(stream, [("sum", "1")], True)

    upstream = await http2_origin(echo)
    running = await proxy(policy=upstream.policy())
    body = os.urandom(2 << 20)
    answer = await running.call("POST", "/a?b", {"X-Team": "orders", "Keep-Alive": "5"}, body)
    assert (answer.status, answer.body, upstream.requests[0].body) == (200, b"2097152", body)
    fields = upstream.requests[0].heads[0]
    assert [fields[name] for name in (":path", "x-team", "content-length")] == ["/a?b", "orders", "2097152"]
    assert not {"host", "keep-alive"} & fields.keys()


async def test_calls_share_connections_up_to_the_upstreams_limit(proxy, http2_origin):
    async def when_all_have_come(peer, stream):
        await until(lambda: len(upstream.requests) == 25)
        peer.answer(stream)

    upstream = await http2_origin(when_all_have_come, settings={3: 10})
    running = await proxy(policy=upstream.policy(upstream="protocol: http2, pool: {idle: 100ms}"))
    answers = await asyncio.gather(*[running.call() for _ in range(25)])
    assert {answer.status for answer in answers} == {200}
    assert [len(peer.streams) for peer in upstream.peers] == [10, 10, 5]
    await until(lambda: all(peer.reading.done() for peer in upstream.peers))


async def test_one_callers_streams_are_balanced_call_by_call(proxy, http2_origin, caller):
    both = [await http2_origin(), await http2_origin()]
    top = f"upstreams: {{shop: {{endpoints: {[each.url for each in both]}, protocol: http2}}}}"
    peer = await caller(await proxy("shop", top=top))
    await asyncio.gather(*[peer.call() for _ in range(40)])
    assert all(len(each.requests) >= 10 and len(each.peers) == 1 for each in both)


@pytest.mark.parametrize("size", [10, 500_000])
@pytest.mark.parametrize("step", [refuse, go_away])
async def test_a_write_that_was_not_processed_is_sent_again(proxy, http2_origin, step, size):
    upstream = await http2_origin(step, 200)
    running = await proxy(policy=upstream.policy("retry: off"))
    assert (await running.call("POST", body=bytes(size))).status == 200
    assert [len(each.body) for each in upstream.requests] == [size, size]
    upstream.steps = [step]
    assert (await running.call("POST", body=b"x")).json()["maybe_applied"] is False


@pytest.mark.parametrize("step", [reset, hang_up, go_away_too_late])
async def test_a_write_that_may_have_been_is_not(proxy, http2_origin, step):
    upstream = await http2_origin(200, step, step, 200)
    running = await proxy(policy=upstream.policy())
    await running.call()
    problem = (await running.call("POST", body=b"x")).json()
    assert (problem["reason"], problem["maybe_applied"], len(upstream.requests)) == ("reset", True, 2)
    assert (await running.call()).status == 200


async def test_a_connection_that_is_closing_takes_no_call():
    session = Http2Session(time.monotonic, 1000, b"http", lambda session: None, Allowance(1 << 20))
    transport = FakeTransport(session, 1, False)
    assert session.has_room
    transport.hang_up()
    assert not session.has_room


@pytest.mark.parametrize(
    "fields",
    [
        [(":status", "200"), ("x", "a\r\nSet-Cookie: b")],
        [(":status", "200"), ("transfer-encoding", "chunked")],
        [(":status", "200"), ("content-length", "2")],
        [(":status", "200"), ("content-length", "9")],
        [(":status", "101")],
        [(":status", "2000")],
        [("x", "y")],
    ],
)
async def test_a_malformed_answer_is_a_protocol_failure(proxy, http2_origin, fields):
    async def answer(peer, stream):
        peer.headers(stream, fields)
        peer.data(stream, b"abc", True)

    running = await proxy(policy=(await http2_origin(answer)).policy())
    assert (await running.call()).json()["reason"] == "protocol"


async def test_an_upload_that_is_accepted_early_arrives_whole(proxy, http2_origin):
    async def accept(peer, stream):
        peer.answer(stream, 202)

    upstream = await http2_origin(accept)
    running = await proxy(policy=upstream.policy())
    assert (await running.call("POST", body=bytes(2 << 20))).status == 202
    await until(lambda: upstream.requests[0].ended)
    assert len(upstream.requests[0].body) == 2 << 20


async def test_such_an_upload_outlives_the_last_call_on_its_connection(proxy, http2_origin):
    async def accept_and_read_late(peer, stream):
        peer.send(f.WindowUpdateFrame(0, 1 << 20), f.GoAwayFrame(0, stream))
        peer.answer(stream, 202)
        peer.writer.transport.pause_reading()
        await until(lambda: not running.sidecar.running_calls)
        peer.send(f.PingFrame(0))  # A socket that has closed answers with a reset.
        await asyncio.sleep(0.05)
        peer.writer.transport.resume_reading()

    upstream = await http2_origin(accept_and_read_late, settings={4: 1 << 20})
    running = await proxy(policy=upstream.policy())
    wire = await running.connect()
    wire.send(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 150000\r\n\r\nx")
    assert (await wire.response()).status == 202
    wire.send(bytes(149_999))
    await upstream.peers[0].closed()
    assert (len(upstream.requests[0].body), upstream.requests[0].ended) == (150_000, True)


async def test_padding_does_not_stall_an_answer_that_is_read_whole(proxy, http2_origin):
    async def pad(peer, stream):
        peer.headers(stream, [(":status", "200"), ("content-length", "60000")])
        for left in reversed(range(600)):
            await until(lambda: peer.room(stream) >= 356)
            peer.data(stream, b"x" * 100, not left, padding=255)

    running = await proxy(policy=(await http2_origin(pad)).policy("timeout: {total: off, idle: 2s}"))
    assert (await running.call()).body == b"x" * 60000


async def test_a_head_that_the_upstream_would_not_take_is_not_sent(proxy, http2_origin):
    upstream = await http2_origin(settings={6: 2000})
    running = await proxy(policy=upstream.policy())
    assert (await running.call(headers={"X": "v" * 1000})).status == 200
    refusal = await running.call("POST", headers={"X": "v" * 1900})
    assert (refusal.status, refusal.json()["maybe_applied"]) == (431, False)
    assert (await running.call()).status == 200
    assert [list(peer.streams) for peer in upstream.peers] == [[1, 5]]


async def test_an_upstream_that_does_not_read_stalls_only_that_upload(proxy, http2_origin, caller):
    upstream = await http2_origin(stall, 200)
    peer = await caller(await proxy(policy=upstream.policy()))
    uploading = asyncio.create_task(peer.call("POST", body=bytes(8 << 20)))
    await until(lambda: upstream.requests and len(upstream.requests[0].body) >= 65535)
    assert (await peer.call("POST", body=bytes(1 << 20))).status == 200
    assert not uploading.done()
    uploading.cancel()


async def test_a_caller_that_leaves_resets_only_its_stream(proxy, http2_origin):
    upstream = await http2_origin(silent, 200)
    running = await proxy(policy=upstream.policy())
    wire = await running.connect()
    wire.send(request())
    await until(lambda: upstream.requests)
    wire.close()
    await until(lambda: upstream.requests[0].reset == 8)
    assert ((await running.call()).status, len(upstream.peers)) == (200, 1)


async def test_a_silent_connection_is_replaced(proxy, http2_origin):
    upstream = await http2_origin(200, silent, 200)
    running = await proxy(policy=upstream.policy("timeout: {attempt: 1100ms}"))
    assert [(await running.call()).status for _ in range(2)] == [200, 200]
    assert len(upstream.peers) == 2


@pytest.mark.parametrize("head_first", [False, True])
async def test_the_proxy_itself_keeps_a_grpc_deadline(proxy, http2_origin, caller, head_first):
    async def begin(peer, stream):
        if head_first:
            peer.headers(stream, [(":status", "200"), GRPC[0]])

    upstream = await http2_origin(begin)
    peer = await caller(await proxy(upstream))
    answer = await peer.end_of(peer.open(head("POST", more=[*GRPC, ("grpc-timeout", "300000u")]), False))
    assert answer.heads[-1]["grpc-status"] == "4"
    assert 0 < int(upstream.requests[0].heads[0]["grpc-timeout"].removesuffix("m")) <= 300
    await until(lambda: upstream.requests[0].reset == 8)


async def test_a_written_timeout_sees_a_grpc_upstream_that_stops_reading(proxy, http2_origin, caller):
    upstream = await http2_origin(stall)
    peer = await caller(await proxy(upstream, "timeout: 200ms"))
    answer = await peer.call("POST", more=GRPC, body=bytes(1 << 20))
    assert (answer.heads[0]["grpc-status"], answer.heads[0]["x-sidefuse-reason"]) == ("4", "timeout")


async def test_grpc_has_no_default_timeouts(proxy, http2_origin, caller):
    upstream = await http2_origin()
    peer = await caller(await proxy(policy=upstream.policy()))
    await peer.call("POST", more=GRPC)
    await peer.call("POST")
    assert ["x-request-timeout-ms" in each.heads[0] for each in upstream.requests] == [False, True]


async def test_grpc_to_an_http1_upstream_fails_alone(proxy, origin, caller):
    async def hello(request):
        return web.Response()

    peer = await caller(await proxy(await origin(hello)))
    fields = (await peer.call("POST", more=GRPC)).heads[0]
    assert (fields["grpc-status"], fields["grpc-message"]) == ("13", "The upstream does not speak HTTP/2")
    assert (await peer.call()).status == 200


async def test_tls_negotiates_the_version(proxy, http2_origin, tmp_path):
    ca = Authority(tmp_path)
    context = ca.server()
    context.set_alpn_protocols(["h2"])
    upstream = await http2_origin(tls=context)
    running = await proxy(policy=upstream.policy(upstream="tls: {ca: ca.pem}"))
    assert {answer.status for answer in await asyncio.gather(*[running.call() for _ in range(10)])} == {200}
    assert (len(upstream.peers), upstream.requests[0].heads[0][":scheme"]) == (1, "https")

    context.set_alpn_protocols(["http/1.1"])
    await running.apply(upstream.policy(upstream="tls: {ca: ca.pem}, protocol: http2"))
    assert (await running.call()).json()["detail"] == "The upstream does not offer HTTP/2"


async def test_a_websocket_takes_http1(proxy, origin, tmp_path):
    async def echo(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        return socket

    ca = Authority(tmp_path)
    inner = await proxy(
        await origin(echo), top=f"listen: {{address: '127.0.0.1:0', tls: {{{ca.write('a')}}}}}"
    )
    upstreams = (
        f"{{shop: {{endpoints: 'https://127.0.0.1:{inner.port}', tls: {{ca: ca.pem}}, protocol: http2}}}}"
    )
    running = await proxy("shop", top=f"upstreams: {upstreams}")
    async with ClientSession() as session, session.ws_connect(running.url) as socket:
        await socket.send_str("hello")
        assert await socket.receive_str() == "hello"
