"""A sidecar's state as plain data: what the API, the commands, the dashboard and the fleet all read.

Times are seconds since the epoch on the sidecar's clock, to be compared with the status's own `at`.
"""

import asyncio
import time
from typing import Annotated, Final, Literal, NotRequired, TypedDict

from pydantic import Field
from pydantic_core import to_json

from proxy.policy.breaker import FORCED_OPEN, HALF_OPEN, OPEN
from proxy.telemetry.recent import WINDOW, Amount, Count, Recent

State = Literal["closed", "open", "half_open", "forced_open", "forced_closed"]

OPEN_STATES: Final = (OPEN, HALF_OPEN, FORCED_OPEN)
TRANSITIONS: Final = 10  # The most that a status lists for a route.
_ROUTES_PER_TURN: Final = 200  # About a millisecond's work, after which traffic gets a turn.


class TransitionStatus(TypedDict):
    at: Amount
    source: State
    target: State
    why: str


class BreakerStatus(TypedDict):
    state: State
    summary: str  # The state in a sentence or two.
    observing: bool  # It trips and reports, but rejects nothing.
    rule: str  # What opens it.
    why: str  # What opened it, while it is not closed.
    since: Amount | None  # Its last transition, other than a probe's.
    probes_at: Amount | None  # While open: from when the next call is let through as a probe.
    forced_until: Amount | None
    # The calls that it is judging, or that opened it.
    calls: Count
    failed: Count
    slow: Count
    streak: Count  # Failures in a row.
    # Its thresholds. A rule on failures in a row is told as that many calls, all of them failed.
    min_calls: Count
    failure_rate: Amount
    open_for: Amount
    transitions: Annotated[list[TransitionStatus], Field(max_length=TRANSITIONS)]  # The oldest first.


class EndpointStatus(TypedDict):
    url: str
    state: str
    detail: str
    in_flight: Count
    attempts: Count  # Since the start, as are the failures.
    failures: Count


class RouteStatus(TypedDict):
    name: str
    upstream: str  # A key of the status's `upstreams`.
    breaker: BreakerStatus | None
    recent: Recent | None  # None after a minute without a call.
    in_flight: Count
    max_concurrent: Count | None
    timeout: Amount | None
    has_fallback: bool
    queue_depth: Count  # Stored writes that wait for delivery.


class Status(TypedDict):
    host: str
    version: str
    at: Amount
    started_at: Amount
    draining: bool
    lag: NotRequired[Amount]  # How late the proxy itself is running. A fleet has none, and nor has 0.1.0.
    short_of: NotRequired[list[str]]  # What it has lately shed calls for want of: `cpu`, `calls`...
    window: Amount  # The seconds that each route's recent counts cover.
    upstreams: dict[str, list[EndpointStatus]]
    routes: list[RouteStatus]


def empty_status(host: str) -> Status:
    now = time.time()
    return {
        "host": host,
        "version": "",
        "at": now,
        "started_at": now,
        "draining": False,
        "window": WINDOW,
        "upstreams": {},
        "routes": [],
    }


def state_of(route: RouteStatus) -> str:
    return route["breaker"]["state"] if route["breaker"] else "off"


def is_open(route: RouteStatus) -> bool:
    return state_of(route) in OPEN_STATES


async def encode(status: Status, **more: object) -> bytes:
    """JSON, a part at a time, so that thousands of routes do not hold up traffic."""
    routes, parts = status["routes"], []
    for start in range(0, len(routes), _ROUTES_PER_TURN):
        await asyncio.sleep(0)
        parts.append(to_json(routes[start : start + _ROUTES_PER_TURN])[1:-1])
    rest = to_json({key: value for key, value in status.items() if key != "routes"} | more)
    return b'%b,"routes":[%b]}' % (rest[:-1], b",".join(parts))
