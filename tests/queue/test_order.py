"""Which writes wait for which, which are replaced, and which are given up. On virtual time."""

import asyncio

import pytest

from proxy.queue.ledger import Selection
from support.shops import Shop
from support.virtual import on_virtual_time

ONE_TRY = "retry: off"


async def after_an_outage(*first, queue="backoff: 5s", route=ONE_TRY, direct="", **named):
    """A shop that is well again, and whose queue holds one write that has failed."""
    shop = await Shop().start(queue, route, direct)
    shop.fault = 503
    write = await shop.call(*first, **named)
    await asyncio.sleep(0.5)
    shop.fault = None
    return shop, write


async def fates(shop):
    await shop.drained()
    return [(write.state, write.reason) for write in await shop.stored()]


@pytest.mark.parametrize(
    ("first", "second", "fate"),
    [
        ("PUT", {"method": "PUT"}, "superseded"),
        ("PATCH", {"method": "DELETE", "If_Match": "1", "traceparent": "2"}, "superseded"),
        ("PATCH", {"method": "PATCH"}, "dead"),
        ("PUT", {"method": "PATCH"}, "dead"),
        ("PUT", {"method": "PUT", "Content_Range": "bytes 0-0/9"}, "dead"),
        ("PUT", {"method": "PUT", "X_HTTP_Method_Override": "PATCH"}, "dead"),
        ("MOVE", {"method": "PUT"}, "dead"),
    ],
)
@on_virtual_time
async def test_only_its_callers_put_or_delete_replaces_a_write(first, second, fate):
    shop, write = await after_an_outage(first, queue="backoff: 5s, methods: [PUT, PATCH, MOVE]")
    assert (await shop.call(**second, Prefer="direct")).status == 200
    assert await fates(shop) == [(fate, "overtaken" if fate == "dead" else "503")]
    assert await shop.outbox.retry(Selection()) == (0, int(fate == "dead"))
    assert not write.applied
    assert await shop.outbox.retry(Selection((write.id,))) == (1, 0)
    assert (await fates(shop), bool(write.applied), shop.out_of_order) == ([], True, 1)


@pytest.mark.parametrize("direct", ["headers: {request: {set: {X-Account: b}}}", "rewrite: {method: PATCH}"])
@on_virtual_time
async def test_a_route_that_changes_requests_in_another_way_replaces_nothing(direct):
    shop, _ = await after_an_outage(direct=direct)
    await shop.call(Prefer="direct")
    assert await fates(shop) == [("dead", "overtaken")]


@pytest.mark.parametrize(
    ("other", "is_reported"),
    [
        ({"user": "bob"}, True),
        ({"X_Api_Key": "1"}, True),
        ({"target": "/me?id=2"}, False),
        ({"target": "/me/?id=1"}, False),
        ({"host": "b"}, False),
    ],
)
@on_virtual_time
async def test_a_write_of_another_caller_or_to_another_target_drops_nothing(other, is_reported):
    shop, write = await after_an_outage("PUT", "/me?id=1")
    assert (await shop.call(**{"target": "/me?id=1"} | other, Prefer="direct")).status == 200
    assert (await fates(shop), bool(write.applied), shop.out_of_order) == ([], True, is_reported)


@pytest.mark.parametrize("fault", ["connect", 503, 500])
@on_virtual_time
async def test_the_writes_of_many_callers_to_one_target_outlast_an_outage_in_order(fault):
    shop = await Shop().start("on: [connect, 5xx, circuit_open]", ONE_TRY)
    shop.fault = fault
    for number in range(60):
        await shop.call("PATCH", user=f"user-{number % 25}")
        await asyncio.sleep(2)
    shop.fault = None
    await shop.traffic(1, 90, lambda number: ("PATCH", "/doc", f"user-{number % 7}"))
    await shop.answered()
    assert (shop.depth, shop.landed(), shop.out_of_order) == (0, shop.calls, 0)


@on_virtual_time
async def test_a_write_on_another_route_waits_for_its_callers_delivery():
    shop, first = await after_an_outage("PATCH")
    shop.latency = 2
    await asyncio.sleep(5)
    shop.latency = 0.01
    second = await shop.call("PATCH", Prefer="direct")
    assert (shop.landed(), await fates(shop)) == ([first, second], [])


@on_virtual_time
async def test_a_write_on_another_route_overtakes_though_their_upstream_is_renamed_while_it_runs():
    shop, _ = await after_an_outage()
    shop.latency = 1
    shop.begin(Prefer="direct")
    await asyncio.sleep(0.1)
    await shop.load("backoff: 5s", ONE_TRY, upstream="store")
    assert await fates(shop) == [("superseded", "503")]


@pytest.mark.parametrize("latency", [0.001, 0.1])
@pytest.mark.parametrize(
    "make",
    [
        lambda number: ("PUT", "/me", f"user-{number}"),
        lambda number: ("PATCH", "/me", f"user-{number % 20}"),
        lambda number: ("PUT", "/me", "ann"),
        lambda number: ("PATCH", f"/doc/{number % 40}", "ann"),
    ],
    ids=["all-users", "twenty-users", "one-user", "many-targets"],
)
@pytest.mark.parametrize(("outage", "within"), [(0.3, 6), (10, 25)])
@on_virtual_time
async def test_a_backlog_drains_while_the_writes_keep_coming(latency, make, outage, within):
    shop = await Shop(latency).start("concurrency: 4, backoff: {initial: 1s, max: 2s}", ONE_TRY)
    shop.fault = 503
    await shop.traffic(50, outage, make)
    shop.fault = None
    assert shop.depth
    await shop.traffic(50, within, make)
    await shop.answered()
    assert shop.depth == 0
    assert {call.status for call in shop.calls} == {200, 202}
    assert {call.status for call in shop.calls[-25:]} == {200}
    assert {write.state for write in await shop.stored()} <= ({"superseded"} if make(1) == make(2) else set())


@on_virtual_time
async def test_patches_that_come_faster_than_they_can_go_in_order_are_refused_until_the_line_is_gone():
    shop = await Shop(0.1).start("backoff: 1s", f"{ONE_TRY}, timeout: 2s")
    shop.fault = 503
    await shop.traffic(50, 2, lambda _: ("PATCH",))
    shop.fault = None
    await shop.traffic(50, 45, lambda _: ("PATCH",))
    await shop.answered()
    assert (shop.depth, {call.status for call in shop.calls[-25:]}) == (0, {200})
    assert all(bool(call.applied) == call.is_acknowledged for call in shop.calls if call.status != 202)
    assert shop.stores.counts["main"].writes["too_fast"] == sum(call.status == 503 for call in shop.calls) > 0
    assert max(call.seconds for call in shop.calls) < 2.3


@on_virtual_time
async def test_callers_of_one_target_are_delivered_side_by_side_when_all_is_queued():
    shop = await Shop(0.1).start("on: always")
    await shop.traffic(50, 30, lambda number: ("PUT", "/me", f"user-{number}"))
    assert await shop.drained() < 1
    assert len(shop.landed()) == 1500


@pytest.mark.parametrize("failure", [500, 503, "reset", "hang"])
@pytest.mark.parametrize("poisons", [1, 3])
@on_virtual_time
async def test_a_bad_write_holds_back_only_its_own_callers(failure, poisons):
    shop = await Shop().start("on: always", "timeout: 1s")
    shop.poison = failure
    bad = [await shop.call(user=f"bad-{number}", poison=True) for number in range(poisons)]
    own = await shop.call("PATCH", user="bad-0")
    others = [await shop.call(user=f"user-{number}") for number in range(60)]
    await asyncio.sleep(180 if failure == "hang" else 60)
    assert ([call for call in others if not call.applied], own.applied, shop.depth) == (
        [],
        None,
        len(bad) + 1,
    )


@pytest.mark.parametrize(
    ("failure", "other", "queue", "is_given_up"),
    [
        (500, "GET", "", True),
        (503, "POST", "", True),
        (503, "GET", "", False),  # The service may be read-only for now.
        (429, "POST", "", False),
        (500, "POST", "max_failures: off", False),
    ],
)
@on_virtual_time
async def test_a_write_that_fails_while_others_succeed_is_given_up(failure, other, queue, is_given_up):
    shop, write = await after_an_outage(queue=f"backoff: 1s, {queue}", poison=False)
    write.is_poison, shop.poison = True, failure
    await shop.traffic(5, 30, lambda _: (other, "/other"))
    (kept,) = await shop.stored()
    assert (kept.state, kept.reason) == ("dead" if is_given_up else "waiting", str(failure))
    assert kept.attempts == 11 if is_given_up else kept.attempts > 20
