"""The line for the CPU, on a clock that moves only as work is done."""

import asyncio
from collections import Counter

import pytest

from proxy.capacity.turns import CALLS_PER_TURN, DIAL, LONGEST_WAIT, TARGET, Turns
from proxy.timing import NEVER


class Core:
    """A call takes `cost` seconds of it, and a refusal half as much."""

    def __init__(self, cost):
        self.cost = cost
        self.now = 0.0
        self.turns = Turns(lambda: self.now)
        self.served = []  # How long each had waited.
        self.shed = []

    async def call(self, patience=NEVER):
        began = self.now
        may_begin = self.turns.take(1) or await self.turns.wait_to_begin(began, began + patience)
        (self.served if may_begin else self.shed).append(self.now - began)
        self.now += self.cost if may_begin else self.cost / 2

    async def callers(self, count, seconds, patience=NEVER):
        """Each calls again as soon as it has its answer."""
        end = self.now + seconds

        async def caller():
            while self.now < end:
                await self.call(patience)
                await asyncio.sleep(0)

        await asyncio.gather(*[caller() for _ in range(count)])


async def test_light_traffic_never_waits():
    turns = Turns(lambda: 0.0)
    for _ in range(100):
        assert all(turns.take(1) for _ in range(50))
        await asyncio.sleep(0)


async def test_a_burst_is_served_whole_and_in_order_a_part_in_each_turn():
    core, order, turn = Core(0.0003), [], 0

    async def call(number):
        await core.call()
        order.append((number, turn))

    calls = asyncio.gather(*map(call, range(3000)))
    while not calls.done():
        turn += 1
        await asyncio.sleep(0)
    assert [number for number, _ in order] == list(range(3000))
    assert max(Counter(turn for _, turn in order).values()) == CALLS_PER_TURN
    assert not core.shed


@pytest.mark.parametrize(("callers", "cost"), [(64, 0.003), (1000, 0.0004), (10_000, 0.00004)])
async def test_a_load_that_it_can_serve_is_never_shed_even_after_pauses(callers, cost):
    core = Core(cost)
    load = asyncio.create_task(core.callers(callers, 22))
    for moment in (1, 11.1):
        while core.now < moment:
            await asyncio.sleep(0)
        core.now += 10
    await load
    assert core.served
    assert not core.shed


async def test_in_overload_most_time_goes_to_calls_that_are_fresh():
    core = Core(0.001)
    await core.callers(3000, 20)
    assert sum(waited < TARGET for waited in core.served) * core.cost > 0.6 * core.now
    assert len(core.served) * core.cost > 0.7 * core.now
    assert TARGET < min(core.shed) <= max(core.shed) < LONGEST_WAIT + 1


async def test_shedding_ends_when_the_load_can_be_served_again():
    core = Core(0.001)
    load = asyncio.create_task(core.callers(1000, 10))
    while not core.shed:
        await asyncio.sleep(0)
    core.cost = 0.0002
    while core.now < 5:
        await asyncio.sleep(0)
    core.shed.clear()
    await load
    assert not core.shed


async def test_callers_with_short_deadlines_are_served_within_them():
    core = Core(0.0002)
    await core.callers(2000, 4, patience=0.3)
    assert sum(waited < 0.3 for waited in core.served) > 0.7 * len(core.served)


async def test_dials_go_before_new_calls_and_a_caller_that_left_takes_no_turn():
    core = Core(0.0)
    while core.turns.take(1):
        pass
    left, stays = asyncio.create_task(core.call()), asyncio.create_task(core.call())
    dials = [core.turns.wait_to_dial() for _ in range(3 * CALLS_PER_TURN // DIAL)]
    await dials[0]
    left.cancel()
    await dials[-1]
    assert (core.served, core.turns.waiting_calls) == ([], 1)
    await stays
    assert len(core.served) == 1
