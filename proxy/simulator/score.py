"""How many calls were bad: those that did not succeed promptly."""

from dataclasses import dataclass

from proxy.simulator.scenario import Scenario


@dataclass
class Score:
    """Calls are counted by when they were made: during the faults, or after the last one."""

    calls_during: int = 0
    bad_during: int = 0
    calls_after: int = 0
    bad_after: int = 0

    def count(self, scenario: Scenario, made: float, seconds: float, succeeded: bool) -> None:
        bad = not succeeded or seconds > scenario.promptly
        if made >= scenario.recovery:
            self.calls_after += 1
            self.bad_after += bad
        elif made >= scenario.onset:
            self.calls_during += 1
            self.bad_during += bad

    @property
    def good_share(self) -> float:
        return 1 - (self.bad_during + self.bad_after) / max(1, self.calls_during + self.calls_after)
