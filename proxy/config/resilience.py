"""Settings of a route's timeout, retry and breaker."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from proxy.config.base import Settings, Shorthand, Written
from proxy.config.errors import Mistake
from proxy.config.outcomes import Outcomes, statuses
from proxy.config.strategy import Strategy
from proxy.config.units import (
    Duration,
    OrOff,
    OrUnset,
    Positive,
    PositiveCount,
    PositiveDuration,
    Share,
    is_off,
    parse_duration,
)
from proxy.messages.reasons import FAULTS, GRPC_FAILURES, REJECTIONS

Idempotent = Literal["methods", "key", "always", "never"]


def _from_upstream(outcomes: frozenset[str]) -> frozenset[str]:
    if own := outcomes & REJECTIONS:
        raise ValueError(f"{min(own)} is the proxy's own answer, which only a fallback can act on; remove it")
    return outcomes


UpstreamOutcomes = Annotated[Outcomes, AfterValidator(_from_upstream)]


class TimeoutSettings(Shorthand):
    main = "total"

    total: OrOff[PositiveDuration] = 60.0
    """One deadline over all attempts and waits, until the response begins. Default: 60s."""
    attempt: OrOff[PositiveDuration] = None
    """The limit of each attempt. Default: off."""
    connect: OrOff[PositiveDuration] = 1.0
    """The limit of opening one connection. Default: 1s."""
    idle: OrOff[PositiveDuration] = Field(
        default_factory=lambda fields: fields.get("total") and max(fields["total"], 60.0)
    )
    """How long a body may stand still. Default: 60s (tunnels, event streams: 1h), or total if longer."""

    @property
    def for_grpc(self) -> Self:
        """A gRPC call may be a stream that is silent for hours, so only limits that are written end it."""
        return self.model_copy(update=dict.fromkeys({"total", "idle"} - self.model_fields_set))

    @property
    def when_quiet(self) -> Self:
        """Silence is the normal state of a tunnel or an event stream."""
        is_set = self.idle is None or "idle" in self.model_fields_set
        return self if is_set else self.model_copy(update={"idle": max(self.idle or 0, 3600.0)})

    @classmethod
    def expand(cls, value: object) -> dict[str, object]:
        return dict.fromkeys(("total", "attempt", "idle"), "off") if is_off(value) else super().expand(value)


class Doubling(Settings):
    """A wait that doubles from `initial` to `max`."""

    # A route may write one key and take the other from `defaults`.
    model_config = ConfigDict(json_schema_extra={"required": []})

    initial: PositiveDuration
    """The first wait."""
    max: PositiveDuration
    """The longest wait."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max < self.initial:
            raise Mistake("`max` is less than `initial`; raise it, or lower `initial`", "max")
        return self


class Backoff(Doubling):
    initial: PositiveDuration = 0.025
    """The first wait, before jitter. Default: 25ms."""
    max: PositiveDuration = Field(default_factory=lambda fields: max(fields.get("initial", 0), 1.0))
    """The longest wait. Default: 1s, or initial if that is longer."""


class BudgetSettings(Settings):
    share: Share = 1.0
    """How much of a retry each success earns. Default: 100%."""
    min_per_second: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.1
    """Retries that each second earns, whatever succeeds. Default: 0.1."""


def _default_budget(retry: dict[str, object]) -> BudgetSettings:
    """`until_deadline` asks for retries while nothing succeeds."""
    is_insistent = retry.get("attempts") == "until_deadline"
    return BudgetSettings(min_per_second=80) if is_insistent else BudgetSettings()


class RetrySettings(Settings):
    attempts: PositiveCount | Literal["until_deadline"] = 3
    """The most attempts, the first included. Default: 3."""
    on: UpstreamOutcomes = frozenset({"connect", "reset", "timeout", "grpc_unavailable"}) | statuses(502, 504)
    """The outcomes that are retried. Default: connect, reset, timeout, 502-504, grpc_unavailable."""
    backoff: Duration | Backoff = Backoff()
    """The wait between attempts: a fixed duration, or one that doubles with full jitter."""
    connect_wait: OrOff[Duration] = 5.0
    """How long calls wait for a restart, spending no attempts. Default: 5s; 1s if a fallback can answer."""
    budget: OrOff[BudgetSettings] = Field(default_factory=_default_budget)
    """The retries and hedges that the route as a whole earns."""
    strategy: OrOff[Strategy] = None
    """module:function, which decides each retry's delay. The module may lie beside the policy."""


class CallCount(Settings):
    """A window written as `100 calls`."""

    calls: int


_CALLS = re.compile(r"([0-9]{1,9}) ?calls?")
_MOST_CALLS = 1_000_000


def _parse_window(value: object) -> float | CallCount:
    if match := _CALLS.fullmatch(str(value)):
        if not 1 <= int(match[1]) <= _MOST_CALLS:
            raise ValueError(f"must be from 1 to {_MOST_CALLS} calls")
        return CallCount(calls=int(match[1]))
    try:
        if seconds := parse_duration(value):
            return seconds
    except ValueError:
        pass
    raise ValueError("expected a duration above 0, such as 10s, or a count, such as `100 calls`")


_WINDOW_SCHEMA = {"type": "string", "pattern": "^[0-9.]+ ?(ms|s|m|h|d|calls?)$"}
Window = Annotated[float | CallCount, Written(_parse_window, _WINDOW_SCHEMA, (int, float, CallCount))]


class Rates(Settings):
    window: Window = 10.0
    """The calls that rates are taken over: a duration, or `100 calls`. Default: 10s."""
    min_calls: PositiveCount = 20
    """The fewest calls in the window that can trip the breaker. Default: 20."""
    failure_rate: Annotated[Share, Positive] = 0.5
    """Trips when this share of calls failed. Default: 50%."""
    slow_after: OrOff[PositiveDuration] = None
    """A call that takes longer is slow. Default: off."""
    slow_rate: Annotated[Share, Positive] = 1.0
    """Trips when this share of calls was slow. Default: 100%."""


class BreakerSettings(Rates):
    consecutive_failures: OrOff[PositiveCount] = None
    """Trips after this many failures in a row. Default: off."""
    open_for: OrUnset[PositiveDuration | Doubling] = None
    """How long it stays open: a duration, or one that doubles. Default: 5s; up to 2s if automatic."""
    probes: PositiveCount = 1
    """Calls let through while half open. Default: 1."""
    on: UpstreamOutcomes = FAULTS | GRPC_FAILURES | statuses(500, 599)
    """What counts as a failure. Default: connect, reset, timeout, protocol, bad_body, 5xx and gRPC's."""
    wait: OrOff[Duration] = None
    """How long a call is held for the circuit to close, in place of failing at once. Default: off."""
    mode: Literal["enforce", "observe"] = "enforce"
    """With observe, the breaker trips and reports but rejects nothing. Default: enforce."""

    @property
    def rates(self) -> Rates | None:
        """The rate rule with its defaults filled in, if any of its keys was written."""
        if self.model_fields_set.isdisjoint(Rates.model_fields):
            return None
        values = {key: getattr(self, key) for key in Rates.model_fields}
        if isinstance(self.window, CallCount):
            values["min_calls"] = min(self.min_calls, self.window.calls)
        return Rates(**values)

    @property
    def is_automatic(self) -> bool:
        return self.rates is None and self.consecutive_failures is None

    def __eq__(self, other: object) -> bool:
        # Writing a rate's own default changes no field, but does change how the breaker trips.
        return isinstance(other, BreakerSettings) and vars(self) == vars(other) and self.rates == other.rates

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))
