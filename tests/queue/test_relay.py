"""The pace of redelivery, on virtual time."""

import asyncio
from collections import Counter
from itertools import pairwise

from proxy.messages import NO_HEADERS, Headers, Response
from proxy.queue.ledger import Selection
from support.stores import depth, offline, on_virtual_time, outbox_of, queue_route, stored


def now():
    return asyncio.get_running_loop().time()


class Upstream:
    def __init__(self, status, seconds=0.0, headers=NO_HEADERS):
        self.status, self.seconds, self.headers = status, seconds, headers
        self.times = []
        self.running = self.most_running = 0

    async def __call__(self, request, call):
        self.times.append(now())
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self.seconds)
        self.running -= 1
        return Response(self.status, self.headers)

    def per_second(self, since):
        counts = Counter(int(time - since) for time in self.times if time >= since)
        return [counts[second] for second in range(max(counts) + 1)]


async def fill(running, count):
    await asyncio.gather(*[running.call("POST", "/") for _ in range(count)])


async def drained(running):
    async with asyncio.timeout(3600):
        while depth(running):
            await asyncio.sleep(0.5)


def test_a_backlog_trickles_during_an_outage_then_starts_slowly_and_doubles():
    async def check():
        upstream = Upstream(503)
        async with offline(upstream, queue_route("on: always")) as running:
            await fill(running, 2000)
            await asyncio.sleep(30)
            assert max(upstream.per_second(5)) <= 3
            upstream.status, recovered = 200, now()
            await drained(running)
            rates = upstream.per_second(recovered)
            assert (sum(rates), rates[0] <= 15, len(rates) <= 9) == (2000, True, True), rates
            assert all(later <= 2.2 * earlier for earlier, later in pairwise(rates[1:])), rates

    on_virtual_time(check())


def test_deliveries_stay_within_concurrency_and_rate():
    async def check(setting, seconds):
        upstream = Upstream(200, seconds)
        async with offline(upstream, queue_route("on: always", setting)) as running:
            await fill(running, 200)
            await drained(running)
        return upstream

    assert on_virtual_time(check("concurrency: 3", 1)).most_running == 3
    assert 19 <= max(on_virtual_time(check("rate: 20/s", 0)).per_second(0)) <= 21


def test_retry_after_holds_back_the_whole_route():
    async def check():
        upstream = Upstream(429, headers=Headers.of([(b"Retry-After", b"20")]))
        async with offline(upstream, queue_route("on: always", "backoff: {initial: 1s, max: 1m}")) as running:
            await fill(running, 5)
            await asyncio.sleep(50)
        assert [round(time) for time in upstream.times] == [0, 20, 40]

    on_virtual_time(check())


def test_a_write_that_always_fails_holds_up_no_other_and_expires():
    async def check():
        async def upstream(request, call):
            return Response(500 if request.body == b"poison" else 200, NO_HEADERS)

        route = queue_route(
            "on: always", "max_age: 2m", "max_failures: off", "backoff: {initial: 1s, max: 1m}"
        )
        async with offline(upstream, route) as running:
            await running.call("POST", "/", body=b"poison")
            await fill(running, 200)
            await asyncio.sleep(15)
            assert depth(running) == 1
            await asyncio.sleep(110)
            (write,) = await stored(running)
            assert (write.state, write.reason, 4 < write.attempts < 20) == ("dead", "expired", True)
            await outbox_of(running).retry(Selection())
            await asyncio.sleep(60)
            assert depth(running) == 1  # Its age counts anew.

    on_virtual_time(check())
