"""What the defaults do under faults, on virtual time."""

import asyncio
import math
from random import Random

import pytest

from support.virtual import Service, now, on_virtual_time

ATTEMPT = "timeout: {attempt: 1s}"


@on_virtual_time
async def test_like_endpoints_share_the_load_evenly():
    random = Random(7)
    service = await Service.start(lambda _: (random.uniform(0.005, 0.015), 200), endpoints=3)
    await service.traffic(20, 45)
    assert all(240 < service.attempts(endpoint) < 360 for endpoint in range(3))


@pytest.mark.parametrize(
    "trouble", [(math.inf, 200), (0.5, 200), (0.001, 500)], ids=["hung", "slow", "failing"]
)
@on_virtual_time
async def test_a_bad_endpoint_is_left_within_a_few_calls_and_comes_back(trouble):
    replies = dict.fromkeys(range(3), (0.01, 200))
    service = await Service.start(replies.get, ATTEMPT, endpoints=3)
    await service.traffic(100, 1)
    replies[0], began = trouble, now()
    await service.traffic(100, 5)
    assert service.attempts(0, began) <= 10
    replies[0] = replies[1]
    await service.traffic(20, 30)
    began = now()
    await service.traffic(100, 3)
    assert service.attempts(0, began) > 60


@on_virtual_time
async def test_when_all_endpoints_fail_alike_none_is_ejected():
    random = Random(7)
    service = await Service.start(lambda _: (0.01, 500 if random.random() < 0.6 else 200), endpoints=3)
    await service.traffic(100, 1)
    began = now()
    await service.traffic(100, 10)
    assert all(service.attempts(endpoint, began) > 200 for endpoint in range(3))


@pytest.mark.parametrize(("rate", "latency"), [(20, 0.002), (200, 0.2), (40, 2.0)])
@on_virtual_time
async def test_a_dead_upstream_gets_little_load_and_recovery_is_quick(rate, latency):
    reply = [(latency, 200)]
    service = await Service.start(lambda _: reply[0])
    await service.traffic(rate, 1 + latency)
    reply[0], began, seconds = (latency / 10, 503), now(), max(600 / rate, 30 * latency)
    await service.traffic(rate, seconds)
    assert service.attempts(0, began) / (rate * seconds) < 0.12
    reply[0] = (latency, 200)
    await service.traffic(rate, 40 / rate + 2 * latency)
    assert service.state.breaker.state == "closed"


async def in_an_outage(keys=""):
    """A service that took 2 s to answer, and now fails in 0.2 s. The list holds its reply."""
    reply = [(2.0, 200)]
    service = await Service.start(lambda _: reply[0], keys)
    await service.traffic(100, 1)
    reply[0] = (0.2, 503)
    await service.traffic(100, 10)
    return service, reply


@on_virtual_time
async def test_calls_pass_while_a_probe_outlasts_the_failures_before_it():
    service, reply = await in_an_outage()
    reply[0] = (2.0, 200)
    reasons = await service.traffic(100, 4)
    assert set(reasons[100:]) == {"200"}
    assert service.state.breaker.state == "closed"


@pytest.mark.parametrize(("keys", "most"), [("breaker: {open_for: 3s}", 1), ("breaker: {probes: 2}", 2)])
@on_virtual_time
async def test_written_probing_is_exact(keys, most):
    service, reply = await in_an_outage(keys)
    reply[0], began = (2.0, 200), now()
    await service.traffic(100, 4)
    sent = [at for at, _ in service.seen if at >= began]
    assert sum(at < sent[0] + 1.99 for at in sent) == most


@pytest.mark.parametrize(("hung", "most"), [(1.0, 0.09), (0.2, 0.07)])
@pytest.mark.parametrize("keys", ["", "timeout: 900ms"])
@on_virtual_time
async def test_an_upstream_that_begins_to_hang_still_gets_little_load(hung, most, keys):
    random, phase = Random(7), ["up"]

    def reply(_):
        if phase[0] == "up":
            return 0.8, 200
        return math.inf if phase[0] == "hanging" and random.random() < hung else 0.05, 503

    service = await Service.start(reply, keys)
    await service.traffic(100, 1)
    phase[0] = "failing"
    await service.traffic(100, 5)
    phase[0], began = "hanging", now()
    await service.traffic(100, 30)
    assert service.attempts(0, began) / 3000 < most


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6])
@pytest.mark.parametrize("method", [b"GET", b"POST"])
@on_virtual_time
async def test_random_failures_never_open_the_circuit(share, method):
    random = Random(7)
    service = await Service.start(lambda _: (0.02, 503) if random.random() < share else (0.2, 200))
    await service.call()
    await asyncio.sleep(1)
    reasons = await service.traffic(200, 8, method)
    assert not service.state.breaker.transitions
    # Each success earns one retry, which is too few for three attempts where most of them fail.
    expected = share if method == b"POST" else max(share**3, 1 - (1 - share) / share)
    assert reasons.count("503") / len(reasons) < expected + 0.05


@on_virtual_time
async def test_a_blip_that_fails_many_calls_at_once_is_retried():
    service = await Service.start(
        lambda _: (0.002, 503 if 1 <= now() < 1.02 else 200), "retry: {backoff: 25ms}"
    )
    assert set(await service.traffic(2000, 1.2)) == {"200"}
