"""What happened in one run, in a space that does not grow with its length."""

from collections import Counter
from dataclasses import dataclass

from proxy.policy.breaker import CLOSED, OPEN, Transition
from proxy.simulator.scenario import Scenario
from proxy.simulator.score import Score

SLICES = 60


@dataclass
class Slice:
    """A sixtieth of the run. Calls count where they were made, and requests where they arrived."""

    succeeded: int = 0
    late: int = 0  # Those of `succeeded` that were not prompt.
    fell_back: int = 0
    failed: int = 0
    upstream_requests: int = 0
    circuit_open: bool = False  # Or half-open, at some time in the slice.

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
        self.faulty_load: float | None = None
        self.fell_back_since_onset = 0
        self.trips = 0
        # Of the first trip, from the start of the latest fault before it.
        self.time_to_trip: float | None = None
        self._latencies: Counter[str] = Counter()  # By their first two digits.
        self._opened_at: float | None = None
        self._last_bad_call = 0.0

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
        return max(0.0, self._last_bad_call - self.scenario.recovery)

    def call(self, made: float, seconds: float, failure: str | None, fell_back: bool = False) -> None:
        succeeded = failure is None and not fell_back
        late = succeeded and seconds > self.scenario.promptly
        part = self.slices[self._slice_at(made)]
        part.succeeded += succeeded
        part.late += late
        if fell_back:
            part.fell_back += 1
            self.fell_back_since_onset += made >= self.scenario.onset
        elif failure is not None:
            part.failed += 1
            self.failures[failure] += 1
        if late or not succeeded:
            self._last_bad_call = max(self._last_bad_call, made)
        self._latencies[f"{round(seconds, 6):.2g}"] += 1
        self.score.count(self.scenario, made, seconds, succeeded)

    def request(self, now: float) -> None:
        self.slices[self._slice_at(now)].upstream_requests += 1

    def transition(self, transition: Transition) -> None:
        if transition.source == CLOSED and transition.target == OPEN:
            self.trips += 1
            self._opened_at = transition.at
            begun = [episode.start for episode in self.scenario.episodes if episode.start <= transition.at]
            if self.time_to_trip is None and begun:
                self.time_to_trip = transition.at - max(begun)
        elif transition.target == CLOSED:
            self.end_open_period(transition.at)

    def end_open_period(self, now: float) -> None:
        if self._opened_at is not None:
            for part in self.slices[self._slice_at(self._opened_at) : self._slice_at(now) + 1]:
                part.circuit_open = True
        self._opened_at = None

    def _slice_at(self, now: float) -> int:
        return min(SLICES - 1, int(now / self.scenario.duration * SLICES))
