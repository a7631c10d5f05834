"""The guarantees of docs/queue.md, under seeded storms. Each seed has its own policy and faults."""

import asyncio
import os
from collections import defaultdict
from itertools import combinations
from random import Random

import pytest

from support.shops import Shop
from support.virtual import now, on_virtual_time

SEEDS = int(os.environ.get("SIDEFUSE_QUEUE_SEEDS", "40"))

FAULTS = ["connect", "hang", "reset", 503, 503, 500, 429]
TARGETS = ["/me", "/me", "/doc", "/item?id=1", "/item?id=2"]
METHODS = ["PUT", "PUT", "PATCH", "PATCH", "DELETE", "POST", "MOVE", "GET"]


class Storm:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.shop = Shop(random.choice([0.005, 0.05, 0.2]), seed)
        self.rate = random.choice([3, 10, 30])
        self.users = [f"user-{number}" for number in range(random.choice([1, 3, 40]))]
        self.targets = random.choice([TARGETS, ["/me"], [f"/doc/{number}" for number in range(30)]])
        self.queue = "methods: [PUT, PATCH, DELETE, POST, MOVE], backoff: {initial: 200ms, max: 2s}"
        self.crashes = []

    def route(self):
        limits = ["", "", "breaker: off, retry: off", "rate_limit: 200/s", "concurrency: 50"]
        return "timeout: 2s, " + self.random.choice(limits)

    async def traffic(self, seconds, *, poison=0.0):
        random, until = self.random, now() + seconds
        while now() < until:
            self.shop.begin(
                *[random.choice(each) for each in (METHODS, self.targets, self.users)],
                host=random.choice("aaab"),
                poison=random.random() < poison,
                Prefer="direct" if random.random() < 0.05 else "none",
            )
            await asyncio.sleep(random.expovariate(self.rate))

    async def trouble(self):
        random, shop = self.random, self.shop
        for _ in range(8):
            shop.fault = random.choice([None, None, None, *FAULTS])
            await asyncio.sleep(random.uniform(0, 2))
            if (chance := random.random()) < 0.15:
                self.crashes.append(now())
                await shop.crash()
            elif chance < 0.35:
                await shop.load(self.queue, self.route(), "timeout: 2s", random.choice(["shop", "store"]))
        shop.fault = None

    async def run(self):
        shop = await self.shop.start(self.queue, self.route(), "timeout: 2s")
        trouble = asyncio.create_task(self.trouble())
        while not trouble.done():
            await self.traffic(0.5, poison=0.02)
        await trouble
        well_since = now()
        while shop.depth:
            assert now() - well_since < 120, f"{shop.depth} writes still wait, while the traffic goes on"
            await self.traffic(0.1)
        await shop.answered()
        await shop.drained()
        stored = {write.id: write for write in await shop.stored()}
        await shop.stop()
        return stored

    def lost_in_a_crash(self, call):
        """It was applied, and the sidecar died before it could know."""
        return any(abs(call.applied_at - crash) < 2 * self.shop.latency + 0.01 for crash in self.crashes)


@pytest.mark.parametrize("seed", range(SEEDS))
@on_virtual_time
async def test_the_guarantees_hold(seed, caplog):
    storm = Storm(seed)
    stored = await storm.run()
    reported = {int(record.id) for record in caplog.records if "landed over" in record.message}
    by_place = defaultdict(list)
    for call in storm.shop.calls:
        if call.method not in ("GET", "POST"):
            by_place[call.place].append(call)

    for call in storm.shop.calls:
        write = stored.get(call.id)
        if write is None:
            assert call.applied or not call.is_acknowledged, f"lost: {call}"
        elif write.state == "superseded":
            later = [each for each in by_place[call.place] if each.sent > call.sent and each.applied]
            assert call.method != "MOVE"
            assert any(each.user == call.user and each.method in ("PUT", "DELETE") for each in later), call
        else:
            assert write.state == "dead"
            assert write.reason == "overtaken" or (call.is_poison and write.reason == "500"), (call, write)

    for calls in by_place.values():
        landed = [call for call in calls if call.applied and call.is_acknowledged]
        for older, newer in combinations(landed, 2):
            if older.answered < newer.sent and newer.applied < older.applied:
                assert older.user != newer.user, f"out of order: {older} {newer}"
                is_told = older.id in reported or older.id in stored
                assert is_told or storm.lost_in_a_crash(newer), f"silently over a newer one: {older} {newer}"
