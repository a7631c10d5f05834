"""What happened in one run, in a space that does not grow with its length."""

from collections import Counter
from dataclasses import dataclass

from proxy.policy.breaker import CLOSED, OPEN, Transition
from proxy.simulator.scenario import Scenario
from proxy.simulator.score import Score
from proxy.simulator.traffic import Arrival

SLICES = 60


@dataclass
class Slice:
    """A sixtieth of the run. Calls count where they were made, and requests where they arrived."""

    succeeded: int = 0
    late: int = 0  # Those of `succeeded` that were not prompt.
    fell_back: int = 0
    failed: int = 0
    apart: int = 0  # Calls of those who are scored apart. They are among the above.
    apart_failed: int = 0
    upstream_requests: int = 0
    circuit_open: bool = False  # Or half-open, in some sidecar at some time in the slice.

    @property
    def calls(self) -> int:
        return self.succeeded + self.fell_back + self.failed


class Record:
    def __init__(self, name: str, scenario: Scenario) -> None:
        self.name = name
        self.scenario = scenario
        self.slices = [Slice() for _ in range(SLICES)]
        self.score = Score()
        self.failures: Counter[str] = Counter()
        self.calls_by_name: Counter[str] = Counter()
        self.succeeded_by_name: Counter[str] = Counter()
        self.faulty_load: float | None = None
        self.fell_back_since_onset = 0
        self.trips = 0
        # Of the first trip, from the start of the latest fault before it.
        self.time_to_trip: float | None = None
        self._latencies: Counter[str] = Counter()  # By their first two digits.
        self._opened_at: dict[int, float] = {}  # By sidecar.

    def total(self, field: str) -> int:
        return sum(getattr(each, field) for each in self.slices)

    def latency(self, quantile: float) -> float | None:
        left = quantile * self._latencies.total()
        for seconds in sorted(self._latencies, key=float):
            if (left := left - self._latencies[seconds]) <= 0:
                return float(seconds)
        return None

    @property
    def time_to_recover(self) -> float | None:
        """From the end of the last fault to the last bad call. None if the run ended too soon to tell."""
        last = next((each for each in reversed(self.slices) if each.calls), None)
        if not self.score.calls_after or last is None or last.succeeded == last.late:
            return None
        return self.score.last_bad

    def call(self, call: Arrival, seconds: float, failure: str | None, fell_back: bool = False) -> None:
        succeeded = failure is None and not fell_back
        late = succeeded and seconds > call.callers.promptly
        part = self.slices[self._slice_at(call.at)]
        part.succeeded += succeeded
        part.late += late
        apart = call.callers.name in self.scenario.apart
        part.apart += apart
        if fell_back:
            part.fell_back += 1
            self.fell_back_since_onset += call.at >= self.scenario.onset and not apart
        elif failure is not None:
            part.failed += 1
            part.apart_failed += apart
            self.failures[failure] += 1
        self.calls_by_name[call.callers.name] += 1
        self.succeeded_by_name[call.callers.name] += succeeded
        self._latencies[f"{round(seconds, 6):.2g}"] += 1
        self.score.count(self.scenario, call, seconds, succeeded)

    def request(self, now: float) -> None:
        self.slices[self._slice_at(now)].upstream_requests += 1

    def transition(self, sidecar: int, transition: Transition) -> None:
        if transition.source == CLOSED and transition.target == OPEN:
            self.trips += 1
            self._opened_at[sidecar] = transition.at
            begun = [episode.start for episode in self.scenario.episodes if episode.start <= transition.at]
            if self.time_to_trip is None and begun:
                self.time_to_trip = transition.at - max(begun)
        elif transition.target == CLOSED:
            self.end_open_period(sidecar, transition.at)

    def end_open_period(self, sidecar: int, now: float) -> None:
        if (opened := self._opened_at.pop(sidecar, None)) is not None:
            for part in self.slices[self._slice_at(opened) : self._slice_at(now) + 1]:
                part.circuit_open = True

    def _slice_at(self, now: float) -> int:
        return min(SLICES - 1, int(now / self.scenario.duration * SLICES))
