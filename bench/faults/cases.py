"""The cases that are played, in two sets: one to tune the defaults on, and one to report on.

The sets have the same names, but other rates, latencies, sizes of crowd and seeds.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from bench.faults.figures import (
    BAD,
    BAD_AFTER,
    FAILED,
    LAST_BAD,
    LOAD,
    LOST,
    SUCCESSES,
    Figure,
    serving_again,
)
from bench.faults.tuning import Tuning
from proxy.simulator.faults import FAULTS
from proxy.simulator.model import Episode
from proxy.simulator.scenario import Scenario
from proxy.simulator.score import Score
from proxy.simulator.traffic import Callers, Spell


@dataclass(frozen=True)
class Case:
    name: str  # Its family, a slash, and its own name.
    scenario: Scenario
    figures: tuple[Figure, ...]
    tuning: Tuning = field(default_factory=Tuning)
    hopeless: bool = False  # No call can succeed in the fault, so only those after it can be bad.

    def fits(self, pattern: str) -> bool:
        return fnmatchcase(self.name, pattern) or fnmatchcase(self.name, f"{pattern}[/@]*")

    def bad(self, score: Score) -> int:
        return score.bad_after + (0 if self.hopeless else score.bad_during)

    def calls(self, score: Score) -> int:
        return score.calls_after + (0 if self.hopeless else score.calls_during)


@dataclass(frozen=True)
class Shape:
    seeds: range
    rate: float  # Of a lone sidecar.
    latency: float
    paths: int
    hump: tuple[float, float]  # The share of slow answers, and how many times slower they are.
    poll: float  # How long a long poll is held.
    flood: float  # How many times the healthy traffic a bad URL or tenant has, and a burst.
    crowds: tuple[tuple[int, float], ...]  # Sidecars, and the rate of each: few, some and many.
    restarts: tuple[float, float, float]
    points: tuple[tuple[float, float], ...]  # The rates and latencies of the busy sidecar.

    def callers(self, rate: float | None = None, **changes: Any) -> Callers:
        usual = Callers(self.rate if rate is None else rate, self.latency, paths=self.paths)
        return replace(usual, **changes)

    def dozen(self, duration: float, *episodes: Episode, **changes: Any) -> Scenario:
        return Scenario((self.callers(4),), duration, episodes, sidecars=12, **changes)


SETS = {
    "tune": Shape(
        seeds=range(1, 101),
        rate=30,
        latency=0.05,
        paths=100,
        hump=(0.2, 20),
        poll=25,
        flood=13,
        crowds=((10, 10), (20, 3), (100, 0.3)),
        restarts=(0.5, 3, 10),
        points=((20, 0.01), (200, 0.05)),
    ),
    "report": Shape(
        seeds=range(101, 201),
        rate=50,
        latency=0.08,
        paths=1000,
        hump=(0.1, 15),
        poll=20,
        flood=11,
        crowds=((10, 20), (30, 2), (200, 0.2)),
        restarts=(1, 4, 8),
        points=tuple((rate, latency) for rate in (20, 200) for latency in (0.002, 0.02, 0.2)),
    ),
}
_ONSET = 10.0
_FIRST = frozenset({0})
_AN_HOUR = 3600.0
_POINT = re.compile(r"@(.+)/s,(.+)ms")


def _no_fault(shape: Shape) -> Iterator[Case]:
    usual, tail = shape.callers(), shape.callers(spread=1.0)
    share, times = shape.hump
    polls = shape.callers(1, name="polls", path=b"/poll", paths=1, latency=shape.poll, spread=0.0)
    events = shape.callers(1, name="streams", path=b"/events", stream=15, every=5)
    bursts = tuple(Spell(at, at + 1, shape.rate * shape.flood / 2) for at in (10, 22))
    hasty = shape.callers(shape.rate / 2, name="hasty", tenant=b"hasty")
    kinds = {
        "tail": (tail,),
        "humps": (shape.callers(slow=share, slow_latency=times * shape.latency),),
        "polls": (shape.callers(shape.rate / 10), polls),
        "streams": (usual, events),
        "bursts": (shape.callers(shape.rate / 2, spells=bursts),),
        "hang-ups": (tail, replace(hasty, patience=shape.latency / 4)),
        "deadlines": (tail, replace(hasty, deadline=0.002)),
    }
    scenarios = {name: Scenario(callers, 30) for name, callers in kinds.items()}
    sidecars, rate = shape.crowds[1]
    scenarios["crowd"] = Scenario((replace(tail, rate=rate),), 30, sidecars=sidecars)
    scenarios["busy"] = Scenario((replace(tail, rate=4 * shape.rate),), 30)
    for name, scenario in scenarios.items():
        yield Case(f"calm/{name}", scenario, (LOST,))
    for name, scenario in scenarios.items():
        yield Case(f"adaptive/{name}", scenario, (LOST,), Tuning(adaptive=True))


def _one_is_bad(shape: Shape) -> Iterator[Case]:
    def case(name: str, rate: float, sidecars: int, tenant: bool, **fault: Any) -> Case:
        healthy = shape.callers(rate, tenant=b"good", tenants=20) if tenant else shape.callers(rate)
        bad = replace(healthy, name="bad", rate=0, spells=(Spell(_ONSET, 30, rate * shape.flood),))
        bad = replace(bad, tenant=b"bad", tenants=1) if tenant else replace(bad, path=b"/broken", paths=1)
        episode = Episode(_ONSET, 30, callers="bad", fail=1.0, **fault)
        return Case(f"bad/{name}", Scenario((healthy, bad), 30, (episode,), sidecars=sidecars), (LOST, LOAD))

    yield case("url", shape.rate / 5, 1, tenant=False, status=500)
    yield case("tenant", shape.rate / 5, 1, tenant=True, status=500)
    yield case("tenant-503", shape.rate / 5, 1, tenant=True)
    yield case("tenant-slow", shape.rate / 5, 1, tenant=True, status=500, fail_after=2.0)
    yield case("tenant-crowd", shape.rate / 50, 12, tenant=True, status=500)
    # A sidecar that has seen nothing but the bad URL.
    healthy = shape.callers(0, spells=(Spell(1, 1.7, shape.rate),))
    bad = shape.callers(0, name="bad", path=b"/broken", paths=1, spells=(Spell(0, 1, shape.rate),))
    episode = Episode(0, 3, callers="bad", fail=1.0, status=500)
    yield Case("bad/url-first", Scenario((healthy, bad), 3, (episode,)), (LOST,))


def _crowds(shape: Shape) -> Iterator[Case]:
    def outage(name: str, seconds: float, sidecars: int = 12, rate: float = 4, **fault: Any) -> Case:
        episode = Episode(_ONSET, _ONSET + seconds, fail=1.0, **fault)
        scenario = Scenario((shape.callers(rate),), episode.end + 10, (episode,), sidecars=sidecars)
        return Case(
            f"crowd/{name}", scenario, (LOAD, serving_again(sidecars * rate), LAST_BAD), hopeless=True
        )

    yield outage("outage", 15)
    yield outage("outage-2m", 120)
    yield outage("slow-errors", 15, fail_after=2.0)
    for name, (sidecars, rate) in zip(("few", "some", "many"), shape.crowds, strict=True):
        yield outage(f"outage-{name}", 15, sidecars, rate)
    for share in (0.3, 0.85):
        flaky = shape.dozen(30, Episode(_ONSET, 25, fail=share))
        yield Case(f"crowd/flaky-{share * 100:.0f}", flaky, (LOAD, SUCCESSES, FAILED))
    # Only an attempt that times out is sent again, so the proxies are told when that is.
    stall = shape.dozen(_ONSET + 33, Episode(_ONSET, _ONSET + 3, stall=True), capacity=80)
    yield Case("crowd/stall", stall, (BAD_AFTER, LAST_BAD), Tuning.timed(shape.latency))
    dip = Episode(_ONSET, _ONSET + 5, capacity=40)
    collapse = shape.dozen(_ONSET + 35, dip, capacity=54, backlog=0.25)
    yield Case("crowd/collapse", collapse, (LOAD, BAD_AFTER))


def _lone(shape: Shape) -> Iterator[Case]:
    def lone(seconds: float, callers: Callers, pool: int = 1, **fault: Any) -> Scenario:
        episode = Episode(_ONSET, _ONSET + seconds, _FIRST, **fault)
        return Scenario((callers,), episode.end + 8, (episode,), pool)

    usual, back = shape.callers(), serving_again(shape.rate)
    for share in (0.9, 0.99):
        scenario = lone(120, shape.callers(shape.rate / 2), fail=share)
        yield Case(f"lone/flaky-{share * 100:.0f}", scenario, (LOAD, SUCCESSES))
    hedged = Tuning(hedge_after=2 * shape.latency)
    yield Case(
        "lone/hedged-503", lone(15, usual, fail=0.3, fail_after=5 * shape.latency), (LOAD, FAILED), hedged
    )
    for status in (429, 404):
        yield Case(f"lone/one-says-{status}", lone(15, usual, 3, fail=1.0, status=status), (LOAD,))
    yield Case("lone/one-is-wrong", lone(15, usual, 3, wrong=1.0), (LOAD, FAILED), Tuning(expects=True))
    yield Case("lone/cut-bodies", lone(15, usual, cut=1.0), (LOAD, back), hopeless=True)
    leaving = shape.callers(patience=0.8)
    yield Case("lone/hang-and-leave", lone(15, leaving, hang=True), (LOAD, back), hopeless=True)
    for name, seconds in zip(("short", "medium", "long"), shape.restarts, strict=True):
        scenario = lone(seconds, shape.callers(method=b"POST"), down=True)
        yield Case(f"lone/restart-{name}", scenario, (FAILED, back))
    quiet = shape.callers(0, stream=61, every=61, spells=(Spell(0, 2, 10),))
    yield Case("lone/quiet-streams", Scenario((quiet,), 2), (LOST,))


def _idle(shape: Shape) -> Iterator[Case]:
    """Too long for anything but virtual time."""
    callers = shape.callers(spread=1.0, spells=(Spell(20, 20 + _AN_HOUR, 0),))
    calm = Scenario((callers,), 30 + _AN_HOUR)
    yield Case("idle/adaptive", calm, (LOST,), Tuning(adaptive=True))
    outage = replace(calm, episodes=(Episode(_ONSET, 20, fail=1.0),))
    yield Case("idle/after-outage", outage, (serving_again(shape.rate),), hopeless=True)


def busy(fault: str, rate: float, latency: float) -> Case:
    """A built-in fault on one sidecar, which is told the timeouts."""
    kind = FAULTS[fault]
    tuning = replace(
        Tuning.timed(latency),
        hedge_after=1.5 * latency + 0.02 if kind.hedged else None,
        adaptive=kind.limited,
    )
    figures = (LOAD, serving_again(rate)) if kind.hopeless else (BAD,)
    name = f"busy/{fault}@{rate:g}/s,{latency * 1000:g}ms"
    return Case(name, kind.scenario(rate, latency), figures, tuning, kind.hopeless)


def cases(shape: Shape, patterns: Collection[str] = ("*",)) -> list[Case]:
    """Those whose name or family fits one of the patterns. Raises ValueError for one that fits none."""
    every = [*_no_fault(shape), *_one_is_bad(shape), *_crowds(shape), *_lone(shape), *_idle(shape)]
    every += [busy(fault, *point) for fault in FAULTS for point in shape.points]
    for pattern in patterns:
        if not any(each.fits(pattern) for each in every):
            families = ", ".join(dict.fromkeys(each.name.partition("/")[0] for each in every))
            raise ValueError(f"no case is called {pattern}; the families are {families}")
    return [each for each in every if any(map(each.fits, patterns))]


def cases_of(names: Collection[str], seeds: Collection[int]) -> list[Case]:
    """Those that results were of. Raises ValueError unless the seeds are of one set."""
    shape = next((each for each in SETS.values() if all(seed in each.seeds for seed in seeds)), None)
    if shape is None:
        raise ValueError("these results are not of one set; keep each set in its own file")
    points = {(float(point[1]), float(point[2]) / 1000) for name in names if (point := _POINT.search(name))}
    return [each for each in cases(replace(shape, points=tuple(sorted(points)))) if each.name in names]
