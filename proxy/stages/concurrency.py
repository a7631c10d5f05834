"""Limits how many of a route's calls run at once. A call holds its permit until its body has ended."""

from typing import Final

from proxy.config.load import ConcurrencySettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response, Stream
from proxy.messages.reasons import OVERLOADED, TIMEOUT
from proxy.messages.verdict import UPSTREAM
from proxy.stages.permits import Permits
from proxy.timing import Clock

_DELIVERY_PAUSE: Final = 0.01


class Concurrency:
    def __init__(self, settings: ConcurrencySettings, permits: Permits, inner: Handler, clock: Clock) -> None:
        self._settings = settings
        self._permits = permits
        self._inner = inner
        self._clock = clock

    async def handle(self, request: Request, call: Call) -> Outcome:
        permits = self._permits
        if call.is_delivery:
            if not permits.lend():
                return Failure(OVERLOADED, "Live calls leave no room", retry_after=_DELIVERY_PAUSE)
        elif not permits.take() and not await self._wait(call):
            return Failure(OVERLOADED, "The route is running as many calls as it may", retry_after=1.0)

        load = permits.taken
        try:
            outcome = await self._inner(request, call)
        except BaseException:
            self._give_back(call)
            raise
        verdict = call.verdict
        if permits.adaptive is not None and verdict is not None:
            # An error's latency says nothing about a queue, unless it is a timeout.
            timed_out = verdict.fault == UPSTREAM and verdict.reason == TIMEOUT
            if verdict.is_success or timed_out:
                permits.adaptive.record(verdict.waited, load, timed_out, self._clock())
        if isinstance(outcome, Response) and isinstance(outcome.body, Stream):
            outcome.body.on_close(permits.give_back_loan if call.is_delivery else permits.give_back)
        else:
            self._give_back(call)
        return outcome

    async def _wait(self, call: Call) -> bool:
        """A call that would have had the permit which a delivery holds is not refused, but gets it next."""
        permits = self._permits
        if permits.queued < permits.lent:
            return await permits.wait(call.deadline)
        has_room = permits.queued < self._settings.queue + permits.lent
        return has_room and await permits.wait(min(self._clock() + self._settings.wait, call.deadline))

    def _give_back(self, call: Call) -> None:
        if call.is_delivery:
            self._permits.give_back_loan()
        else:
            self._permits.give_back()
