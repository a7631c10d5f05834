"""Reads the Hystrix stream of a JVM service, and tells it as a sidecar's status."""

import asyncio
import re
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from math import ceil
from typing import Annotated, Final

from aiohttp import StreamReader
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from proxy.admin.hystrix import PERCENTILES
from proxy.fleet.client import GARBLED, Trouble
from proxy.policy.histogram import BOUNDS
from proxy.telemetry.recent import COUNTS, HISTORY, WINDOW, Latency, Recent, recent_of
from proxy.telemetry.status import (
    TRANSITIONS,
    BreakerStatus,
    RouteStatus,
    State,
    Status,
    TransitionStatus,
    empty_status,
)

_MOST_COMMANDS: Final = 5000
_LONGEST_LINE: Final = 64 * 1024  # An event takes about two kilobytes.
_FORGOTTEN_AFTER: Final = 5.0
# A stream that floods is read no faster than this, so that it cannot starve the others.
_LINES_PER_SECOND: Final = 10_000
_BYTES_PER_SECOND: Final = 16 * 2**20

_LINE: Final = re.compile(rb"\n(data|ping|):([^\r\n]*)")

# Hystrix writes -1 for what it does not measure.
_Number = Annotated[int, Field(le=2**40), AfterValidator(lambda number: max(number, 0))]


class _Event(BaseModel):
    type: str = ""


class _Command(BaseModel):
    name: str = Field(max_length=256)
    group: str = Field(max_length=256)
    isCircuitBreakerOpen: bool
    errorCount: _Number
    requestCount: _Number
    rollingCountSuccess: _Number
    rollingCountFailure: _Number
    rollingCountTimeout: _Number
    rollingCountShortCircuited: _Number
    rollingCountSemaphoreRejected: _Number
    rollingCountThreadPoolRejected: _Number
    rollingCountBadRequests: _Number = 0
    rollingCountFallbackSuccess: _Number
    rollingCountFallbackMissing: _Number = 0
    rollingCountExceptionsThrown: _Number
    currentConcurrentExecutionCount: _Number
    latencyExecute_mean: _Number
    latencyExecute: dict[str, _Number]
    enabled: bool = Field(True, alias="propertyValue_circuitBreakerEnabled")
    forced_open: bool = Field(alias="propertyValue_circuitBreakerForceOpen")
    forced_closed: bool = Field(alias="propertyValue_circuitBreakerForceClosed")
    min_calls: _Number = Field(alias="propertyValue_circuitBreakerRequestVolumeThreshold")
    percentage: _Number = Field(alias="propertyValue_circuitBreakerErrorThresholdPercentage")
    sleep_ms: _Number = Field(alias="propertyValue_circuitBreakerSleepWindowInMilliseconds")
    timeout_ms: _Number = Field(alias="propertyValue_executionIsolationThreadTimeoutInMilliseconds")
    window_ms: int = Field(
        alias="propertyValue_metricsRollingStatisticalWindowInMilliseconds", gt=0, le=2**40
    )

    @property
    def state(self) -> State:
        if self.forced_open or self.forced_closed:
            return "forced_open" if self.forced_open else "forced_closed"
        return "open" if self.isCircuitBreakerOpen else "closed"


async def read_stream(content: StreamReader, publish: Callable[[Status], None]) -> None:
    """Publishes a status each second, for as long as events or pings come. Raises Trouble."""
    circuits: dict[str, _Circuit] = {}
    rest = b"\n"
    heard_at = due = time.monotonic()
    while piece := await content.read(_LONGEST_LINE):
        whole, newline, partial = (rest + piece).rpartition(b"\n")
        rest, now = newline + partial, time.monotonic()
        lines = _LINE.findall(whole)
        heard_at = now if lines else heard_at
        if len(rest) > _LONGEST_LINE or now - heard_at > _FORGOTTEN_AFTER:
            raise Trouble(GARBLED, "its stream holds no events")
        for field, value in lines:
            if field == b"data" and (command := _command(value)):
                circuits.setdefault(command.name, _Circuit(command)).hear(command, now)
        if len(circuits) > _MOST_COMMANDS:
            raise Trouble(GARBLED, f"its stream has more than {_MOST_COMMANDS} commands")
        if lines and now >= due:
            due = max(due + 1, now + 0.5)
            circuits = {
                name: each for name, each in circuits.items() if now - each.heard_at < _FORGOTTEN_AFTER
            }
            publish(empty_status("") | {"routes": [circuit.route() for circuit in circuits.values()]})
        await asyncio.sleep(max(len(lines) / _LINES_PER_SECOND, len(piece) / _BYTES_PER_SECOND))


def _command(data: bytes) -> _Command | None:
    """None for the stream's other events, such as thread pools."""
    try:
        is_command = _Event.model_validate_json(data).type == "HystrixCommand"
        return _Command.model_validate_json(data) if is_command else None
    except ValidationError:
        raise Trouble(GARBLED, "its stream holds an event that is not one host's Hystrix metrics") from None


class _Circuit:
    """A command, with the history that the stream itself does not carry."""

    def __init__(self, command: _Command) -> None:
        self.heard_at = 0.0
        self._command = command
        self._transitions: deque[TransitionStatus] = deque(maxlen=TRANSITIONS)
        self._calls = [0] * HISTORY
        self._errors = [0] * HISTORY

    def hear(self, command: _Command, now: float) -> None:
        source, target = self._command.state, command.state
        if source != target:
            why = "seen in its Hystrix stream"
            self._transitions.append({"at": time.time(), "source": source, "target": target, "why": why})
        self._command, self.heard_at = command, now

    def route(self) -> RouteStatus:
        """Adds a point to the sparklines."""
        command = self._command
        return {
            "name": command.name,
            "upstream": command.group,
            "breaker": self._breaker() if command.enabled else None,
            "recent": self._recent(),
            "in_flight": command.currentConcurrentExecutionCount,
            "max_concurrent": None,
            "timeout": command.timeout_ms / 1000,
            "has_fallback": not command.rollingCountFallbackMissing,
            "queue_depth": 0,
        }

    def _recent(self) -> Recent:
        command = self._command
        known = {
            "successes": command.rollingCountSuccess,
            "failures": command.rollingCountFailure,
            "timeouts": command.rollingCountTimeout,
            "short_circuited": command.rollingCountShortCircuited,
            "overloaded": command.rollingCountSemaphoreRejected + command.rollingCountThreadPoolRejected,
            "bad_requests": command.rollingCountBadRequests,
            "fallbacks": command.rollingCountFallbackSuccess,
            "unrescued": command.rollingCountExceptionsThrown,
        }
        # Scaled to a sidecar's window, so that the two kinds can be added up.
        counts = {name: round(known.get(name, 0) * WINDOW * 1000 / command.window_ms) for name in COUNTS}
        executed = counts["successes"] + counts["failures"] + counts["timeouts"]
        recent = recent_of(list(counts.values()), WINDOW, _latency(command, executed), [], [])
        recent["calls"] = self._calls = [*self._calls[1:], ceil(recent["rate"])]
        recent["errors"] = self._errors = [*self._errors[1:], ceil(recent["rate"] * recent["error_share"])]
        return recent

    def _breaker(self) -> BreakerStatus:
        command, state = self._command, self._command.state
        rule = (
            f"when {command.percentage}% of {command.min_calls} or more calls "
            f"in {command.window_ms / 1000:g}s fail"
        )
        return {
            "state": state,
            "summary": f"Hystrix reports it {state.replace('_', ' ')}. It opens {rule}.",
            "observing": False,
            "rule": rule,
            "why": "",
            "since": self._transitions[-1]["at"] if self._transitions else None,
            "probes_at": None,
            "forced_until": None,
            "calls": command.requestCount,
            "failed": command.errorCount,
            "slow": 0,
            "streak": 0,
            "min_calls": command.min_calls,
            "failure_rate": command.percentage / 100,
            "open_for": command.sleep_ms / 1000,
            "transitions": list(self._transitions),
        }


def _latency(command: _Command, calls: int) -> Latency | None:
    """Hystrix gives percentiles alone, so the calls are spread evenly between each two of them."""
    known = command.latencyExecute
    if not calls or not known.keys() >= set(PERCENTILES):
        return None
    points = list(zip(sorted(known[key] / 1000 for key in PERCENTILES), map(float, PERCENTILES), strict=True))
    below: dict[int, int] = {}  # Calls up to and in each bucket.
    for (low, low_rank), (high, high_rank) in pairwise(points):
        last = bisect_left(BOUNDS, high)
        for bucket in range(bisect_left(BOUNDS, low), last):
            rank = low_rank + (high_rank - low_rank) * (BOUNDS[bucket] - low) / (high - low)
            below[bucket] = round(calls * rank / 100)
        below[last] = round(calls * high_rank / 100)
    counts = [after - before for before, after in pairwise([0, *below.values()])]
    return {
        "mean": command.latencyExecute_mean,
        "p50": known["50"],
        "p90": known["90"],
        "p99": known["99"],
        "buckets": [(bucket, count) for bucket, count in zip(below, counts, strict=True) if count],
    }
