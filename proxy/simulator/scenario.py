"""Traffic, and what goes wrong with the endpoints that serve it.

The simulator plays a scenario in virtual time, and the fault benchmark plays it over sockets.
Times are seconds from the scenario's start.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from proxy.simulator.model import EndpointModel, Episode
from proxy.simulator.traffic import Arrival, Callers
from proxy.timing import NEVER

MOST_SIDECARS = 1000


@dataclass(frozen=True)
class Scenario:
    callers: tuple[Callers, ...]  # The first are the main ones.
    duration: float
    episodes: tuple[Episode, ...] = ()
    endpoints: int = 1
    sidecars: int = 1  # Each has its own state, and all call the same endpoints.
    capacity: float = NEVER  # Requests a second that an endpoint starts. The rest queue.
    backlog: float = NEVER  # The longest wait in that queue. Beyond it, requests get a 503.

    @property
    def main(self) -> Callers:
        return self.callers[0]

    @cached_property
    def size(self) -> float:
        """About how many calls are made."""
        return sum(map(self.mean_rate, self.callers)) * self.duration

    @cached_property
    def onset(self) -> float:
        return min((episode.start for episode in self.episodes), default=0.0)

    @cached_property
    def recovery(self) -> float:
        return max((episode.end for episode in self.episodes), default=self.duration)

    @cached_property
    def apart(self) -> frozenset[str]:
        """Callers who bring their own trouble, and are left out of the score if there are others.

        A fault names them, or they allow less time than a healthy endpoint may take.
        """
        names = {episode.callers for episode in self.episodes if episode.callers}
        names |= {each.name for each in self.callers if min(each.deadline, each.patience) < each.promptly}
        return frozenset(names if len(names) < len(self.callers) else ())

    def mean_rate(self, callers: Callers) -> float:
        """To all sidecars together."""
        calls = sum((end - start) * rate for start, end, rate in callers.periods(self.duration))
        return calls * self.sidecars / self.duration

    def calls(self, seed: int) -> Iterator[Arrival]:
        """In order of time. Adding callers leaves the calls of the others as they were."""
        streams = [
            each.arrivals(self.duration, self.sidecars, f"{seed} {each.name}" if at else str(seed))
            for at, each in enumerate(self.callers)
        ]
        return heapq.merge(*streams, key=attrgetter("at"))

    def models(self, seed: int) -> list[EndpointModel]:
        return [
            EndpointModel(self.episodes, number, seed, self.capacity, self.backlog)
            for number in range(self.endpoints)
        ]

    def faulty_load(self, models: list[EndpointModel]) -> float | None:
        """What faulty endpoints received, as a multiple of their even share of the calls that a fault struck.

        None if no endpoint was both faulty and able to receive.
        """
        calls = sum(
            max(0.0, min(end, episode.end) - max(start, episode.start)) * rate
            for model in models
            for episode in model.episodes
            for each in self.callers
            if not episode.down and episode.callers in ("", each.name)
            for start, end, rate in each.periods(self.duration)
        )
        share = calls * self.sidecars / len(models)
        return sum(model.requests_while_faulty for model in models) / share if share > 0 else None
