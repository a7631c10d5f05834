"""HTTP/2 from callers, on its way to an HTTP/1.1 upstream."""

import asyncio
import os
import random

import pytest
from aiohttp import web
from hpack import Decoder
from hyperframe import frame as f
from hypothesis import given
from hypothesis import strategies as st

from proxy.http.v2.fields import block_of
from proxy.messages import NO_HEADERS
from support.http2 import PREFACE, head
from support.origins import hang
from support.wire import chunk, response, until

PROTOCOL_ERROR, FLOW_CONTROL_ERROR, FRAME_SIZE_ERROR, REFUSED, CANCEL, COMPRESSION_ERROR = 1, 3, 6, 7, 8, 9
CALM = 11


async def test_a_call_goes_on_as_http1(proxy, raw_origin, caller):
    upstream = await raw_origin(response(201, b"made", {"X-Answer": "yes", "Keep-Alive": "timeout=5"}))
    peer = await caller(await proxy(upstream))
    answer = await peer.call("POST", "/a?b", [("cookie", "a=1"), ("x", "y"), ("cookie", "b=2")], b"order")
    assert (answer.body, answer.heads) == (
        b"made",
        [{":status": "201", "content-length": "4", "x-answer": "yes"}],
    )
    [request] = upstream.requests
    assert request.body == b"order"
    assert [request.header(name) for name in ("host", "cookie", "via")] == [
        "shop.test",
        "a=1; b=2",
        "2.0 sidefuse",
    ]


async def test_large_bodies_and_heads(proxy, origin, caller):
    async def echo(request):
        return web.Response(body=await request.read(), headers={f"X-{n}": "v" * 5000 for n in range(8)})

    peer = await caller(await proxy(await origin(echo)))
    bodies = [os.urandom(size) for size in (1, 65536, 81921, 3 << 20)]
    more = [(f"x-{n}", "v" * 5000) for n in range(8)]
    answers = await asyncio.gather(*[peer.call("PUT", "/", more, body) for body in bodies])
    assert [answer.body for answer in answers] == bodies
    assert answers[0].heads[0]["x-7"] == "v" * 5000


async def test_interim_answers_trailers_and_head(proxy, raw_origin, caller):
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"x") + b"0\r\nSum: 1\r\n\r\n"
    upstream = await raw_origin(
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + chunked, b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"
    )
    peer = await caller(await proxy(upstream))
    assert (await peer.call()).heads == [{":status": "103"}, {":status": "200"}, {"sum": "1"}]
    answer = await peer.call("HEAD")
    assert (answer.heads[0]["content-length"], answer.body) == ("9", b"")


def replaced(name, value):
    return [(key, value if key == name else old) for key, old in head()]


SMUGGLING = [
    *[head(more=[("x", f"a{bad}b: c")]) for bad in ("\r\n", "\r", "\n", "\0", "\x01")],
    *[head(more=[(name, "v")]) for name in ("a\r\nb", "a: b", "a b", "", "Upper", ":other", "é")],
    *[
        head(more=[(name, "close")])
        for name in ("connection", "keep-alive", "upgrade", "proxy-connection", "te")
    ],
    head(more=[("transfer-encoding", "chunked")]),
    head(more=[("host", "other.test")]),
    head(more=[(":path", "/second")]),
    head(more=[("cookie", "a\r\nb: c")]),
    *[head("POST", more=[("content-length", length)]) for length in ("5", "-1", "+0", "0, 0")],
    *[
        replaced(":path", path)
        for path in ("/ HTTP/1.1\r\nA: b", "/a b", "/a ", "", "http://other.test/", "/#")
    ],
    *[replaced(":method", method) for method in ("GET /other", "GET\r\n", " GET", "", "PRI")],
    *[replaced(":authority", host) for host in ("a\r\nb: c", "user@shop.test", "a/b", "a b")],
    [("x", "first"), *head()],
    [field for field in head() if field[0] != ":authority"],
]


async def test_no_request_can_smuggle(proxy, raw_origin, caller):
    upstream = await raw_origin()
    peer = await caller(await proxy(upstream))
    streams = [peer.open(fields) for fields in SMUGGLING]
    answers = [await peer.end_of(stream) for stream in streams]
    assert [fields for fields, answer in zip(SMUGGLING, answers, strict=True) if answer.status != 400] == []
    assert upstream.accepted == 0
    assert (await peer.end_of(peer.open([(":method", "CONNECT"), (":authority", "a:1")]))).status == 405
    assert (await peer.call(more=[("host", "shop.test")])).status == 200


@pytest.mark.parametrize("rest", [b"", b"def" + b"GET /second HTTP/1.1\r\nHost: a\r\n\r\n", None])
async def test_a_body_that_breaks_its_word_never_arrives_whole(proxy, raw_origin, caller, rest):
    upstream = await raw_origin()
    peer = await caller(await proxy(upstream))
    stream = peer.open(head("POST", more=[] if rest is None else [("content-length", "6")]), False)
    peer.data(stream, b"abc")
    await until(lambda: upstream.requests)
    if rest is None:
        peer.headers(stream, [("sum", "1\r\n\r\nGET /second HTTP/1.1")], True)
    else:
        peer.data(stream, rest, True)
    answer = await peer.end_of(stream)
    assert (answer.heads, answer.reset) == ([], PROTOCOL_ERROR)
    await until(lambda: not upstream.open)
    assert len(upstream.requests) == 1
    assert (await peer.call()).status == 200


async def test_a_broken_answer_never_looks_complete(proxy, raw_origin, caller):
    async def breaks(wire, request):
        wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"part"))
        await until(lambda: peer.streams[1].body)
        wire.close()

    peer = await caller(await proxy(await raw_origin(breaks)))
    answer = await peer.call()
    assert (answer.body, answer.ended, answer.reset) == (b"part", False, 2)


async def test_a_stalled_stream_holds_up_no_other(proxy, origin, caller):
    sent = 0

    async def endless(request):
        nonlocal sent
        if request.path == "/small":
            return web.Response(body=b"x" * 200_000)
        answer = web.StreamResponse()
        await answer.prepare(request)
        while sent < 1 << 30:
            await answer.write(bytes(65536))
            sent += 65536
        return answer

    running = await proxy(await origin(endless))
    peer = await caller(running)
    peer.stalled.add(peer.open())
    await until(lambda: len(peer.streams[1].body) == 65535)
    for _ in range(5):
        assert len((await peer.call(path="/small")).body) == 200_000
    assert sent < 32 << 20  # The kernel's buffers hold most of that.
    peer.reset(1, CANCEL)
    await until(lambda: not running.sidecar.running_calls)


async def test_a_stream_that_waits_its_turn_on_a_slow_connection_is_not_idle(proxy, raw_origin, caller):
    peer = await caller(await proxy(await raw_origin(response(200, bytes(60_000))), "timeout: {idle: 1s}"))
    peer.returns_window = False
    streams = [peer.open() for _ in range(35)]
    for _ in streams:
        await asyncio.sleep(0.05)
        peer.send(f.WindowUpdateFrame(0, 60_000))
    assert [len((await peer.end_of(stream)).body) for stream in streams] == [60_000] * 35
    # Once the connection has stopped, it is.
    answers = await asyncio.gather(peer.call(), peer.call())
    assert {answer.reset for answer in answers} == {None, 2}


async def test_a_caller_may_give_its_window_back_in_small_steps(proxy, raw_origin, caller):
    size = 8 << 20
    peer = await caller(await proxy(await raw_origin(response(200, bytes(size)))), {4: size})
    peer.send(f.WindowUpdateFrame(0, size))
    peer.stalled.add(stream := peer.open())
    await peer.end_of(stream)
    peer.send(*[f.WindowUpdateFrame(0, 4096), f.WindowUpdateFrame(stream, 4096)] * (size // 4096))
    probe = peer.open(head("HEAD"))
    await until(lambda: peer.streams[probe].ended or peer.goaways)
    assert peer.goaways == []


async def test_a_continue_reaches_a_caller_whose_connection_is_busy(proxy, raw_origin, caller):
    interim = b"HTTP/1.1 100 Continue\r\n\r\n"

    async def invite(wire, request):
        wire.send(interim * 3 + response(200, b""))

    running = await proxy(await raw_origin(response(200, bytes(16 << 20)), invite))
    peer = await caller(running, {4: 1 << 30})
    peer.send(f.WindowUpdateFrame(0, 1 << 30))
    peer.writer.transport.pause_reading()
    peer.open()
    await asyncio.sleep(0.3)  # The kernel's buffers fill.
    stream = peer.open(head(more=[("expect", "100-continue")]))
    await asyncio.sleep(0.2)
    peer.writer.transport.resume_reading()
    statuses = [each[":status"] for each in (await peer.end_of(stream)).heads]
    assert (statuses[0], statuses[-1]) == ("100", "200")


async def test_limits_refuse_one_stream_alone(proxy, raw_origin, caller):
    upstream = await raw_origin(hang)
    running = await proxy(upstream, top="limits: {header: 20KiB, streams: 2}")
    peer = await caller(running)
    assert (await peer.call(more=[("x", "v" * 30_000)])).status == 431
    refusal = await peer.call("POST", more=[("content-type", "application/grpc"), ("x", "v" * 30_000)])
    assert (refusal.status, refusal.heads[0]["grpc-status"]) == (200, "8")
    first, _, third = peer.open(), peer.open(), peer.open()
    assert (await peer.end_of(third)).reset == REFUSED
    await until(lambda: len(upstream.requests) == 2)
    upstream.play(200)
    peer.reset(first, CANCEL)
    assert (await peer.call()).status == 200
    assert (peer.settings[3], peer.goaways) == (2, [])


def resets(peer):
    for _ in range(3000):
        peer.reset(peer.open(), CANCEL)


def resets_after_data(peer):
    for _ in range(3000):
        stream = peer.open(head("POST"), end=False)
        peer.data(stream, b"x", True)
        peer.reset(stream, CANCEL)


def overflow_by_settings(peer):
    peer.send(f.WindowUpdateFrame(peer.open(end=False), 2**30), f.SettingsFrame(0, {4: 2**30}))


def repeat(frame, opening=None):
    def act(peer):
        if opening is not None:
            peer.send(
                f.HeadersFrame(
                    1, block_of([(k.encode(), v.encode()) for k, v in head()], NO_HEADERS), flags=opening
                )
            )
        peer.send(*[frame] * 3000)

    return act


@pytest.mark.parametrize(
    ("act", "code"),
    [
        (resets, CALM),
        (resets_after_data, CALM),
        (repeat(f.PingFrame(0)), CALM),
        (repeat(f.SettingsFrame(0)), CALM),
        (repeat(f.PriorityFrame(1)), CALM),
        (repeat(f.WindowUpdateFrame(0, 1)), CALM),
        (repeat(f.DataFrame(1), ["END_HEADERS"]), CALM),
        (repeat(f.ContinuationFrame(1), []), CALM),
        (repeat(f.ContinuationFrame(1, b"x" * 200), []), CALM),
        (lambda peer: peer.open(head(more=[("x", "v" * 4000)] * 100)), CALM),
        (repeat(f.PingFrame(0), []), PROTOCOL_ERROR),
        (lambda peer: peer.data(9, b"x"), PROTOCOL_ERROR),
        (lambda peer: peer.headers(2, head()), PROTOCOL_ERROR),
        (lambda peer: peer.send(f.HeadersFrame(1, b"\xff", flags=["END_HEADERS"])), COMPRESSION_ERROR),
        (lambda peer: peer.send(f.WindowUpdateFrame(0, 2**31 - 1)), FLOW_CONTROL_ERROR),
        (overflow_by_settings, FLOW_CONTROL_ERROR),
        (lambda peer: peer.data(1, bytes(16385)), FRAME_SIZE_ERROR),
    ],
)
async def test_a_flood_or_a_violation_ends_the_connection(proxy, raw_origin, caller, act, code):
    running = await proxy(await raw_origin())
    peer = await caller(running)
    act(peer)
    await peer.closed()
    assert [each for _, each in peer.goaways] == [code]
    await until(lambda: not running.sidecar.frontend.connections and not running.sidecar.running_calls)
    assert (await (await caller(running)).call()).status == 200


async def test_a_caller_may_cancel_any_number_of_running_calls(proxy, http2_origin, caller):
    running = await proxy(
        policy=(await http2_origin(lambda *_: asyncio.Event().wait())).policy("breaker: off")
    )
    peer = await caller(running)
    for _ in range(40):
        streams = [peer.open(head("POST"), end=False) for _ in range(100)]
        for stream in streams:
            peer.data(stream, b"x", True)
        await until(lambda: running.sidecar.running_calls == 100)
        for stream in streams:
            peer.reset(stream, CANCEL)
        await until(lambda: not running.sidecar.running_calls)
    assert not peer.goaways


async def test_no_run_of_frames_leaves_anything_behind(proxy, http2_origin, caller):
    running = await proxy(policy=(await http2_origin()).policy("breaker: off"))
    draw = random.Random(1)
    for _ in range(150):
        peer = await caller(running)
        for _ in range(draw.randrange(1, 30)):
            stream, end = (
                peer.open(head(draw.choice(["GET", "POST"])), draw.random() < 0.3),
                draw.random() < 0.5,
            )
            stream = draw.choice([stream, draw.randrange(1, stream + 1, 2)])
            match draw.randrange(6):
                case 0 | 1:
                    peer.data(stream, bytes(draw.choice([0, 1, 16384])), end)
                case 2:
                    peer.headers(stream, draw.choice([[("sum", "1")], head()]), end)
                case 3:
                    peer.reset(stream, CANCEL)
                case 4 if end and not peer.writer.is_closing():
                    payload = draw.randbytes(draw.choice([0, 1, 4, 6, 8]))
                    start = bytes([0, 0, len(payload), draw.randrange(11), draw.randrange(64)])
                    peer.writer.write(start + draw.choice([0, stream]).to_bytes(4) + payload)
                case _:
                    await asyncio.sleep(0)
        peer.close()
    assert (await (await caller(running)).call()).status == 200
    await until(lambda: running.sidecar.frontend.connections == 1 and not running.state().traffic.in_flight)
    assert running.sidecar.frontend.allowance.used == 0


async def test_a_head_must_arrive_in_time(proxy, raw_origin, caller):
    peer = await caller(await proxy(await raw_origin(), top="limits: {header_timeout: 100ms}"))
    peer.send(f.HeadersFrame(1, b""))
    await peer.closed()
    assert peer.goaways == [(0, PROTOCOL_ERROR)]


async def test_a_preface_may_come_byte_by_byte(proxy, raw_origin):
    running = await proxy(await raw_origin())
    reader, writer = await asyncio.open_connection("127.0.0.1", running.port)
    for byte in PREFACE + f.SettingsFrame(0).serialize() + f.PingFrame(0, b"12345678").serialize():
        writer.write(bytes([byte]))
        await asyncio.sleep(0.001)
    assert await reader.readuntil(b"12345678")
    writer.close()


async def test_a_drain_serves_the_requests_that_were_on_their_way(proxy, raw_origin, caller):
    running = await proxy(await raw_origin())
    peer = await caller(running)
    peer.answers_pings = False
    running.sidecar.frontend.draining = True
    assert (await peer.call()).status == 200
    assert peer.goaways == [(2**31 - 1, 0)]
    late = peer.open(head("POST"), False)
    peer.send(f.PingFrame(0, b"sidefuse", flags=["ACK"]))
    assert (await peer.call()).reset == REFUSED
    peer.data(late, b"x", True)
    assert (await peer.end_of(late)).status == 200
    await peer.closed()
    assert peer.goaways[1:] == [(late, 0)]


@given(st.lists(st.tuples(st.binary(max_size=200), st.integers(0, 20_000).map(bytes)), max_size=4))
def test_hpack_reads_what_is_written(fields):
    assert Decoder(1 << 20).decode(block_of(fields, NO_HEADERS), raw=True) == fields
