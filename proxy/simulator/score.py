"""How many calls were served, and how many were bad: those that did not succeed promptly."""

from dataclasses import dataclass

from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Arrival


@dataclass
class Score:
    """Calls are counted by when they were made: during the faults, or after the last one.

    Those before the first fault do not count, nor do those of callers who are scored apart.
    """

    calls_during: int = 0
    bad_during: int = 0
    served_during: int = 0  # Promptly or not.
    calls_after: int = 0
    bad_after: int = 0
    served_after: int = 0
    last_bad: float = 0.0  # From the end of the last fault to the last bad call.

    def count(self, scenario: Scenario, call: Arrival, seconds: float, succeeded: bool) -> None:
        """`seconds` is the time to the head of the answer."""
        if call.at < scenario.onset or call.callers.name in scenario.apart:
            return
        bad = not succeeded or seconds > call.callers.promptly
        if call.at >= scenario.recovery:
            self.calls_after += 1
            self.bad_after += bad
            self.served_after += succeeded
            if bad:
                self.last_bad = max(self.last_bad, call.at - scenario.recovery)
        else:
            self.calls_during += 1
            self.bad_during += bad
            self.served_during += succeeded

    @property
    def served(self) -> int:
        return self.served_during + self.served_after

    @property
    def good_share(self) -> float:
        return 1 - (self.bad_during + self.bad_after) / max(1, self.calls_during + self.calls_after)
