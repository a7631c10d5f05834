"""The kinds of fault that h2spec looks for, and the other places where the two versions of HTTP meet."""

import asyncio

import pytest
from hyperframe import frame as f

from proxy.http.v2 import frames
from support.http2 import head
from support.origins import hang
from support.pki import Authority, secure_wire
from support.wire import response, until


async def last_words(peer):
    await peer.closed()
    return peer.goaways[-1][1]


async def reset_of(peer, stream):
    await until(lambda: peer.streams[stream].reset is not None)
    return peer.streams[stream].reset


@pytest.mark.parametrize("how", ["ended", "reset", "answered"])
async def test_data_after_the_end_resets_only_its_stream(raw_origin, proxy, caller, how):
    upstream = await raw_origin(200 if how == "answered" else hang)
    peer = await caller(await proxy(upstream))
    stream = peer.open(head("POST"), end=how != "reset")
    await until(lambda: upstream.requests)
    if how == "reset":
        peer.reset(stream, frames.CANCEL)
    elif how == "answered":
        await peer.end_of(stream)
    peer.data(stream, b"late")
    assert await reset_of(peer, stream) == frames.STREAM_CLOSED
    upstream.play(200)
    assert (await peer.call()).status == 200


@pytest.mark.parametrize("is_reset", [False, True])
async def test_a_head_after_the_end_resets_its_stream(raw_origin, proxy, caller, is_reset):
    peer = await caller(await proxy(await raw_origin(hang)))
    stream = peer.open(end=not is_reset)
    if is_reset:
        peer.reset(stream, frames.CANCEL)
    peer.headers(stream, head(), True)
    assert await reset_of(peer, stream) == frames.STREAM_CLOSED


@pytest.mark.parametrize(("again", "code"), [(5, frames.STREAM_CLOSED), (3, frames.PROTOCOL_ERROR)])
async def test_a_stream_opens_once_and_in_order(raw_origin, proxy, caller, again, code):
    peer = await caller(await proxy(await raw_origin()))
    peer.headers(5, head(), True)
    await peer.end_of(5)
    peer.headers(again, head(), True)
    assert await last_words(peer) == code


async def test_frames_that_cross_a_reset_are_ignored_however_many_resets_follow(raw_origin, proxy, caller):
    peer = await caller(await proxy(await raw_origin()))
    for _ in range(300):
        last = peer.open(head("POST", more=[("Upper", "case")]), end=False)
        await asyncio.sleep(0)
    await reset_of(peer, last)
    codes = [peer.streams[stream].reset for stream in (1, last)]
    for stream in (1, last):
        peer.data(stream, b"crossed")
        peer.headers(stream, [("sum", "1")], True)
    assert (await peer.call()).status == 200
    assert [peer.streams[stream].reset for stream in (1, last)] == codes


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (frames.head(5, frames.PRIORITY_FRAME, 0, 0) + frames.word(1) + b"\0", frames.PROTOCOL_ERROR),
        (frames.head(5, frames.PRIORITY_FRAME, 0, 1) + frames.word(1) + b"\0", frames.PROTOCOL_ERROR),
        (frames.head(4, frames.PRIORITY_FRAME, 0, 1) + frames.word(0), frames.FRAME_SIZE_ERROR),
        (frames.head(6, frames.HEADERS, 0x25, 1) + frames.word(1) + b"\0\x82", frames.PROTOCOL_ERROR),
    ],
)
async def test_a_bad_priority_ends_the_connection(raw_origin, proxy, caller, data, code):
    peer = await caller(await proxy(await raw_origin()))
    peer.writer.write(data)
    assert await last_words(peer) == code


async def test_a_window_that_overflows_resets_only_its_stream(raw_origin, proxy, caller):
    peer = await caller(await proxy(await raw_origin()))
    stream = peer.open(head("POST"), end=False)
    peer.send(f.WindowUpdateFrame(stream, frames.LARGEST))
    assert await reset_of(peer, stream) == frames.FLOW_CONTROL_ERROR
    assert (await peer.call()).status == 200


@pytest.mark.parametrize(
    "fields",
    [head(more=[("Upper", "case")]), head(more=[("connection", "close")]), head()[1:], head() + head()[:1]],
)
async def test_a_malformed_request_is_told_why_and_reset(raw_origin, proxy, caller, fields):
    peer = await caller(await proxy(await raw_origin()))
    answer = await peer.end_of(peer.open(fields))
    assert (answer.status, answer.reset, answer.ended) == (400, frames.PROTOCOL_ERROR, False)
    assert b"bad_request" in answer.body


@pytest.mark.parametrize("is_secure", [False, True])
async def test_a_bad_preface_gets_no_answer_of_http1(raw_origin, proxy, tmp_path, is_secure):
    authority = Authority(tmp_path)
    listen = f"listen: {{main: {{address: '127.0.0.1:0', tls: {{{authority.write('proxy')}}}}}}}"
    sidecar = await proxy(await raw_origin(), top=listen * is_secure)
    wire = await (secure_wire(sidecar, authority.client()) if is_secure else sidecar.connect())
    wire.send(b"SOME OTHER PROTOCOL\r\n\r\n")
    assert await wire.is_closed()
    assert sidecar.sidecar.frontend.refused == {400: 1}


@pytest.mark.parametrize("pause", [0, 0.005])
async def test_a_get_that_ends_with_an_empty_data_frame_has_no_body(raw_origin, proxy, caller, pause):
    upstream = await raw_origin()
    peer = await caller(await proxy(upstream))
    await peer.call()
    stream = peer.open(end=False)
    if pause:
        await asyncio.sleep(pause)
    peer.data(stream, b"", True)
    assert (await peer.end_of(stream)).status == 200
    assert [upstream.requests[1].header(name) for name in ("Transfer-Encoding", "Content-Length")] == [
        None
    ] * 2


async def test_a_get_whose_body_comes_much_later_is_still_sent(raw_origin, proxy, caller):
    upstream = await raw_origin()
    peer = await caller(await proxy(upstream))
    stream = peer.open(end=False)
    await until(lambda: upstream.requests)
    peer.data(stream, b"query", True)
    assert (await peer.end_of(stream)).status == 200
    assert upstream.requests[0].body == b"query"


@pytest.mark.parametrize("after_request", [False, True])
async def test_a_goaway_that_requires_http1_is_heeded(proxy, after_request):
    async def serve(reader, writer):
        if (await reader.readuntil(b"\r\n\r\n")).startswith(b"PRI"):
            writer.write(f.SettingsFrame(0).serialize())
            if after_request:
                await reader.readuntil(b":method")
            writer.write(f.GoAwayFrame(0, 0, frames.HTTP_1_1_REQUIRED).serialize())
            await reader.read()
        else:
            writer.write(response(200, b"old", {"Connection": "close"}))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        sidecar = await proxy(
            policy=f"""
            upstreams: {{shop: {{endpoints: '{url}', protocol: http2}}}}
            routes: [{{name: main, upstream: shop, retry: off}}]
            """
        )
        assert (await sidecar.call("POST")).body == b"old"


async def test_any_token_is_a_method(http2_origin, proxy, caller):
    upstream = await http2_origin()
    peer = await caller(await proxy(policy=upstream.policy()))
    assert (await peer.call("LIST")).status == 200
    assert upstream.requests[0].heads[0][":method"] == "LIST"
