"""Tells the queue of the calls that go straight to the upstream, on whichever route."""

import asyncio
from collections.abc import Awaitable

from proxy.config.route import RouteSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request
from proxy.messages.reasons import TIMEOUT
from proxy.queue.delivery import is_applied
from proxy.queue.evidence import Evidence
from proxy.queue.order import Running
from proxy.queue.outbox import Outbox
from proxy.queue.resources import Resources
from proxy.timing import NEVER, Clock


def patience(route: RouteSettings, call: Call, now: float) -> float:
    """How long a write waits for those before it: as long as it would for its own answer."""
    return min(route.timeout.total or NEVER, call.caller_deadline - now)


class Overtake:
    """A write that succeeds settles the earlier ones to its target."""

    def __init__(
        self, route: RouteSettings, resources: Resources, outbox: Outbox, inner: Handler, clock: Clock
    ) -> None:
        self._route = route
        self._resources = resources
        self._outbox = outbox
        self._inner = inner
        self._clock = clock

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        if request.is_write and request.method != b"POST":
            return self._write(request, call)
        return self._inner(request, call)

    async def _write(self, request: Request, call: Call) -> Outcome:
        outbox, route = self._outbox, self._route.name
        is_queueable = (call, route) in outbox.arrivals
        write = (
            outbox.arrivals[call, route]
            if is_queueable
            else outbox.arrive(route, self._resources, request, call)
        )
        write.start_sending()  # From now on no delivery of its line starts.
        try:
            if not await self._outlast_delivery(write, call):
                return Failure(TIMEOUT, "The caller's earlier write to this target is still being delivered")
            outcome = await self._inner(request, call)
            if (is_sure := is_applied(outcome)) or call.has_unknown_end:
                try:
                    await outbox.overtake(write, self._resources, is_sure)
                except BaseException:
                    outcome.close()
                    raise
            return outcome
        finally:
            write.stop_sending()
            if not is_queueable:
                outbox.order.leave(write)

    async def _outlast_delivery(self, write: Running, call: Call) -> bool:
        """Sent side by side, the earlier of a caller's two writes could land last."""
        for other in self._outbox.order.being_sent(write.resource):
            if other.is_delivery and other.caller == write.caller and other.sending is not None:
                seconds = patience(self._route, call, self._clock())
                try:
                    await asyncio.wait_for(other.sending.wait(), None if seconds == NEVER else seconds)
                except TimeoutError:
                    return False
        return True


class Observe:
    """A call that succeeds shows that the upstream is well."""

    def __init__(self, evidence: Evidence, outbox: Outbox, inner: Handler) -> None:
        self._evidence = evidence
        self._outbox = outbox
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        return self._observe(request, call) if self._evidence.is_wanted else self._inner(request, call)

    async def _observe(self, request: Request, call: Call) -> Outcome:
        began = self._outbox.wall_time()
        outcome = await self._inner(request, call)
        if not outcome.is_error:
            self._evidence.succeeded(began, request.is_write)
        return outcome
