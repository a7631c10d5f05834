"""When each cell starts, so that many run at once and the two cores never have more than they can do."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from bench.faults.cell import Cell
from bench.faults.results import NO_PROXY
from proxy.simulator.model import Episode
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Callers

# What a call costs, relative to one through Envoy.
_COST = {NO_PROXY: 0.3, "sidefuse": 0.7, "haproxy": 0.6, "nginx": 0.6, "traefik": 2.0}
_MOST_CONNECTIONS = 6000  # Well within a proxy's own limit, at which one cell would fail another's calls.


def _stuck_share(scenario: Scenario, episode: Episode) -> float:
    if episode.hang or episode.stall:
        return 1 / scenario.endpoints
    return max(0, 1 - episode.capacity * scenario.duration / scenario.size)


def _weight(scenario: Scenario, callers: Callers, now: float) -> float:
    """A call that fails may be tried three times. One that gets stuck also takes new connections."""
    if now >= scenario.onset and scenario.capacity < math.inf:
        return 4
    for episode in scenario.episodes:
        if episode.start - 1 < now < episode.end and episode.callers in ("", callers.name):
            failing = (episode.fail + episode.cut + episode.down) / scenario.endpoints
            return 1 + 2 * failing + 3 * _stuck_share(scenario, episode)
    return 2 if min(callers.patience, callers.deadline) < callers.latency else 1


def _work(cell: Cell) -> list[float]:
    """In each of its seconds, as calls through Envoy."""
    scenario = cell.scenario
    work = [0.0] * math.ceil(scenario.duration)
    for callers in scenario.callers:
        for start, end, rate in callers.periods(scenario.duration):
            for now in range(math.floor(start), math.ceil(end)):
                calls = rate * scenario.sidecars * (min(end, now + 1) - max(start, now))
                work[now] += calls * _weight(scenario, callers, now) * _COST.get(cell.peer, 1.0)
    for episode in scenario.episodes:
        if episode.down and scenario.endpoints == 1 and episode.end < scenario.duration:
            # The calls that waited all connect in one moment, which needs most of that second free.
            waiting = (episode.end - episode.start) * scenario.size / scenario.duration
            work[int(episode.end)] += 6 * waiting * _COST.get(cell.peer, 1.0)
    return work


def _connections(cell: Cell) -> float:
    """About the most that will be open at once. Retries and their waits can triple a call's time."""
    scenario = cell.scenario
    running = sum(
        scenario.mean_rate(each) * (3 * each.mean_latency + each.stream) for each in scenario.callers
    )
    stuck = sum(
        _stuck_share(scenario, each) * min(cell.timeout, each.end - each.start) for each in scenario.episodes
    )
    return len(cell.services) + running + stuck * scenario.size / scenario.duration


def timetable(cells: Sequence[Cell], budget: float) -> dict[Cell, float]:
    """The longest go first, each as early as it fits. One that is over the budget runs alone."""
    work: dict[int, float] = defaultdict(float)
    connections: dict[int, float] = defaultdict(float)
    starts = {}
    for number, cell in enumerate(sorted(cells, key=lambda cell: -cell.scenario.duration)):
        own, open_ = _work(cell), _connections(cell)
        start = next(
            start
            for start in count()
            if all(
                not connections[now]
                or (work[now] + more <= budget and connections[now] + open_ <= _MOST_CONNECTIONS)
                for now, more in enumerate(own, start)
            )
        )
        for now, more in enumerate(own, start):
            work[now] += more
            connections[now] += open_
        starts[cell] = start + number % 10 / 10  # So that the faults of like cells do not strike together.
    return starts
