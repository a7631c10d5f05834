"""Endpoints that accept no connections, on virtual time."""

import asyncio

import pytest

from proxy.messages import Failure
from support.virtual import Scripted, Service, in_turn, now, on_virtual_time

REFUSED, SILENT = (0, "connection_refused"), (1, "connection_timeout")


class Network:
    """`fault` is what a connection meets: seconds, and an error. With `only_calls`, plain dials succeed."""

    def __init__(self, monkeypatch):
        self.fault, self.only_calls, self.dials = None, False, []
        send = Scripted.send

        async def connect_and_send(client, *arguments):
            return await self.connect() or await send(client, *arguments)

        async def reach(client, timeout):
            self.dials.append(now())
            return None if self.only_calls else await self.connect()

        monkeypatch.setattr(Scripted, "send", connect_and_send)
        monkeypatch.setattr(Scripted, "reach", reach, raising=False)

    async def connect(self):
        if fault := self.fault:
            await asyncio.sleep(fault[0])
            return Failure("connect", "", error=fault[1])
        return None


@pytest.fixture
def network(monkeypatch):
    return Network(monkeypatch)


@on_virtual_time
async def test_dead_endpoints_are_dialled_ever_less_often(network):
    service = await Service.start(in_turn((0, 200)), "breaker: off", endpoints=100)
    network.fault = REFUSED
    await service.traffic(100, 5)
    assert len(network.dials) < 5 * 100
    await asyncio.sleep(120)
    assert 50 < sum(at > now() - 10 for at in network.dials) <= 100


@on_virtual_time
async def test_a_silent_endpoint_fails_calls_at_once_and_costs_none_once_it_is_back(network):
    service = await Service.start(in_turn((0, 200)), "breaker: off")
    network.fault = SILENT
    await service.traffic(5, 60)
    began = now()
    assert ((await service.call()).reason, now() - began) == ("connect", 0)
    await asyncio.sleep(2)
    network.fault = None
    await asyncio.sleep(2)
    assert (await service.call()).reason == "200"


@on_virtual_time
async def test_a_call_waits_no_longer_for_an_endpoint_that_accepts_only_dials(network):
    service = await Service.start(in_turn((0, 200)))
    network.fault, network.only_calls = REFUSED, True
    assert ((await service.call()).reason, now()) == ("connect", pytest.approx(5, abs=0.1))


@on_virtual_time
async def test_a_circuit_that_opened_on_refusals_closes_as_soon_as_the_endpoint_is_back(network):
    service = await Service.start(in_turn((0, 200)))
    network.fault = REFUSED
    await service.traffic(10, 60)
    assert service.state.breaker.state == "open"
    network.fault = None
    assert (await service.traffic(10, 1))[2:] == ["200"] * 8
