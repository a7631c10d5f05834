"""Who calls, when, and for what. Times are seconds from the scenario's start."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from proxy.timing import NEVER

# The sigma of a steady service's latency: 98% of answers take 0.63 to 1.6 times the median.
STEADY = 0.2
MAIN = "main"


class Spell(NamedTuple):
    """A time at another rate: a burst, or a lull."""

    start: float
    end: float
    rate: float


@dataclass(frozen=True)
class Callers:
    """Callers of one kind, and what a healthy endpoint does for them."""

    rate: float  # Calls a second to each sidecar, outside the spells.
    latency: float  # The median time to the head of an answer.
    name: str = MAIN
    spread: float = STEADY  # Latency is log-normal, with this sigma.
    slow: float = 0.0  # The share of answers in a second hump, whose median is `slow_latency`.
    slow_latency: float = 0.0
    stream: float = 0.0  # How long the body lasts, if it is an event stream.
    every: float = 1.0  # The time between its events.
    method: bytes = b"GET"
    path: bytes = b""  # What their paths begin with.
    paths: int = 100  # How many different things they ask for.
    tenant: bytes = b""  # Sent as X-Tenant.
    tenants: int = 1  # If more, each call has one of them, and its number follows that name.
    deadline: float = NEVER  # Sent as X-Request-Timeout-Ms.
    patience: float = NEVER  # They hang up if no answer has begun by then.
    spells: tuple[Spell, ...] = ()  # In order, and apart.

    @property
    def promptly(self) -> float:
        """A good call's answer begins within this time, which allows for three attempts and their waits."""
        tail = math.exp(3 * max(0.0, self.spread - STEADY))
        return 3 * max(self.latency, self.slow_latency) * tail + 0.5

    @property
    def mean_latency(self) -> float:
        median = (1 - self.slow) * self.latency + self.slow * self.slow_latency
        return median * math.exp(self.spread**2 / 2)

    def draw_latency(self, random: Random) -> float:
        median = self.slow_latency if self.slow and random.random() < self.slow else self.latency
        return median * random.lognormvariate(0, self.spread)

    def periods(self, duration: float) -> Iterator[Spell]:
        """All of that time, in periods of one rate."""
        now = 0.0
        for spell in self.spells:
            yield Spell(min(now, duration), min(spell.start, duration), self.rate)
            yield Spell(min(spell.start, duration), min(spell.end, duration), spell.rate)
            now = spell.end
        yield Spell(min(now, duration), duration, self.rate)

    def arrivals(self, duration: float, sidecars: int, seed: str) -> Iterator[Arrival]:
        """They come at random, and whatever became of earlier ones."""
        times, paths, places = (Random(f"{use} {seed}") for use in ("arrivals", "paths", "sidecars"))
        for now, end, rate in self.periods(duration):
            while rate and (now := now + times.expovariate(rate * sidecars)) < end:
                target = b"%b/%d" % (self.path, paths.random() * self.paths)
                tenant = self.tenant
                if self.tenants > 1:
                    tenant = b"%b-%d" % (tenant, 1 + places.random() * self.tenants)
                yield Arrival(now, self, self.method, target, int(places.random() * sidecars), tenant)


class Arrival(NamedTuple):
    at: float
    callers: Callers
    method: bytes
    target: bytes
    sidecar: int
    tenant: bytes = b""

    def headers(self) -> list[tuple[bytes, bytes]]:
        fields = [(b"X-Tenant", self.tenant)] if self.tenant else []
        if (deadline := self.callers.deadline) < NEVER:
            fields.append((b"X-Request-Timeout-Ms", b"%d" % max(1, round(deadline * 1000))))
        return fields
