"""How a scenario file says who calls."""

import re
from itertools import pairwise
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from proxy.config.base import Settings, Written
from proxy.config.errors import Mistake
from proxy.config.methods import Method
from proxy.config.units import (
    Duration,
    Name,
    OrUnset,
    PositiveCount,
    PositiveDuration,
    RateOrZero,
    Share,
    Text,
)
from proxy.simulator.traffic import STEADY, Callers, Spell
from proxy.timing import NEVER

_MOST_PERIODS = 1000
_WIDEST_SPREAD = 3


def _parse_spread(value: object) -> float:
    if not re.fullmatch(r"[0-9]?\.?[0-9]{1,9}", text := str(value).strip()) or float(text) > _WIDEST_SPREAD:
        raise ValueError(f"expected a number from 0 to {_WIDEST_SPREAD}, such as 1 for a heavy tail")
    return float(text)


def _check_path(path: str) -> str:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", path, re.ASCII) or not path:
        raise ValueError("expected a path such as /reports, of letters, digits and `_-.~`")
    return path.removesuffix("/")


def _within_a_day(seconds: float) -> float:
    if seconds > 86400:
        raise ValueError("must be at most 1d")
    return seconds


_Wait = Annotated[PositiveDuration, AfterValidator(_within_a_day)]


class Timed(Settings):
    at: Duration
    for_: PositiveDuration = Field(alias="for")

    @property
    def end(self) -> float:
        return self.at + self.for_

    def overlaps(self, other: Timed) -> bool:
        return min(self.end, other.end) - max(self.at, other.at) > 1e-9


class PeriodSettings(Timed):
    rate: RateOrZero


class HumpSettings(Settings):
    share: Share
    latency: PositiveDuration


class StreamSettings(Settings):
    for_: _Wait = Field(alias="for")
    every: PositiveDuration = 1.0


class CallersSettings(Settings):
    """All but the name and the latency, which the main callers and the others write differently."""

    rate: RateOrZero
    periods: tuple[PeriodSettings, ...] = ()
    spread: Annotated[float, Written(_parse_spread, {"type": "number"})] = STEADY
    hump: OrUnset[HumpSettings] = None
    stream: OrUnset[StreamSettings] = None
    method: Method = b"GET"
    path: Annotated[Text, AfterValidator(_check_path)] = ""
    paths: PositiveCount = 100
    tenant: OrUnset[Name] = None
    tenants: PositiveCount = 1
    deadline: _Wait = NEVER
    patience: _Wait = NEVER

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if len(self.periods) > _MOST_PERIODS:
            raise Mistake(f"lists more than {_MOST_PERIODS} periods", "periods")
        if not self.rate and not any(period.rate for period in self.periods):
            raise Mistake("must be more than 0, here or in one of `periods`", "rate")
        in_order = sorted(enumerate(self.periods), key=lambda numbered: numbered[1].at)
        for (_, first), (at, second) in pairwise(in_order):
            if first.overlaps(second):
                raise Mistake("overlaps another period; split them in time", "periods", at)
        return self

    def callers(self, name: str, latency: float) -> Callers:
        return Callers(
            rate=self.rate,
            latency=latency,
            name=name,
            spread=self.spread,
            slow=self.hump.share if self.hump else 0.0,
            slow_latency=self.hump.latency if self.hump else 0.0,
            stream=self.stream.for_ if self.stream else 0.0,
            every=self.stream.every if self.stream else 1.0,
            method=self.method,
            path=self.path.encode(),
            paths=self.paths,
            tenant=(self.tenant or (name if self.tenants > 1 else "")).encode(),
            tenants=self.tenants,
            deadline=self.deadline,
            patience=self.patience,
            spells=tuple(sorted(Spell(each.at, each.end, each.rate) for each in self.periods)),
        )


class OthersSettings(CallersSettings):
    name: Name
    latency: OrUnset[PositiveDuration] = None
