"""Active health checks: each endpoint is asked at intervals, and left out while it fails."""

import asyncio
import logging
import random
from collections.abc import Sequence

from proxy.config.upstream import HealthSettings
from proxy.messages import NO_HEADERS, Call, Caller, Failure, Request, Timeouts
from proxy.messages.reasons import OVERLOADED
from proxy.timing import NEVER, Clock
from proxy.upstream.endpoint import Endpoint

log = logging.getLogger(__name__)

_NO_VERDICT = "The proxy had no room for the check"


class HealthChecks:
    """Checks are not calls: no breaker, score or request metric sees them."""

    def __init__(self, upstream: str, clock: Clock) -> None:
        self._upstream = upstream
        self._clock = clock
        self._settings: HealthSettings | None = None
        self._checks: dict[Endpoint, asyncio.Task[None]] = {}

    def watch(self, endpoints: Sequence[Endpoint], settings: HealthSettings | None) -> None:
        """Checks these from now on, and no others."""
        staying = set(endpoints) if settings == self._settings else set()
        self._settings = settings
        for endpoint in self._checks.keys() - staying:
            self._checks.pop(endpoint).cancel()
        for endpoint in endpoints:
            if settings is None:
                endpoint.passes_checks = True
            elif endpoint not in self._checks:
                self._checks[endpoint] = asyncio.create_task(self._run(endpoint, settings))

    async def _run(self, endpoint: Endpoint, settings: HealthSettings) -> None:
        request = _request(settings, endpoint)
        # The first check decides alone, so that an instance that is still starting gets no calls.
        contrary = max(settings.down_after, settings.up_after)
        pause = settings.every * random.uniform(0.5, 1.0)  # Spreads the endpoints' checks over time.
        while True:
            began = self._clock()
            problem = await self._check(endpoint, request, settings)
            if problem is _NO_VERDICT:
                await asyncio.sleep(settings.every)
                continue
            passed = problem is None
            contrary = 0 if passed == endpoint.passes_checks else contrary + 1
            if contrary >= (settings.up_after if passed else settings.down_after):
                contrary = 0
                endpoint.passes_checks = passed
                about = {"upstream": self._upstream, "endpoint": endpoint.name}
                if passed:
                    log.info("endpoint healthy", extra=about)
                else:
                    log.warning("endpoint unhealthy", extra={**about, "detail": problem})
            await asyncio.sleep(began + pause - self._clock())
            pause = settings.every

    async def _check(self, endpoint: Endpoint, request: Request, settings: HealthSettings) -> str | None:
        """What is wrong, if anything is."""
        now = self._clock()
        call = Call(Caller(), now)
        call.enter(Timeouts(settings.timeout, NEVER, settings.timeout, settings.timeout), now)
        outcome = await endpoint.client.send(request, call, request.host, now, False)
        if isinstance(outcome, Failure) and outcome.stale:
            outcome = await endpoint.client.send(request, call, request.host, now, True)
        outcome.close()
        if isinstance(outcome, Failure):
            return _NO_VERDICT if outcome.reason == OVERLOADED else outcome.detail
        return None if str(outcome.status) in settings.status else f"It answered {outcome.status}"


def _request(settings: HealthSettings, endpoint: Endpoint) -> Request:
    host = settings.host.encode() if settings.host else endpoint.authority
    headers = NO_HEADERS.set(b"User-Agent", b"sidefuse-health")
    for name, value in settings.headers.items():
        headers = headers.set(name.encode(), value.encode())
    return Request(b"GET", settings.path.encode(), host, headers)
