"""Sheds a call that the proxy itself has no room for, before any policy of its route has seen it."""

from collections.abc import Awaitable

from proxy.capacity.admission import CPU, DESCRIPTORS, Capacity
from proxy.messages import Call, Handler, Outcome, Request
from proxy.stages.state import Traffic


class Admit:
    def __init__(self, capacity: Capacity, traffic: Traffic, inner: Handler) -> None:
        self._capacity = capacity
        self._traffic = traffic
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        if call.attempt_count:  # It was accepted on another route, which now falls back on this one.
            return self._inner(request, call)
        if cause := self._capacity.shortage(self._traffic.in_flight):
            return self._shed(cause, call)
        if self._capacity.turns.take(1):
            return self._inner(request, call)
        return self._wait(request, call)

    async def _wait(self, request: Request, call: Call) -> Outcome:
        capacity = self._capacity
        may_begin = await capacity.turns.wait_to_begin(call.started, call.caller_deadline)
        if cause := capacity.shortage(self._traffic.in_flight) if may_begin else CPU:
            return await self._shed(cause, call)
        return await self._inner(request, call)

    async def _shed(self, cause: str, call: Call) -> Outcome:
        if cause == DESCRIPTORS:  # Or the callers that are turned away would use up the rest.
            call.caller.is_dismissed = True
        return self._capacity.shed(cause)
