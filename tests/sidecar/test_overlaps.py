"""Calls in which two things overlap: an upload and its answer, two routes, a hedge and a retry."""

import asyncio
import gc
import random
import sys
import tracemalloc

from support.origins import after, hang, hang_up
from support.wire import chunk, request, response, until

CHUNKED_PUT = b"PUT / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}


def with_spare(first, spare, main="", more=""):
    return f"""
    routes:
      - {{name: main, upstream: "{first.url}", retry: off,
         fallback: [{{route: spare, methods: [GET, PUT]}}], {main}}}
      - {{name: spare, match: off, upstream: "{spare.url}", {more}}}
    """


async def test_a_fallback_route_gets_all_of_an_upload_or_none(proxy, raw_origin):
    """The first upstream fails early, with a body that it ends only once it has read the upload."""

    async def refuse_and_read_on(wire, head):
        wire.send(b"HTTP/1.1 503 X\r\nTransfer-Encoding: chunked\r\n\r\n")
        await wire.rest(head)
        wire.send(b"0\r\n\r\n")

    first, spare = await raw_origin(refuse_and_read_on), await raw_origin(200)
    running = await proxy(policy=with_spare(first, spare))
    body = random.Random(1).randbytes(3 << 20)
    for _ in range(5):
        wire = await running.connect()
        wire.send(CHUNKED_PUT + chunk(body) + b"0\r\n\r\n")
        await asyncio.wait_for(wire.response_head(), 10)
    assert {len(each.body) for each in spare.requests} <= {0, len(body)}


async def test_an_upload_that_was_accepted_early_outlives_its_caller(proxy, raw_origin):
    left = asyncio.Event()

    async def accept_and_read_later(wire, head):
        wire.send(response(202))
        await left.wait()
        while len(head.body) < 2 << 20:
            head.body += await wire.piece()
            await asyncio.sleep(0.02)

    upstream = await raw_origin(accept_and_read_later)
    running = await proxy(upstream)
    wire = await running.connect()
    wire.send(request("POST", body=bytes(2 << 20)))
    assert (await wire.response("POST")).status == 202
    left.set()
    wire.close()  # After all that it has written.
    await until(lambda: len(upstream.requests[0].body) == 2 << 20 or not upstream.open)
    assert len(upstream.requests[0].body) == 2 << 20


async def test_a_callers_deadline_is_not_held_against_a_fallback_route(proxy, raw_origin):
    first, spare = await raw_origin(hang), await raw_origin(after(0.4, 200))
    running = await proxy(policy=with_spare(first, spare, "timeout: 500ms", "timeout: 500ms"))
    await running.call(headers={"X-Request-Timeout-Ms": "700"})
    assert running.state("spare").breaker.failures == 0


async def test_a_call_gets_one_free_resend_in_all(proxy, raw_origin):
    upstream = await raw_origin(after(0.2, 200))
    running = await proxy(upstream, "retry: {attempts: 3, backoff: 0s}")
    await asyncio.gather(*[running.call() for _ in range(8)])
    await asyncio.sleep(0.3)  # One connection stays idle, which shows that the others may be used.
    await asyncio.gather(*[running.call() for _ in range(7)])
    upstream.play(hang_up)
    await running.call()
    assert len(upstream.requests) - 15 == 4


async def test_max_attempts_counts_hedges(proxy, raw_origin):
    upstream = await raw_origin(after(0.1, 503))
    running = await proxy(upstream, "hedge: 10ms")
    await running.call(headers={"X-Sidefuse-Max-Attempts": "2"})
    assert len(upstream.requests) == 2


async def test_an_idle_connection_holds_nothing_of_its_last_call(proxy, raw_origin):
    upstream = await raw_origin(response(200, bytes(60_000)))
    running = await proxy(upstream)
    wires = [await running.connect() for _ in range(20)]
    tracemalloc.start()
    for wire in wires:
        await wire.call("POST", body=bytes(60_000))
    upstream.requests.clear()
    await asyncio.sleep(0.05)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / len(wires) < 30_000


async def test_a_caller_that_waits_for_100_meets_the_deadline(proxy, raw_origin):
    running = await proxy(await raw_origin(hang), "timeout: {total: 200ms, idle: 2s}")
    wire = await running.connect()
    wire.send(b"POST / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n")
    assert (await wire.response("POST")).status == 504
    assert running.breaker.failures == 1


async def test_an_upload_that_has_ended_does_not_restart_the_deadline(proxy, raw_origin):
    upstream = await raw_origin(after(0.6, 200), hang)
    running = await proxy(upstream, "timeout: 1s\nconcurrency: {max: 1, queue: 1}")
    first = asyncio.create_task(running.call())
    await until(lambda: upstream.requests)
    wire = await running.connect()
    wire.send(CHUNKED_PUT + chunk(b"x") + b"0\r\n\r\n")
    answer = await wire.response()
    await first
    assert answer.json()["attempts"][0]["ms"] < 900


async def test_callers_that_half_close_busy_tunnels(proxy, raw_origin):
    async def firehose(wire, head):
        wire.send(b"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        while not wire.writer.is_closing():
            wire.send(bytes(100))
            await asyncio.sleep(0)

    running = await proxy(await raw_origin(firehose))
    for _ in range(10):
        wires = [await running.connect() for _ in range(10)]
        for wire in wires:
            wire.send(request(headers=UPGRADE))
            await wire.response_head()
        for wire in wires:
            wire.send(bytes(300000))
            wire.writer.write_eof()
        await until(lambda: not running.sidecar.frontend.connections)
        assert sys.exc_info()[0] is None
        for wire in wires:
            wire.close()
    await asyncio.sleep(0.1)
    gc.collect()


async def test_a_fallback_route_that_is_slow_to_begin_gets_no_tail_of_an_upload(proxy, raw_origin):
    async def refuse_and_read_on(wire, head):
        wire.send(b"HTTP/1.1 503 X\r\nTransfer-Encoding: chunked\r\n\r\n")
        await wire.rest(head)

    first, spare = await raw_origin(503, refuse_and_read_on), await raw_origin(after(0.3, 200), 200)
    running = await proxy(policy=with_spare(first, spare, more="concurrency: {max: 1, queue: 1, wait: 5s}"))
    ahead = asyncio.create_task(running.call())
    await until(lambda: spare.requests)
    wire = await running.connect()
    wire.send(CHUNKED_PUT + chunk(b"first"))
    await until(lambda: running.state("spare").permits.queued or ahead.done())
    wire.send(chunk(bytes(2 << 20)) + b"0\r\n\r\n")
    assert (await wire.response()).status == 200
    assert len(spare.requests[1].body) == 5 + (2 << 20)
