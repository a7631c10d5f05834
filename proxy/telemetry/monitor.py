"""Samples a sidecar's routes once a second, and puts its status together."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from proxy import VERSION
from proxy.routing.table import Routes
from proxy.stages.state import RouteState
from proxy.telemetry.breaker_status import breaker_status
from proxy.telemetry.recent import WINDOW, Track, has_moved
from proxy.telemetry.status import EndpointStatus, RouteStatus, Status
from proxy.timing import Clock
from proxy.upstream.endpoint import Endpoint

_ROUTES_PER_TURN: Final = 50  # About a millisecond's work, after which traffic gets a turn.
_EARLY: Final = 0.01


class Monitor:
    """Recent counts are kept only while `run` runs."""

    def __init__(self, routes: Routes, is_draining: Callable[[], bool], clock: Clock) -> None:
        self._routes = routes
        self._is_draining = is_draining
        self._clock = clock
        self._host = socket.gethostname()
        self._tracks: dict[str, Track] = {}
        self._tick = 0
        self._sampled_at = deque([clock()], maxlen=WINDOW + 1)
        self._started = clock()

    async def run(self) -> None:
        while True:
            # On whole seconds since the start. A timer that fires a little early must not sample twice.
            await asyncio.sleep(1 - (self._clock() - self._started + _EARLY) % 1 + _EARLY)
            await self.sample()

    async def sample(self) -> None:
        tick, now, states = self._tick + 1, self._clock(), self._routes.states
        for name in self._tracks.keys() - states.keys():
            del self._tracks[name]
        sampled = 0
        for name, state in states.items():
            track = self._tracks.get(name)
            if track is None or track.traffic is not state.traffic:
                if not has_moved(state.traffic):
                    continue
                track = self._tracks[name] = Track(state.traffic)
            elif not track.is_behind():
                continue
            track.sample(tick)
            sampled += 1
            if sampled % _ROUTES_PER_TURN == 0:
                await asyncio.sleep(0)
        self._tick = tick
        self._sampled_at.append(now)

    async def status(self) -> Status:
        """States are those of this moment. Recent counts are as of the last sample."""
        now = self._clock()
        status: Status = {
            "host": self._host,
            "version": VERSION,
            "at": self._epoch(now),
            "started_at": self._epoch(self._started),
            "draining": self._is_draining(),
            "lag": round(self._routes.capacity.lag.seconds, 3),
            "short_of": self._routes.capacity.recent_shortages(),
            "window": round(self._window(), 3),
            "upstreams": {},
            "routes": [],
        }
        states, upstreams = self._routes.states, self._routes.upstreams
        for count, (name, state) in enumerate(states.items(), 1):
            route = self._route(name, state)
            status["routes"].append(route)
            if state.upstream not in status["upstreams"]:
                # A reload that is under way has not yet published a new upstream.
                endpoints = upstreams[state.upstream].endpoints if state.upstream in upstreams else []
                status["upstreams"][state.upstream] = [_endpoint(each, now) for each in endpoints]
            if count % _ROUTES_PER_TURN == 0:
                await asyncio.sleep(0)
        return status

    def route(self, name: str) -> RouteStatus:
        """Raises KeyError."""
        return self._route(name, self._routes.states[name])

    def _route(self, name: str, state: RouteState) -> RouteStatus:
        track = self._tracks.get(name)
        is_tracked = track is not None and track.traffic is state.traffic
        return {
            "name": name,
            "upstream": state.upstream,
            "breaker": None
            if state.breaker is None
            else breaker_status(state.breaker, self._clock(), self._epoch),
            "recent": track.recent(self._tick, self._window()) if track and is_tracked else None,
            "in_flight": state.traffic.in_flight,
            "max_concurrent": None if state.permits is None else state.permits.limit,
            "timeout": state.settings.timeout.total,
            "has_fallback": bool(state.settings.fallback),
            "queue_depth": self._routes.fallbacks.queue_depth(name),
        }

    def _window(self) -> float:
        return self._sampled_at[-1] - self._sampled_at[0] or 1.0

    def _epoch(self, moment: float) -> float:
        return round(time.time() - self._clock() + moment, 3)


def _endpoint(endpoint: Endpoint, now: float) -> EndpointStatus:
    return {
        "url": endpoint.name,
        "state": endpoint.state(now),
        "detail": "" if endpoint.unreachable is None else endpoint.unreachable.detail,
        "in_flight": endpoint.score.in_flight,
        "attempts": endpoint.attempts,
        "failures": endpoint.failures,
    }
