"""The status for each way that a call can end, as seen by grpcio's client with its retries on."""

import asyncio
import json
import signal

import grpc
import pytest
from grpc import StatusCode

from support.grpcs import error_of
from support.http2 import Http2Origin
from support.wire import until

pytestmark = pytest.mark.grpcio

# The policy of gRFC A6's example.
RETRIES = {
    "maxAttempts": 4,
    "initialBackoff": "0.01s",
    "maxBackoff": "0.01s",
    "backoffMultiplier": 1,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
HEAD = [(":status", "200"), ("content-type", "application/grpc")]
REFUSED_STREAM = 7

# From PROTOCOL-HTTP2.md, "Errors". A code that it does not know is as INTERNAL_ERROR (RFC 9113, section 7).
RESETS = dict.fromkeys([0, 1, 2, 3, 4, 5, 6, 9, 10, 13, 99], StatusCode.INTERNAL) | {
    8: StatusCode.CANCELLED,
    11: StatusCode.RESOURCE_EXHAUSTED,
    12: StatusCode.PERMISSION_DENIED,
}


@pytest.fixture
async def upstream():
    """It reads each request, sends what `after` says, and then does `end(peer, stream)`."""
    origins = []

    async def start(end, after="nothing"):
        async def step(peer, stream):
            await peer.end_of(stream)
            if after != "nothing":
                peer.headers(stream, HEAD)
                if after == "a message":
                    peer.data(stream, bytes(5))
                await asyncio.sleep(0.02)
            end(peer, stream)

        origins.append(Http2Origin([step], {}))
        await origins[-1].start(None)
        return origins[-1]

    yield start
    for origin in origins:
        origin.server.close()
        for peer in origin.peers:
            peer.close()


async def write_through(to):
    port = getattr(to, "port", to)
    config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": RETRIES}]})
    options = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 1), ("grpc.service_config", config)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        return (await error_of(channel.unary_unary("/shop.Orders/Pay")(b"100", timeout=20))).code()


def hang_up(peer, _stream):
    peer.writer.close()


@pytest.mark.parametrize("after", ["nothing", "a head", "a message"])
async def test_a_reset_maps_as_the_spec_says(upstream, proxy, after):
    codes = list(RESETS)
    origin = await upstream(lambda peer, stream: peer.reset(stream, codes.pop(0)), after)
    running = await proxy(policy=origin.policy("breaker: off"))
    assert {code: await write_through(running) for code in RESETS} == RESETS
    assert len(origin.requests) == len(RESETS)
    assert running.state().traffic.grpc == {
        "grpc_internal": 11,
        "grpc_cancelled": 1,
        "grpc_resource_exhausted": 1,
        "grpc_permission_denied": 1,
    }


async def test_a_reset_behind_a_head_that_was_held(upstream, proxy):
    origin = await upstream(lambda peer, stream: peer.reset(stream, 11), "a head")
    running = await proxy(policy=origin.policy("idempotent: always, retry: off"))
    assert await write_through(running) == StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("after", ["nothing", "a head", "a message"])
async def test_a_write_whose_connection_is_lost_is_sent_once(upstream, proxy, after):
    origin = await upstream(hang_up, after)
    assert await write_through(await proxy(policy=origin.policy())) == StatusCode.INTERNAL
    assert len(origin.requests) == 1


@pytest.mark.parametrize(
    ("end", "route"),
    [
        (hang_up, "idempotent: always, retry: off"),
        (lambda peer, stream: peer.reset(stream, REFUSED_STREAM), "retry: off"),
    ],
    ids=["repeatable", "refused"],
)
async def test_the_client_still_retries_what_is_safe(upstream, proxy, end, route):
    running = await proxy(policy=(await upstream(end)).policy(route))
    assert await write_through(running) == StatusCode.UNAVAILABLE
    assert running.state().traffic.grpc == {"grpc_unavailable": 4}


async def test_a_write_that_times_out_is_sent_once(upstream, proxy):
    origin = await upstream(lambda peer, stream: None)
    assert (
        await write_through(await proxy(policy=origin.policy("timeout: 500ms")))
        == StatusCode.DEADLINE_EXCEEDED
    )
    assert len(origin.requests) == 1


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500, 502, 503, 504])
async def test_an_answer_in_plain_http_is_counted_as_the_client_reads_it(upstream, proxy, status):
    origin = await upstream(lambda peer, stream: peer.answer(stream, status))
    running = await proxy(policy=origin.policy())
    code = await write_through(running)
    assert code == await write_through(origin.server.sockets[0].getsockname()[1])
    assert list(running.state().traffic.grpc) == [f"grpc_{code.name.lower()}"]


async def test_a_write_that_a_shutdown_cuts_is_not_retried(upstream, running):
    origin = await upstream(lambda peer, stream: None)
    process = await running(policy=origin.policy())
    write = asyncio.create_task(write_through(process))
    await until(lambda: origin.requests)
    process.signal()
    await process.line("shutting down")
    process.signal(signal.SIGINT)
    assert await write == StatusCode.INTERNAL
    assert await process.exit_status() == 1
