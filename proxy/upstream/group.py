"""An upstream: its endpoints, the choice among them, and the wait for one that accepts connections."""

import asyncio
import logging
from collections.abc import Sequence
from random import Random
from typing import Final

from proxy.config.addresses import EndpointUrl
from proxy.config.upstream import UpstreamSettings
from proxy.messages import Call, Failure
from proxy.messages.reasons import OVERLOADED
from proxy.policy.balancing import prefers_second, two_of
from proxy.timing import NEVER, Clock, Signal
from proxy.upstream.client import ClientFactory
from proxy.upstream.discovery import Discovery
from proxy.upstream.dns import Resolver, resolve
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.health import HealthChecks

log: Final = logging.getLogger(__name__)

# An unreachable endpoint is dialled after a quarter of the time that it has been so, within these bounds.
_SOONEST_REDIAL: Final = 0.5
_LATEST_REDIAL: Final = 10.0
# While calls want one, the upstream's endpoints together are dialled this often.
_WANTED_REDIAL: Final = 0.02
_SILENT_FOR: Final = 2.0

# Among more endpoints than this, a call draws its two before it looks at all of them.
_FEW: Final = 8


class Upstream:
    def __init__(
        self,
        name: str,
        settings: UpstreamSettings,
        clients: ClientFactory,
        clock: Clock,
        random: Random,
        resolver: Resolver = resolve,
    ) -> None:
        self.name = name
        self.settings = settings
        self.endpoints: list[Endpoint] = []
        self._clients = clients
        self._clock = clock
        self._random = random
        self._reachable = Signal(clock)
        self._wanted = Signal(clock)
        self._timed_out_at = -NEVER
        self._missed_since = NEVER  # When a call first found every endpoint unreachable.
        self._redials: dict[Endpoint, asyncio.Task[None]] = {}
        self._closed = False
        self._health = HealthChecks(name, clock)
        self.discovery = Discovery(name, resolver, self.set_endpoints, clock)
        self.discovery.configure(settings)

    def configure(self, settings: UpstreamSettings) -> None:
        """Endpoints that stay keep their scores, and their connections if those are made as before."""
        if settings == self.settings:
            return
        renew = any(
            getattr(settings, key) != getattr(self.settings, key) for key in ("pool", "tls", "protocol")
        )
        self.settings = settings
        if renew:
            for endpoint in self.endpoints:
                endpoint.client.close()
                endpoint.client = self._clients(endpoint.url, settings)
        self.discovery.configure(settings)

    def set_endpoints(self, urls: Sequence[EndpointUrl]) -> None:
        old = {endpoint.url: endpoint for endpoint in self.endpoints}
        self.endpoints = [
            old.pop(url) if url in old else Endpoint(url, self._clients(url, self.settings))
            for url in dict.fromkeys(urls)
        ]
        for endpoint in old.values():
            self._retire(endpoint)
        self._health.watch(self.endpoints, self.settings.health)
        if not self.is_unreachable():
            self._missed_since = NEVER
            self._reachable.notify()

    def close(self) -> None:
        """Calls that began before a reload removed this upstream can still use it."""
        self._closed = True
        self.discovery.close()
        self._health.watch([], None)
        for endpoint in self.endpoints:
            self._retire(endpoint)
        self._reachable.notify()  # Nothing dials for those who wait any more, so they try for themselves.

    def choose(self, call: Call, now: float) -> Endpoint | Failure:
        endpoints = self.endpoints
        if len(endpoints) == 1 and endpoints[0].unreachable is None:
            return endpoints[0]
        if len(endpoints) > _FEW and not call.endpoint:
            first, second = two_of(len(endpoints), self._random)
            if endpoints[first].takes_calls(now) and endpoints[second].takes_calls(now):
                return _cheaper(endpoints[first], endpoints[second], now)
        candidates = [endpoint for endpoint in endpoints if endpoint.takes_calls(now)]
        if not candidates:  # An ejected endpoint is better than none.
            candidates = [endpoint for endpoint in endpoints if endpoint.is_in_service()]
        if not candidates:  # And so is one that fails its checks: if all do, the check may be what is wrong.
            candidates = [endpoint for endpoint in endpoints if endpoint.unreachable is None]
        if not candidates:
            if not endpoints:
                return self.discovery.explain_none()
            # A call dials for itself unless others are waiting already, or a dial has just timed out.
            is_silent = now - self._timed_out_at < _SILENT_FOR
            failure = endpoints[0].unreachable
            if failure is not None and (len(self._reachable) or is_silent):
                self._wanted.notify()
                return failure
            candidates = endpoints
        if call.endpoint:
            tried = {call.endpoint, *[attempt.endpoint for attempt in call.attempts]}
            candidates = (
                [endpoint for endpoint in candidates if endpoint.name not in tried]
                or [endpoint for endpoint in candidates if endpoint.name != call.endpoint]
                or candidates
            )
        if len(candidates) == 1:
            return candidates[0]
        first, second = two_of(len(candidates), self._random)
        return _cheaper(candidates[first], candidates[second], now)

    def has_endpoint(self, authority: bytes) -> bool:
        return authority in self.discovery.authorities

    def is_unreachable(self) -> bool:
        return all(endpoint.unreachable is not None for endpoint in self.endpoints)

    async def wait_until_reachable(self, patience: float, deadline: float) -> bool:
        """All who wait share one series of dials, and their `patience` counts from the first of them."""
        now = self._clock()
        self._missed_since = min(self._missed_since, now)
        if not len(self._reachable):
            self._wanted.notify()
            self.discovery.hurry()
        until = min(self._missed_since + patience, deadline)
        return now < until and await self._reachable.wait(until)

    def blame(self, endpoint: Endpoint, now: float) -> None:
        """Counts a failure against an endpoint, and ejects it if it stands out."""
        endpoint.failures += 1
        score = endpoint.score
        score.fail()
        eject = self.settings.eject
        if eject is None or not score.deserves_ejection(eject, now):
            return
        others = [other for other in self.endpoints if other is not endpoint and other.is_in_service()]
        if any(other.score.is_healthy(now) for other in others):
            if not score.on_trial:
                log.warning("endpoint ejected", extra={"upstream": self.name, "endpoint": endpoint.name})
            score.eject(eject, now)

    def mark_unreachable(self, endpoint: Endpoint, failure: Failure, connect_timeout: float) -> None:
        """No call is spent on finding out when it is back: it is dialled in the background."""
        endpoint.failures += 1
        if self._closed or endpoint not in self.endpoints:
            return
        if endpoint.unreachable is None:
            about = {"upstream": self.name, "endpoint": endpoint.name, "detail": failure.detail}
            log.warning("endpoint unreachable", extra=about)
            self._redials[endpoint] = asyncio.create_task(self._redial(endpoint, connect_timeout))
            self.discovery.hurry()  # It may have moved.
        self._note_failure(endpoint, failure)

    def mark_reachable(self, endpoint: Endpoint) -> None:
        log.info("endpoint reachable", extra={"upstream": self.name, "endpoint": endpoint.name})
        self._stop_redialling(endpoint)
        self._missed_since = NEVER
        self._reachable.notify()

    async def _redial(self, endpoint: Endpoint, connect_timeout: float) -> None:
        since = self._clock()
        while True:
            await asyncio.sleep(_WANTED_REDIAL * len(self._redials) * self._random.uniform(0.5, 1.5))
            if not len(self._reachable):
                now = self._clock()
                await self._wanted.wait(now + min(max((now - since) / 4, _SOONEST_REDIAL), _LATEST_REDIAL))
            failure = await endpoint.client.reach(min(connect_timeout, 10.0))
            if failure is None:
                self.mark_reachable(endpoint)
                return
            if failure.reason != OVERLOADED:  # That is the proxy's own trouble.
                self._note_failure(endpoint, failure)

    def _note_failure(self, endpoint: Endpoint, failure: Failure) -> None:
        endpoint.unreachable = failure
        if failure.error == "connection_timeout":
            self._timed_out_at = self._clock()

    def _stop_redialling(self, endpoint: Endpoint) -> None:
        endpoint.unreachable = None
        if (redial := self._redials.pop(endpoint, None)) is not None:
            redial.cancel()

    def _retire(self, endpoint: Endpoint) -> None:
        self._stop_redialling(endpoint)
        endpoint.client.close()


def _cheaper(first: Endpoint, second: Endpoint, now: float) -> Endpoint:
    return second if prefers_second(first.score, second.score, now) else first
