"""One cell of the grid: one fault, at one rate and latency, behind one proxy."""

import asyncio
import math
import time
from collections import Counter
from functools import partial

from bench.faults.caller import Caller
from bench.faults.origin import Origin
from bench.faults.results import NO_PROXY, Result
from bench.faults.tuning import Tuning
from bench.lab import Lab
from bench.peers import Service
from proxy.simulator.faults import FAULTS
from proxy.simulator.score import Score
from proxy.simulator.traffic import Arrival

_REQUESTS = {
    b"GET": b"GET /items/%d HTTP/1.1\r\nHost: shop\r\n\r\n",
    b"POST": b"POST /items/%d HTTP/1.1\r\nHost: shop\r\nContent-Length: 2\r\n\r\n{}",
}


class Cell:
    def __init__(self, lab: Lab, peer: str, fault: str, rate: float, latency: float, seed: int) -> None:
        self.peer = peer
        self.fault = fault
        self.scenario = FAULTS[fault].scenario(rate, latency)
        self.crowded = False  # Whether it had to compete with other cells for the proxy's core.
        self._seed = seed
        self._started = math.inf
        self._score = Score()
        self._running = 0
        self._received: Counter[bytes] = Counter()
        self.origins = [
            Origin(lab.port(), model, self.scenario.main, self._now, self._received)
            for model in self.scenario.models(seed)
        ]
        tuning = Tuning.of(FAULTS[fault], latency)
        self.service = Service(
            lab.port(),
            tuple(origin.port for origin in self.origins),
            total_timeout=tuning.total,
            attempt_timeout=tuning.attempt,
            hedge_after=tuning.hedge_after,
            usual_concurrency=rate * latency if tuning.adaptive else None,
            route_policy=tuning.route_policy(),
        )

    async def run(self, version: str) -> Result:
        """The origins are listening, and the proxy is running."""
        scenario = self.scenario
        ports = self.service.endpoints if self.peer == NO_PROXY else (self.service.port,)
        callers = [Caller(port, self.service.total_timeout + 0.5) for port in ports]
        self._started = time.monotonic()
        playing = asyncio.gather(*(origin.play() for origin in self.origins))
        lag = await self._make_calls(callers)
        await playing
        # A call that is still running after this is bad, however it ends.
        while self._running and self._now() < scenario.duration + scenario.main.promptly:
            await asyncio.sleep(0.05)
        for caller in callers:
            await caller.close()
        for origin in self.origins:
            await origin.close()
        return Result(
            peer=self.peer,
            fault=self.fault,
            rate=scenario.main.rate,
            latency=scenario.main.latency,
            score=self._score,
            load=scenario.faulty_load([origin.model for origin in self.origins]),
            applied_twice=sum(n > 1 for n in self._received.values())
            if scenario.main.method == b"POST"
            else 0,
            lagged=lag > 0.1 or self.crowded or any(caller.starved for caller in callers),
            seed=self._seed,
            version=version,
        )

    def _now(self) -> float:
        return time.monotonic() - self._started

    async def _make_calls(self, callers: list[Caller]) -> float:
        """Returns the longest that a call left late. Its time counts from when it was due."""
        lag = 0.0
        for number, call in enumerate(self.scenario.calls(self._seed)):
            due, method = call.at, call.method
            if (early := due - self._now()) > 0:
                await asyncio.sleep(max(early, 0.001))  # uvloop would round a shorter sleep to none.
            lag = max(lag, self._now() - due)
            self._running += 1
            callers[number % len(callers)].call(_REQUESTS[method] % number, partial(self._count, call))
        return lag

    def _count(self, call: Arrival, status: int) -> None:
        self._running -= 1
        self._score.count(self.scenario, call, self._now() - call.at, status == 200)
