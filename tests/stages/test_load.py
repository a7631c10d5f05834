"""Hedging, concurrency and rate limits, on virtual time."""

import asyncio
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.origins import after, hang
from support.virtual import Endless, Service, in_turn, now, on_virtual_time
from support.wire import until

HEDGE = "hedge: 50ms\n"


@pytest.mark.parametrize(
    ("replies", "status", "seconds", "attempts"),
    [
        ([(0.04, 200)], 200, 0.04, 1),
        ([(9, 200), (0.01, 201)], 201, 0.06, 2),
        ([(0.07, 200), (9, 201)], 200, 0.07, 2),
        ([(0.2, 200), (0.01, 500)], 200, 0.2, 2),
        ([(0.2, 201), (0.01, 409)], 201, 0.2, 2),
        ([(0.1, 500), (0.2, 201)], 201, 0.25, 2),
        ([(0.1, 500), (0.01, 501)], 500, 0.1, 2),
    ],
)
@on_virtual_time
async def test_the_first_good_answer_wins_a_hedge(replies, status, seconds, attempts):
    service = await Service.start(in_turn(*replies), HEDGE, endpoints=2)
    outcome = await service.call()
    assert (outcome.status, now()) == (status, pytest.approx(seconds, abs=0.002))
    assert len({endpoint for _, endpoint in service.seen}) == len(service.seen) == attempts
    await asyncio.sleep(0.001)
    assert service.running == 0


@pytest.mark.parametrize(
    ("method", "keys", "attempts"),
    [
        (b"POST", "", 1),
        (b"PUT", "", 1),
        (b"GET", "idempotent: never", 1),
        (b"POST", "idempotent: always", 2),
        (b"GET", "retry: off", 2),
        (b"GET", "retry: {budget: {share: 0%, min_per_second: 0}}", 1),
    ],
)
@on_virtual_time
async def test_what_is_hedged(method, keys, attempts):
    service = await Service.start(in_turn((1, 200)), HEDGE + keys)
    await service.call(method)
    assert len(service.seen) == attempts


@on_virtual_time
async def test_hedging_at_p95_trims_the_tail_for_a_few_percent_more_load():
    random = Random(7)
    service = await Service.start(
        lambda _: (5 if random.random() < 0.02 else random.uniform(0.01, 0.03), 200),
        "hedge: p95\ntimeout: 1s",
    )
    await service.traffic(100, 1)
    assert (await service.traffic(100, 10)).count("timeout") <= 2
    assert 0.02 < service.state.traffic.hedges / 1100 < 0.1


@on_virtual_time
async def test_a_hedge_that_loses_or_is_abandoned_leaves_nothing_open():
    bodies, closed = [Endless(), Endless()], []
    for body in bodies:
        body.on_close(lambda body=body: closed.append(body))
    service = await Service.start(in_turn((0.06, 500, bodies[0]), (0.02, 200, bodies[1]), (9, 200)), HEDGE)
    assert (await service.call()).body is bodies[1]
    abandoned = asyncio.create_task(service.call())
    await asyncio.sleep(0.1)
    abandoned.cancel()
    await asyncio.sleep(0.001)
    assert (closed, service.running) == ([bodies[0]], 0)


async def test_a_hedge_that_loses_is_cancelled_upstream(raw_origin, proxy):
    upstream = await raw_origin(hang, 200)
    answer = await (await proxy(upstream, HEDGE)).call()
    assert (answer.status, answer.header("X-Sidefuse-Attempts")) == (200, "2")
    await until(lambda: len(upstream.open) == 1)


@on_virtual_time
async def test_a_rate_limit_allows_a_burst_and_then_its_rate():
    service = await Service.start(in_turn((0, 200)), "rate_limit: {rate: 10/s, burst: 5}")
    outcomes = [await service.call() for _ in range(6)]
    assert [outcome.status for outcome in outcomes] == [200] * 5 + [429]
    assert outcomes[-1].retry_after == pytest.approx(0.1)
    assert (await service.traffic(100, 10)).count("200") in (99, 100)
    assert service.state.breaker.failures == 0


@on_virtual_time
async def test_calls_beyond_the_limit_queue_in_order_or_are_turned_away():
    service = await Service.start(in_turn((1, 200)), "concurrency: {max: 2, queue: 3, wait: 1.5s}")
    assert await service.traffic(1000, 0.006) == ["200"] * 4 + ["overloaded"] * 2
    assert (service.state.permits.taken, service.state.breaker.failures) == (0, 0)


@on_virtual_time
async def test_a_permit_is_held_until_the_body_ends_even_across_a_reload():
    service = await Service.start(lambda _: (0, 200, Endless()), "concurrency: 1")
    streaming = await service.call()
    await service.load("concurrency: 2")
    assert [(await service.call()).reason for _ in range(2)] == ["200", "overloaded"]
    streaming.close()
    assert (await service.call()).reason == "200"


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=20))
@on_virtual_time
async def test_no_mix_of_waits_and_hang_ups_loses_a_permit(calls):
    service = await Service.start(in_turn((2, 200)), "concurrency: {max: 2, queue: 4, wait: 3s}")
    for pause, patience in calls:
        asyncio.get_running_loop().call_later(patience, asyncio.create_task(service.call()).cancel)
        await asyncio.sleep(pause)
        assert service.running <= 2
    await asyncio.sleep(10)
    assert (service.state.permits.taken, service.state.permits.queued) == (0, 0)


class Workers:
    """A service that takes `seconds` for a call, and queues those beyond its `rate`."""

    def __init__(self, seconds):
        self.seconds, self.rate, self._free_at = seconds, 1e9, 0.0
        self.slowest = 0.0

    def __call__(self, _):
        self._free_at = max(now(), self._free_at) + 1 / self.rate
        self.slowest = max(self.slowest, self._free_at - now() + self.seconds)
        return self._free_at - now() + self.seconds, 200


@pytest.mark.parametrize("seconds", [0.02, 0.5])
@on_virtual_time
async def test_an_adaptive_limit_sheds_the_excess_and_then_lets_go(seconds):
    workers = Workers(seconds)
    service = await Service.start(workers, "concurrency: adaptive")
    assert set(await service.traffic(200, 2)) == {"200"}
    workers.rate = 100
    assert 0.45 < (await service.traffic(200, 10)).count("200") / 2000 < 0.6
    assert workers.slowest < 5 * seconds + 0.25
    workers.rate = 1e9
    await service.traffic(200, 3)
    assert set(await service.traffic(1000, 1)) == {"200"}


@on_virtual_time
async def test_an_adaptive_limit_accepts_an_upstream_that_is_merely_slower():
    random, usual = Random(7), [0.02]
    service = await Service.start(
        lambda _: (usual[0] * random.lognormvariate(0, 0.5), 200), "concurrency: adaptive"
    )
    assert set(await service.traffic(300, 5)) == {"200"}
    usual[0] = 0.4
    await service.traffic(300, 4)
    assert set(await service.traffic(300, 5)) == {"200"}


@pytest.mark.parametrize("seconds", [0.215, 0.24])
@on_virtual_time
async def test_an_adaptive_limit_accepts_one_that_is_only_just_slower_than_it_tolerates(seconds):
    service = await Service.start(
        lambda _: (0.1 if now() < 3 else 0.17 if now() < 3.7 else seconds, 200), "concurrency: adaptive"
    )
    assert "overloaded" in await service.traffic(50, 10)
    assert set(await service.traffic(50, 2)) == {"200"}


@on_virtual_time
async def test_an_adaptive_limit_does_not_outlast_a_lull():
    workers = Workers(0.02)
    service = await Service.start(workers, "concurrency: adaptive")
    await service.traffic(200, 1)
    workers.rate = 100
    assert "overloaded" in await service.traffic(200, 2)
    workers.rate = 1e9
    await asyncio.sleep(60)
    burst = await asyncio.gather(*[service.call() for _ in range(50)])
    assert {outcome.reason for outcome in burst} == {"200"}


@pytest.mark.parametrize("keys", ["timeout: {attempt: 300ms}", "hedge: 300ms"])
@on_virtual_time
async def test_no_second_attempt_joins_a_queue(keys):
    workers = Workers(0.1)
    service = await Service.start(workers, f"concurrency: adaptive\n{keys}")
    await service.traffic(200, 2)
    workers.rate = 100
    await service.traffic(200, 4)
    workers.seconds, before = 0.35, len(service.seen)
    await service.call()
    assert len(service.seen) == before + 1


async def test_a_failed_hedge_tells_a_sidecar_in_front_not_to_retry(raw_origin, proxy):
    upstream = await raw_origin(after(0.2, 503))
    answer = await (await proxy(await proxy(upstream, HEDGE + "retry: off"))).call()
    assert (answer.status, answer.header("X-Sidefuse-Attempts"), len(upstream.requests)) == (503, "2", 2)
