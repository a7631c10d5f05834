"""A scenario that a user wrote, in YAML with the units of a policy."""

from itertools import combinations
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from proxy.config.document import Document
from proxy.config.errors import Mistake, did_you_mean
from proxy.config.units import (
    Duration,
    Name,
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
from proxy.simulator.callers_file import CallersSettings, OthersSettings, Timed
from proxy.simulator.model import Episode
from proxy.simulator.scenario import MOST_SIDECARS, Scenario
from proxy.simulator.traffic import MAIN
from proxy.timing import NEVER

_MOST_ENDPOINTS = 1000
_MOST_FAULTS = 1000
_MOST_OTHERS = 100
_COMPANIONS = {
    "status": ("fail", "the share of calls that get it"),
    "fail_after": ("fail", "the share of calls that fail"),
    "slow": ("delay", "how much longer those calls take"),
}


class FaultSettings(Timed):
    endpoints: OrUnset[Annotated[tuple[PositiveCount, ...], BeforeValidator(listed)]] = None  # From 1.
    callers: OrUnset[Name] = None
    down: Switch = False
    hang: Switch = False
    stall: Switch = False
    fail: Share = 0.0
    status: Annotated[int, whole_number(400, 599)] = 503
    fail_after: OrUnset[Duration] = None
    cut: Share = 0.0
    wrong: Share = 0.0
    delay: Duration = 0.0
    slow: Share = 1.0
    capacity: Rate = NEVER

    @model_validator(mode="after")
    def _check(self) -> Self:
        alone = [self.down, self.hang, self.stall]
        effects = [*alone, self.fail > 0, self.cut > 0, self.wrong > 0, self.delay > 0, self.capacity < NEVER]
        for key, (main, meaning) in _COMPANIONS.items():
            if key in self.model_fields_set and main not in self.model_fields_set:
                raise Mistake(f"belongs with `{main}`; add {meaning}", key)
        if not any(effects):
            raise ValueError(
                "nothing goes wrong here; add `down`, `hang`, `stall`, `fail`, `cut`, `wrong`, `delay`"
                " or `capacity`"
            )
        if any(alone) and sum(effects) > 1:
            raise ValueError("an endpoint that is down, hangs or stalls does nothing else; keep one effect")
        if self.fail + self.cut + self.wrong > 1 + 1e-9:
            raise ValueError("`fail`, `cut` and `wrong` add up to over 100%")
        if self.callers and (self.down or self.stall or self.capacity < NEVER):
            raise Mistake("`down`, `stall` and `capacity` strike all callers; leave this out", "callers")
        if self.endpoints == ():
            raise Mistake("is empty; leave it out to mean all endpoints", "endpoints")
        return self

    def clashes(self, other: FaultSettings) -> bool:
        elsewhere = self.endpoints and other.endpoints and set(self.endpoints).isdisjoint(other.endpoints)
        for_others = self.callers and other.callers and self.callers != other.callers
        return self.overlaps(other) and not elsewhere and not for_others

    def episode(self) -> Episode:
        return Episode(
            start=self.at,
            end=self.end,
            endpoints=frozenset(number - 1 for number in self.endpoints) if self.endpoints else None,
            callers=self.callers or "",
            **self.model_dump(exclude={"at", "for_", "endpoints", "callers"}),
        )


class ScenarioSettings(CallersSettings):
    latency: PositiveDuration
    duration: PositiveDuration
    sidecars: Annotated[int, whole_number(1, MOST_SIDECARS)] = 1
    endpoints: Annotated[int, whole_number(1, _MOST_ENDPOINTS)] = 1
    capacity: Rate = NEVER
    backlog: Duration = NEVER
    others: tuple[OthersSettings, ...] = ()
    faults: tuple[FaultSettings, ...] = ()

    @model_validator(mode="after")
    def _check_callers(self) -> Self:
        if len(self.others) > _MOST_OTHERS:
            raise Mistake(f"lists more than {_MOST_OTHERS} kinds of callers", "others")
        names = {MAIN}
        for at, other in enumerate(self.others):
            if other.name in names:
                raise Mistake(f"is taken; the callers at the top are `{MAIN}`", "others", at, "name")
            names.add(other.name)
        for place, callers in self.placed_callers():
            for at, period in enumerate(callers.periods):
                self._check_start(period, *place, "periods", at)
        for at, fault in enumerate(self.faults):
            if fault.callers and fault.callers not in names:
                hint = did_you_mean(fault.callers, names, f"name one of `others`, or `{MAIN}`")
                raise Mistake(f"no callers have this name{hint}", "faults", at, "callers")
        return self

    @model_validator(mode="after")
    def _check_faults(self) -> Self:
        if len(self.faults) > _MOST_FAULTS:
            raise Mistake(f"lists more than {_MOST_FAULTS} faults", "faults")
        least = min([self.capacity, *(fault.capacity for fault in self.faults)])
        if self.backlog < NEVER and least == NEVER:
            raise Mistake("belongs with `capacity`; add the rate beyond which requests queue", "backlog")
        for at, fault in enumerate(self.faults):
            self._check_start(fault, "faults", at)
            if max(fault.endpoints or [1]) > self.endpoints:
                raise Mistake(
                    "names an endpoint beyond the scenario's `endpoints`", "faults", at, "endpoints"
                )
        for (_, first), (at, second) in combinations(enumerate(self.faults), 2):
            if first.clashes(second):
                raise Mistake(
                    "overlaps an earlier fault on the same endpoint and callers; split them in time",
                    "faults",
                    at,
                )
        return self

    def _check_start(self, timed: Timed, *place: str | int) -> None:
        if timed.at >= self.duration:
            raise Mistake("is after the scenario's end; raise `duration`", *place, "at")

    def placed_callers(self) -> list[tuple[tuple[str | int, ...], CallersSettings]]:
        """Each with its place in the file."""
        return [((), self), *((("others", at), each) for at, each in enumerate(self.others))]


def load_scenario(path: Path, methods: frozenset[bytes] | None = None) -> Scenario:
    """Raises PolicyError. `methods` are the only ones that the route takes, if it names any."""
    document = Document.read(path)
    written = document.validate(ScenarioSettings)
    for place, callers in written.placed_callers():
        if methods and "method" in callers.model_fields_set and callers.method not in methods:
            message = "the route does not take it; change it, or see --route"
            document.refuse([Complaint((*place, "method"), message)])
    others = [each.callers(each.name, each.latency or written.latency) for each in written.others]
    return Scenario(
        callers=(written.callers(MAIN, written.latency), *others),
        duration=written.duration,
        episodes=tuple(fault.episode() for fault in written.faults),
        endpoints=written.endpoints,
        sidecars=written.sidecars,
        capacity=written.capacity,
        backlog=written.backlog,
    )
