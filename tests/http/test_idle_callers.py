"""At `limits.connections`, idle connections make room for new ones."""

import asyncio

from proxy.http.idle_callers import IDLE_GRACE
from support.origins import hang
from support.wire import request, until


async def test_the_longest_idle_goes_first_in_either_version(proxy, raw_origin, caller):
    running = await proxy(await raw_origin(), top="limits: {connections: 3}")
    first, second, third = await running.connect(), await caller(running), await running.connect()
    for call in (third.call, second.call, first.call):
        assert (await call()).status == 200
    await asyncio.sleep(2 * IDLE_GRACE)

    assert (await (await running.connect()).call()).status == 200
    assert await third.is_closed()
    assert not second.goaways

    assert (await (await caller(running)).call()).status == 200
    await second.closed()
    assert second.goaways == [(1, 0)]
    assert (await first.call()).status == 200
    assert running.sidecar.frontend.connections == 3


async def test_one_with_a_call_or_a_part_of_one_is_never_closed(proxy, raw_origin, caller):
    upstream = await raw_origin(hang)
    running = await proxy(upstream, top="limits: {connections: 3}")
    (await running.connect()).send(request())
    (await running.connect()).send(request()[:10])
    (await caller(running)).open()
    await until(lambda: len(upstream.requests) == 2)
    await asyncio.sleep(2 * IDLE_GRACE)
    for _ in range(2):  # Nor does the refused one, which lingers, make room for the next.
        assert (await (await running.connect()).call()).status == 503
    assert running.state().traffic.in_flight == 2


async def test_for_want_of_descriptors_those_that_linger_go_first(proxy, raw_origin):
    running = await proxy(await raw_origin())
    frontend = running.sidecar.frontend
    idle, refused = await running.connect(), await running.connect()
    await asyncio.sleep(2 * IDLE_GRACE)
    refused.send(b"rubbish\r\n\r\n")
    assert (await refused.response()).status == 400
    assert frontend.evict_idle()
    await until(lambda: frontend.connections == 1)
    assert frontend.evict_idle()
    assert await idle.is_closed()
    assert not frontend.evict_idle()
