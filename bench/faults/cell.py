"""One cell of the grid: one case, with one seed, behind one proxy."""

import asyncio
import math
import time
from collections import Counter
from functools import partial

from bench.faults.caller import Caller
from bench.faults.cases import Case
from bench.faults.origin import CALL_HEADER, Origin
from bench.faults.results import NO_PROXY, Result
from bench.lab import Lab
from bench.peers import Service
from proxy.messages import Headers
from proxy.simulator.score import Score
from proxy.simulator.traffic import Arrival

_MOST_DELAY = 0.1


def _request(call: Arrival, number: int) -> bytes:
    fields = [*call.headers(), (CALL_HEADER, b"%b %d" % (call.callers.name.encode(), number))]
    end = b"\r\n\r\n" if call.method == b"GET" else b"\r\nContent-Length: 2\r\n\r\n{}"
    return b"%b %b HTTP/1.1\r\nHost: shop%b%b" % (call.method, call.target, Headers.of(fields).raw, end)


class Cell:
    def __init__(self, lab: Lab, peer: str, case: Case, seed: int) -> None:
        self.peer = peer
        self.seed = seed
        self.scenario = scenario = case.scenario
        self._lagged = False
        self._name = case.name
        self._started = math.inf
        self._score = Score()
        self._running = 0
        self._writes: Counter[bytes] = Counter()
        kinds = {each.name.encode(): each for each in scenario.callers}
        self.origins = [
            Origin(lab.port(), model, kinds, self._now, self._writes) for model in scenario.models(seed)
        ]
        tuning = case.tuning
        # Envoy's timeout covers the body too.
        self.timeout = tuning.total + max(each.stream for each in scenario.callers)
        usual = sum(scenario.mean_rate(each) * (each.mean_latency + each.stream) for each in scenario.callers)
        self.services = [
            Service(
                lab.port(),
                tuple(origin.port for origin in self.origins),
                total_timeout=self.timeout,
                attempt_timeout=tuning.attempt,
                hedge_after=tuning.hedge_after,
                usual_concurrency=usual / scenario.sidecars if tuning.adaptive else None,
                route_policy=tuning.route_policy(),
            )
            for _ in range(0 if peer == NO_PROXY else scenario.sidecars)
        ]

    async def run(self, version: str) -> Result:
        """The origins are listening, and the proxy is running."""
        callers = [Caller(each.port) for each in self.services or self.origins]
        self._started = time.monotonic()
        playing = asyncio.gather(*(origin.play() for origin in self.origins))
        await self._make_calls(callers)
        await playing
        while self._running and self._now() < self.scenario.duration + self.timeout + 1:
            await asyncio.sleep(0.05)
        for caller in callers:
            await caller.close()
        for origin in self.origins:
            await origin.close()
        return Result(
            peer=self.peer,
            case=self._name,
            seed=self.seed,
            score=self._score,
            load=self.scenario.faulty_load([origin.model for origin in self.origins]),
            applied_twice=sum(times > 1 for times in self._writes.values()),
            lagged=self._lagged or any(caller.starved for caller in callers),
            version=version,
        )

    def note_delay(self, seconds: float) -> None:
        """One that the machine caused, and that has just ended."""
        self._lagged |= seconds > _MOST_DELAY and self._now() > 0

    def _now(self) -> float:
        return time.monotonic() - self._started

    async def _make_calls(self, callers: list[Caller]) -> None:
        """A call's time counts from when it was due."""
        for number, call in enumerate(self.scenario.calls(self.seed)):
            if (early := call.at - self._now()) > 0:
                await asyncio.sleep(max(early, 0.001))  # uvloop would round a shorter sleep to none.
            self.note_delay(self._now() - call.at)
            self._running += 1
            caller = callers[call.sidecar if self.services else number % len(callers)]
            patience = min(call.callers.patience, self.timeout + 0.5)
            caller.call(_request(call, number), patience, partial(self._count, call))

    def _count(self, call: Arrival, succeeded: bool, began: float) -> None:
        self._running -= 1
        self._score.count(self.scenario, call, began - self._started - call.at, succeeded)
