"""An exception anywhere on the wire's part of a call is logged once, and ends that call as the proxy's fault.

Each kind of call is run once to learn which functions it enters, and then with each of them raising.
"""

import asyncio
import ssl
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import h11
import pytest
from httptools import HttpParserCallbackError

import proxy.http.connection as connection_module
from proxy.messages import Stream
from proxy.messages.reasons import FAULTS
from support.http2 import PREFACE, Peer, head
from support.pki import Authority
from support.wire import Wire, chunk, request, response, until

pytestmark = pytest.mark.logs_traceback

PROXY = Path(connection_module.__file__).parents[1]
WATCHED = tuple(
    str(PROXY / name)
    for name in ("http/", "messages/bodies.py", "upstream/multiplex.py", "upstream/sweeper.py")
)
BODY = bytes(200_000)
TOOL = 4

# These only pass the event loop's call on, inside the guard that is under test, or are that guard.
GUARDS = {
    *(f"Channel.{name}" for name in ("connection_made", "data_received", "eof_received", "connection_lost")),
    *(
        "Channel.defer",
        "Channel._catch_up",
        "Channel._finish",
    ),
    *("Channel.pause_writing", "Channel.resume_writing", "TlsLayer.pause_writing", "Batch._flush"),
    *(
        "Listener.new_protocol",
        "Arrival.connection_made",
        "ServerConnection._run",
        "ServerSession._run",
        "Upload._run",
        "Multiplex._open",
    ),
    *("ClientConnection.exchange", "ClientConnection._send_tunnel", "SentCall.run", "ServedCall.serve"),
}
# Nothing else could do in their place what these do. Whatever they call is tested.
RELEASES = {
    *(
        "Stream.close",
        "Pipe.close",
        "Replay.close",
        "Replay._forget",
        "Channel.let_go",
        "Channel.has_backlog",
        "end_call",
    ),
    *("ServerConnection._end", "ClientConnection._release", "SentCall._release", "Channel.abort"),
}
PASSES_ON = tuple(
    f"_SmallReads.{name}" for name in ("get_", "buffer_", "eof_", "pause_", "resume_", "connection_")
)


class Injected(OSError):
    """Of the kind that the event loop takes for the peer's doing, and does not log."""


@contextmanager
def watching(on_entry):
    def entered(code, offset):
        if (
            not code.co_filename.startswith(WATCHED)
            or code.co_qualname in GUARDS | RELEASES
            or code.co_qualname.startswith(PASSES_ON)
        ):
            return sys.monitoring.DISABLE
        return on_entry(code.co_qualname)

    sys.monitoring.use_tool_id(TOOL, "faults")
    sys.monitoring.register_callback(TOOL, sys.monitoring.events.PY_START, entered)
    sys.monitoring.set_events(TOOL, sys.monitoring.events.PY_START)
    try:
        yield
    finally:
        sys.monitoring.free_tool_id(TOOL)


async def answer_in_pieces(wire, seen):
    wire.send(b"HTTP/1.1 103 Early Hints\r\n\r\n")
    await wire.rest(seen)
    wire.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for piece in (chunk(BODY), chunk(b"end"), b"0\r\n\r\n"):
        await asyncio.sleep(0.002)
        wire.send(piece)


async def answer_in_frames(peer, stream):
    peer.headers(stream, [(":status", "103")])
    if (await peer.end_of(stream)).ended:
        peer.headers(stream, [(":status", "200")])
        await peer.upload(stream, BODY)


async def echo(wire, seen):
    wire.send(b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    while data := await wire.reader.read(100):
        wire.send(data)
    wire.close()


async def get(wire):
    return (await wire.call()).status


async def put(wire):
    wire.send(request("PUT", "/", {"Transfer-Encoding": "chunked"}))
    for piece in (chunk(BODY), chunk(b"end"), b"0\r\n\r\n"):
        await asyncio.sleep(0.002)
        wire.send(piece)
    return (await wire.response()).status


async def put_in_frames(wire):
    wire.send(PREFACE)
    peer = Peer(wire.reader, wire.writer)
    stream = peer.open(head("PUT"), False)
    upload = asyncio.create_task(peer.upload(stream, BODY))
    received = peer.streams[stream]
    await until(lambda: received.ended or received.reset is not None or peer.reading.done())
    upload.cancel()
    peer.close()
    return received.status if received.ended else None


async def tunnel(wire):
    wire.send(request(headers={"Connection": "Upgrade", "Upgrade": "websocket"}))
    if (status := (await wire.response_head()).status) == 101:
        wire.send(b"ping")
        await wire.reader.readexactly(4)
    return status


@pytest.mark.parametrize(
    ("make_call", "step", "secure"),
    [
        (get, response(200, b"small"), False),
        (get, response(200, b"small"), True),
        (put, answer_in_pieces, False),
        (put_in_frames, answer_in_frames, False),
        (tunnel, echo, False),
    ],
    ids=["small", "tls", "streamed", "http2", "tunnel"],
)
async def test_an_exception_in_any_function_ends_its_call_alone(
    make_call, step, secure, proxy, origin_at, http2_origin, tmp_path, caplog
):
    authority = Authority(tmp_path)
    if step is answer_in_frames:
        upstream, settings = await http2_origin(step), "protocol: http2"
    else:
        upstream = await origin_at(step, tls=authority.server() if secure else None)
        settings = "tls: {ca: ca.pem}" if secure else ""
    listen = f"listen: {{address: '127.0.0.1:0', tls: {{{authority.write('own')}}}}}" if secure else ""
    policy = f"""
        {listen}
        limits: {{buffers: {"64MiB" if make_call is get else "4MiB"}}}
        upstreams: {{shop: {{endpoints: '{upstream.url}', {settings}}}}}
        routes: [{{name: main, upstream: shop, concurrency: 5}}]
    """
    context = authority.client() if secure else None

    async def run(on_entry):
        running = await proxy(policy=policy)
        frontend, state, status = running.sidecar.frontend, running.state(), None
        caplog.clear()
        with watching(on_entry):
            async with asyncio.timeout(5):
                with suppress(ConnectionError, EOFError, ssl.SSLError, h11.ProtocolError):
                    wire = Wire(*await asyncio.open_connection("127.0.0.1", running.port, ssl=context))
                    try:
                        status = await make_call(wire)
                    finally:
                        wire.close()
            await until(lambda: frontend.connections == state.traffic.in_flight == 0, 5)
        await until(lambda: frontend.allowance.used == state.permits.taken == 0, 5)
        assert not FAULTS & set(state.traffic.failures)
        await asyncio.wait_for(running.sidecar.abort(), 5)
        await until(lambda: not getattr(upstream, "open", None), 5)
        await until(lambda: all(peer.reading.done() for peer in getattr(upstream, "peers", ())), 5)
        return status, [record.exc_info[1] for record in caplog.records if record.exc_info]

    functions = {}
    await run(lambda name: None)  # Imports and caches run only once.
    usual, _ = await run(functions.setdefault)
    assert usual in (101, 200)
    assert len(functions) > 50

    for function in functions:
        raised = []

        def fail(name, function=function, raised=raised):
            if name == function and not raised:
                raised.append(Injected(name))
                raise raised[0]

        print("raising in", function)
        status, logged = await run(fail)
        # llhttp's binding wraps what a callback raises.
        assert [e.__context__ if isinstance(e, HttpParserCallbackError) else e for e in logged] == raised
        assert status in (None, 500, usual)


def test_a_callback_that_fails_at_a_close_holds_up_no_other(caplog):
    body, released = Stream(None), []
    body.on_close(lambda: 1 / 0)
    body.on_close(lambda: released.append(True))
    body.close()
    assert released == [True]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


# Compiled code cannot be watched, so this test belongs to the run on the source alone.
test_an_exception_in_any_function_ends_its_call_alone.__test__ = connection_module.__file__.endswith(".py")
