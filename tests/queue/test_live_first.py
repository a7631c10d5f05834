"""Deliveries use only what live calls leave of a route's limits and its breaker. On virtual time."""

import asyncio

import pytest

from support.shops import Shop
from support.virtual import on_virtual_time


async def with_backlog(count, route, latency=0.01, **named):
    """The writes are stored by a policy with no limits, and then the one with them comes in force."""
    shop = await Shop(latency).start("on: always", "retry: off")
    shop.fault = "connect"
    backlog = [await shop.call("POST", **named) for _ in range(count)]
    await shop.load("", route)
    shop.fault = None
    return shop, backlog


def reads(shop):
    return [call for call in shop.calls if call.method == "GET"]


@pytest.mark.parametrize("burst", [1, 20])
@on_virtual_time
async def test_a_backlog_gets_just_the_rate_that_live_calls_leave(burst):
    shop, backlog = await with_backlog(400, f"rate_limit: {{rate: 20/s, burst: {burst}}}")
    await shop.traffic(12, 20, lambda _: ("GET",))
    assert 130 <= sum(bool(call.applied) for call in backlog) <= 162
    await asyncio.sleep(2)
    await asyncio.gather(*[shop.call("GET") for _ in range(burst)])
    assert {call.status for call in reads(shop)} == {200}
    assert await shop.drained() < 13


@pytest.mark.parametrize(("limit", "rate"), [(1, 2), (4, 15), (10, 40)])
@on_virtual_time
async def test_no_live_call_is_refused_a_permit_that_a_delivery_holds(limit, rate):
    shop, _ = await with_backlog(150, f"concurrency: {limit}", 0.1)
    await shop.traffic(rate, 3, lambda _: ("GET",))
    await shop.answered()
    assert shop.depth
    await asyncio.gather(*[shop.call("GET") for _ in range(limit)])
    await shop.traffic(rate, 25, lambda _: ("GET",))
    await shop.answered()
    assert ({call.status for call in reads(shop)}, shop.most_running, shop.depth) == ({200}, limit, 0)
    assert max(call.seconds for call in reads(shop)) < 0.31
    permits = shop.routes.states["main"].permits
    assert (permits.taken, permits.lent) == (0, 0)


@pytest.mark.parametrize("route", ["", "breaker: {consecutive_failures: 3, open_for: 1s}"])
@on_virtual_time
async def test_bad_writes_keep_no_circuit_open_and_become_dead_letters(route):
    shop, _ = await with_backlog(30, route, poison=True)
    shop.fault = 503
    await shop.traffic(20, 5, lambda _: ("GET",))
    assert min(call.attempts for call in reads(shop)) == 0  # The circuit has opened.
    shop.fault = None
    await shop.traffic(5, 4, lambda _: ("GET",))
    settled = len(reads(shop))
    await shop.traffic(2, 480, lambda _: ("GET",))
    await shop.answered()
    assert {call.status for call in reads(shop)[settled:]} == {200}
    assert [(write.state, write.reason) for write in await shop.stored()] == [("dead", "500")] * 30
