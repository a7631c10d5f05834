"""Starts a route's clock. The deadline travels with the call, and whatever waits is bound by it."""

from collections.abc import Awaitable

from proxy.config.resilience import TimeoutSettings
from proxy.messages import Call, Handler, Outcome, Request, Timeouts
from proxy.timing import NEVER, Clock


class Timeout:
    def __init__(self, settings: TimeoutSettings, inner: Handler, clock: Clock) -> None:
        self._timeouts = _limits(settings)
        self._timeouts.when_quiet = _limits(settings.when_quiet)
        self._for_grpc = _limits(settings.for_grpc)
        self._inner = inner
        self._clock = clock

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        call.enter(self._for_grpc if call.is_grpc else self._timeouts, self._clock())
        return self._inner(request, call)


def _limits(settings: TimeoutSettings) -> Timeouts:
    limits = (settings.total, settings.attempt, settings.connect, settings.idle)
    return Timeouts(*[NEVER if limit is None else limit for limit in limits])
