"""A scenario that a user wrote, in YAML with the units of a policy."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from proxy.config.base import Settings
from proxy.config.document import Document
from proxy.config.errors import Mistake
from proxy.config.methods import Method
from proxy.config.units import (
    Duration,
    OrUnset,
    PositiveCount,
    PositiveDuration,
    Rate,
    Share,
    Switch,
    listed,
    whole_number,
)
from proxy.config.wording import Complaint
from proxy.simulator.model import Episode, is_failure
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Callers
from proxy.timing import NEVER

_MOST_ENDPOINTS = 1000
_MOST_FAULTS = 1000


class FaultSettings(Settings):
    at: Duration
    for_: PositiveDuration = Field(alias="for")
    endpoints: OrUnset[Annotated[tuple[PositiveCount, ...], BeforeValidator(listed)]] = None  # From 1.
    down: Switch = False
    hang: Switch = False
    fail: Share = 0.0
    status: Annotated[int, whole_number(400, 599)] = 503
    delay: Duration = 0.0
    slow: Share = 1.0
    capacity: Rate = NEVER

    @model_validator(mode="after")
    def _check(self) -> Self:
        effects = [self.down, self.hang, self.fail > 0, self.delay > 0, self.capacity < NEVER]
        if "status" in self.model_fields_set and "fail" not in self.model_fields_set:
            raise Mistake("belongs with `fail`; add the share of calls that get it", "status")
        if "slow" in self.model_fields_set and "delay" not in self.model_fields_set:
            raise Mistake("belongs with `delay`; add how much longer those calls take", "slow")
        if not is_failure(str(self.status)):
            raise Mistake("is an answer, not a failure; use 408, 429 or a 5xx", "status")
        if not any(effects):
            raise ValueError("nothing goes wrong here; add `down`, `hang`, `fail`, `delay` or `capacity`")
        if (self.down or self.hang) and sum(effects) > 1:
            raise ValueError("an endpoint that is down or hangs does nothing else; keep one effect")
        if self.endpoints == ():
            raise Mistake("is empty; leave it out to mean all endpoints", "endpoints")
        return self

    def episode(self) -> Episode:
        return Episode(
            start=self.at,
            end=self.at + self.for_,
            endpoints=frozenset(number - 1 for number in self.endpoints) if self.endpoints else None,
            down=self.down,
            hang=self.hang,
            fail=self.fail,
            status=self.status,
            slow=self.slow,
            delay=self.delay,
            capacity=self.capacity,
        )


class ScenarioSettings(Settings):
    rate: Rate
    latency: PositiveDuration
    duration: PositiveDuration
    endpoints: Annotated[int, whole_number(1, _MOST_ENDPOINTS)] = 1
    method: Method = b"GET"
    paths: PositiveCount = 100
    faults: tuple[FaultSettings, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.faults) > _MOST_FAULTS:
            raise Mistake(f"lists more than {_MOST_FAULTS} faults", "faults")
        for at, fault in enumerate(self.faults):
            if fault.at >= self.duration:
                raise Mistake("is after the scenario's end; raise `duration`", "faults", at, "at")
            if max(fault.endpoints or [1]) > self.endpoints:
                raise Mistake(
                    "names an endpoint beyond the scenario's `endpoints`", "faults", at, "endpoints"
                )
        for (_, first), (at, second) in combinations(enumerate(self.faults), 2):
            apart = first.endpoints and second.endpoints and set(first.endpoints).isdisjoint(second.endpoints)
            overlap = min(first.at + first.for_, second.at + second.for_) - max(first.at, second.at)
            if overlap > 1e-9 and not apart:
                raise Mistake(
                    "overlaps an earlier fault on the same endpoint; split them in time", "faults", at
                )
        return self


def load_scenario(path: Path, methods: frozenset[bytes] | None = None) -> Scenario:
    """Raises PolicyError. `methods` are the only ones that the route takes, if it names any."""
    document = Document.read(path)
    written = document.validate(ScenarioSettings)
    if methods and "method" in written.model_fields_set and written.method not in methods:
        document.refuse([Complaint(("method",), "the route does not take it; change it, or see --route")])
    return Scenario(
        callers=(Callers(written.rate, written.latency, method=written.method, paths=written.paths),),
        duration=written.duration,
        episodes=tuple(fault.episode() for fault in written.faults),
        endpoints=written.endpoints,
    )
