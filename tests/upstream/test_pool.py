"""Connections are reused while that is safe."""

import asyncio

import pytest

from proxy.capacity.admission import Capacity
from proxy.config.addresses import EndpointUrl
from proxy.config.upstream import UpstreamSettings
from proxy.messages import NO_HEADERS, Allowance, Call, Caller, Request
from proxy.upstream.pool import Pool
from support.origins import hang_up
from support.wire import response, until


class HandClockedPool:
    """Real connections, whose ages are what the test says."""

    def __init__(self, origin, **pool):
        url = EndpointUrl.parse(origin.url)
        self.now = 0.0
        settings, capacity = (
            UpstreamSettings(endpoints=[url], pool=pool),
            Capacity(Allowance(1 << 26), lambda: self.now),
        )
        self.pool = Pool(url, settings, lambda: 65536, capacity, lambda: self.now)

    async def post(self, after=0.0):
        self.now += after
        request = Request(b"POST", b"/", b"app", NO_HEADERS, b"x")
        return (await self.pool.send(request, Call(Caller(), self.now), b"app", self.now, False)).reason


@pytest.fixture
async def pool_to():
    made = []
    yield lambda origin, **pool: made.append(HandClockedPool(origin, **pool)) or made[-1]
    for each in made:
        each.pool.close()


async def test_calls_in_turn_share_one_connection(raw_origin, proxy):
    origin = await raw_origin()
    running = await proxy(origin)
    for method in ("GET", "POST", "HEAD", "GET"):
        assert (await running.call(method)).status == 200
    assert origin.accepted == 1


async def test_writes_that_come_just_as_idle_connections_close_fail_once_at_most(raw_origin, pool_to):
    last_used = {}

    async def closes_after_a_second(wire, request):
        await wire.rest(request)
        if pool.now - last_used.get(wire, pool.now) >= 0.99:  # The close and the request have crossed.
            wire.close()
        else:
            last_used[wire] = pool.now
            wire.send(response())

    origin = await raw_origin(closes_after_a_second)
    pool = pool_to(origin)
    assert [await pool.post(), await pool.post(after=1.0)] == ["200", "reset"]
    for gap in (0.9, 1.0, 0.995, 1.0, 0.5, 1.0, 1.0):
        assert await pool.post(after=gap) == "200"
        for wire in [wire for wire in origin.open if pool.now - last_used[wire] >= 0.99]:
            wire.close()
        await asyncio.sleep(0.01)


async def test_an_idle_close_teaches_the_limit_with_no_failure(raw_origin, pool_to):
    origin = await raw_origin()
    pool = pool_to(origin)
    await pool.post()
    pool.now += 1.0
    next(iter(origin.open)).close()
    await until(lambda: not origin.open)
    assert [await pool.post(), await pool.post(after=0.5)] == ["200", "200"]
    assert origin.accepted == 2
    await pool.post(after=0.9)
    assert origin.accepted == 3


async def test_a_crash_during_a_long_call_does_not_unlearn_the_limit(raw_origin, pool_to):
    async def crashes_late(wire, request):
        pool.now += 20
        await hang_up(wire, request)

    origin = await raw_origin(200, hang_up, 200, crashes_late, 200)
    pool = pool_to(origin)
    assert [await pool.post(after=gap) for gap in (0, 1, 0, 0, 0)] == ["200", "reset", "200", "reset", "200"]
    await pool.post(after=0.95)
    assert origin.accepted == 4


async def test_reuse_resumes_after_a_restart_that_closed_everything_at_once(raw_origin, pool_to):
    origin = await raw_origin(200, hang_up, 200)
    pool = pool_to(origin)
    await pool.post()
    await pool.post(after=0.001)
    for _ in range(20):
        assert await pool.post(after=0.5) == "200"
    assert origin.accepted <= 3


@pytest.mark.parametrize(("idle", "connections"), [(3.9, 1), (4.1, 2)])
async def test_an_announced_timeout_is_kept_with_a_margin(raw_origin, pool_to, idle, connections):
    origin = await raw_origin(response(headers={"Keep-Alive": "max=100, Timeout=5"}))
    pool = pool_to(origin)
    await pool.post()
    await pool.post(after=idle)
    assert origin.accepted == connections


async def test_a_busy_connection_ends_at_max_age(raw_origin, pool_to):
    origin = await raw_origin()
    pool = pool_to(origin, max_age=10.0)
    for _ in range(25):
        await pool.post(after=1.0)
    assert origin.accepted == 3
    await until(lambda: len(origin.open) == 1)


@pytest.mark.parametrize("idle", ["0s", "30ms"])
async def test_idle_connections_are_closed(raw_origin, proxy_to, idle):
    origin = await raw_origin()
    running = await proxy_to(f"endpoints: '{origin.url}', pool: {{idle: {idle}}}")
    assert (await running.call()).status == 200
    await until(lambda: not origin.open)


@pytest.mark.parametrize(
    ("method", "route", "status", "seen"),
    [
        ("GET", "", 200, 2),
        ("PUT", "", 200, 2),
        ("POST", "", 502, 1),
        ("POST", "idempotent: always", 200, 2),
        ("GET", "idempotent: never", 502, 1),
    ],
)
async def test_a_stale_connection_earns_a_free_resend(raw_origin, proxy, method, route, status, seen):
    origin = await raw_origin(200, hang_up, 200)
    running = await proxy(origin, f"retry: off\n{route}")
    await running.call()
    assert (await running.call(method, "/again", body=b"x")).status == status
    assert [request.body for request in origin.requests[1:]] == [b"x"] * seen


async def test_a_new_connection_that_closes_earns_none(raw_origin, proxy):
    origin = await raw_origin(hang_up, 200)
    assert (await (await proxy(origin, "retry: off")).call()).status == 502


async def test_a_farewell_on_an_idle_connection_is_no_ones_answer(raw_origin, proxy):
    origin = await raw_origin()
    running = await proxy(origin, "retry: off")
    await running.call()
    next(iter(origin.open)).send(response(408))
    await until(lambda: not origin.open)
    assert (await running.call("POST", body=b"x")).status == 200
