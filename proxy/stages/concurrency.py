"""Limits how many of a route's calls run at once. A call holds its permit until its body has ended."""

from proxy.config.load import ConcurrencySettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response, Stream
from proxy.messages.reasons import OVERLOADED, TIMEOUT
from proxy.messages.verdict import UPSTREAM
from proxy.stages.permits import Permits
from proxy.timing import Clock


class Concurrency:
    def __init__(self, settings: ConcurrencySettings, permits: Permits, inner: Handler, clock: Clock) -> None:
        self._settings = settings
        self._permits = permits
        self._inner = inner
        self._clock = clock

    async def handle(self, request: Request, call: Call) -> Outcome:
        permits = self._permits
        if not permits.take():
            has_room = permits.queued < self._settings.queue
            if not has_room or not await permits.wait(
                min(self._clock() + self._settings.wait, call.deadline)
            ):
                return Failure(OVERLOADED, "The route is running as many calls as it may", retry_after=1.0)

        load = permits.taken
        try:
            outcome = await self._inner(request, call)
        except BaseException:
            permits.give_back()
            raise
        verdict = call.verdict
        if permits.adaptive is not None and verdict is not None:
            # An error's latency says nothing about a queue, unless it is a timeout.
            timed_out = verdict.fault == UPSTREAM and verdict.reason == TIMEOUT
            if verdict.is_success or timed_out:
                permits.adaptive.record(verdict.waited, load, timed_out, self._clock())
        if isinstance(outcome, Response) and isinstance(outcome.body, Stream):
            outcome.body.on_close(permits.give_back)
        else:
            permits.give_back()
        return outcome
