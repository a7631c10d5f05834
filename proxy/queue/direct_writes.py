"""Tells the queue of each write that goes straight to the upstream, on whichever route."""

from collections.abc import Awaitable

from proxy.messages import Call, Handler, Outcome, Request
from proxy.queue.delivery import is_applied
from proxy.queue.outbox import Outbox
from proxy.queue.resources import Resources


class Overtake:
    def __init__(self, resources: Resources, outbox: Outbox, inner: Handler) -> None:
        self._resources = resources
        self._outbox = outbox
        self._inner = inner

    def handle(self, request: Request, call: Call) -> Awaitable[Outcome]:
        if request.method in (b"PUT", b"PATCH", b"DELETE"):
            return self._write(request, call)
        return self._inner(request, call)

    async def _write(self, request: Request, call: Call) -> Outcome:
        resource = self._resources.of(request)
        order = self._outbox.order
        write_id = order.new_id()
        order.count_sending(resource, 1)
        try:
            outcome = await self._inner(request, call)
            if resource is not None and is_applied(outcome):
                try:
                    await self._outbox.overtake(resource, write_id)
                except BaseException:
                    outcome.close()
                    raise
            return outcome
        finally:
            order.count_sending(resource, -1)
