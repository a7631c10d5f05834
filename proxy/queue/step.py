"""The `queue` step: stores a write that could not be made, and answers 202 once it is on disk."""

import json
import uuid
from collections.abc import Awaitable
from functools import partial
from typing import Final

from proxy.config.fallback import StepSettings
from proxy.config.route import RouteSettings
from proxy.messages import (
    NO_HEADERS,
    Allowance,
    BrokenStream,
    Call,
    Failure,
    Handler,
    Headers,
    Outcome,
    Replay,
    Request,
    Response,
)
from proxy.messages.dates import dated
from proxy.messages.kept_bodies import Held
from proxy.messages.reasons import BAD_REQUEST, INTERNAL, OVERLOADED, TIMEOUT
from proxy.queue.direct_writes import patience
from proxy.queue.outbox import Outbox
from proxy.queue.resources import Resources
from proxy.queue.turns import Turn
from proxy.queue.writes import BY_ITS_CALLER, DEAD, OVERTAKEN, SUPERSEDED, Write
from proxy.stages.fallback.chain import labelled
from proxy.stages.fallback.counts import Counts
from proxy.stages.timeout import Timeout
from proxy.store_errors import QueueFull, StoreError
from proxy.timing import Clock

# Why a write was queued without having been tried.
ALWAYS: Final = "always"
BEHIND: Final = "behind"

_ROW_OVERHEAD: Final = 200
_RETRY_AFTER: Final = 5.0
_ACCEPTED: Final = Headers(b"\r\nContent-Type: application/json\r\nCache-Control: no-store")


class Enqueue:
    """`around` wraps the route's chain, of which `answer` is a step."""

    def __init__(
        self,
        step: StepSettings,
        route: RouteSettings,
        resources: Resources,
        largest_body: int,
        outbox: Outbox,
        counts: Counts,
        clock: Clock,
        allowance: Allowance,
    ) -> None:
        self._methods = step.answered_methods
        self._always = step.always
        self._quotes_key = step.queue is not None and step.queue.quote_key
        self._route = route
        self._resources = resources
        self._largest_body = largest_body
        self._outbox = outbox
        self._counts = counts
        self._allowance = allowance
        self._untried = Timeout(route.timeout, self._store_untried, clock).handle
        self._clock = clock

    def around(self, chain: Handler) -> Handler:
        return partial(self._handle, chain)

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        if (call, self._route.name) not in self._outbox.arrivals:
            return None
        body = request.body
        if not isinstance(body, Replay):
            return await self._store(request, call, reason)
        # An attempt may have read more of the upload than could be kept.
        upload = Held(body.cursor(), self._largest_body, self._allowance)
        try:
            if body.replayable and not body.complete and request.headers.get(b"expect") and call.inform:
                call.inform(Response(100, NO_HEADERS))
            if not body.replayable or not await upload.fill() or upload.trailers.raw:
                self._counts.writes["too_large"] += 1
                return None
            return await self._store(request.replace(body=bytes(upload.content)), call, reason)
        except BrokenStream as error:
            if error.reason == INTERNAL:
                return Failure(INTERNAL, error.detail)
            return Failure(BAD_REQUEST, error.detail, status=408 if error.reason == TIMEOUT else 400)
        finally:
            upload.close()

    def _handle(self, chain: Handler, request: Request, call: Call) -> Awaitable[Outcome]:
        # Neither a tunnel nor a login would be there when the write was delivered.
        needs_caller = call.is_grpc or request.wants_tunnel or call.caller.login is not None
        if request.method in self._methods and not needs_caller:
            return self._write(chain, request, call)
        return chain(request, call)

    async def _write(self, chain: Handler, request: Request, call: Call) -> Outcome:
        if not request.headers.get(b"idempotency-key"):
            key = (f'"{uuid.uuid4()}"' if self._quotes_key else str(uuid.uuid4())).encode()
            request = request.replace(headers=request.headers.set(b"Idempotency-Key", key))
            call.idempotency_key = key
        outbox, route = self._outbox, self._route.name
        arrival = outbox.arrivals[call, route] = outbox.arrive(route, self._resources, request, call)
        try:
            seconds = None if self._always else patience(self._route, call, self._clock())
            turn = await outbox.turn_of(arrival, self._resources, seconds)
            if turn is Turn.REFUSE:
                self._counts.writes["too_fast"] += 1
                detail = (
                    "The write was not queued: those before it to this target come faster than they can go"
                )
                return Failure(OVERLOADED, detail, retry_after=_RETRY_AFTER)
            return await (chain if turn is Turn.GO else self._untried)(request, call)
        except StoreError as error:
            return self._refuse(error)
        finally:
            del outbox.arrivals[call, route]
            outbox.order.leave(arrival)

    async def _store_untried(self, request: Request, call: Call) -> Outcome:
        reason = ALWAYS if self._always else BEHIND
        outcome = await self.answer(request, call, reason)
        if outcome is not None:
            return labelled(outcome, "queue", reason)
        detail = "The write must be queued, but has trailers or a body too large to hold"
        if self._always and self._allowance.has_room(self._largest_body):
            return Failure(BAD_REQUEST, detail, status=413)
        return Failure(OVERLOADED, detail, retry_after=_RETRY_AFTER)  # It may pass later.

    async def _store(self, request: Request, call: Call, reason: str) -> Outcome:
        assert isinstance(request.body, bytes)
        arrival = self._outbox.arrivals[call, self._route.name]
        headers = request.headers.without(b"expect", b"x-sidefuse-max-attempts")
        size = _ROW_OVERHEAD + len(request.target) + len(request.host) + len(headers.raw) + len(request.body)
        now = self._outbox.wall_time()
        request = request.replace(headers=headers)
        write = Write(arrival.id, arrival.route, arrival.resource, arrival.caller, request, size, now, now)
        write.reason, write.overtaken = reason, arrival.overtaken
        if arrival.overtaken == BY_ITS_CALLER:
            write.state, write.reason = (SUPERSEDED, reason) if arrival.is_replaced else (DEAD, OVERTAKEN)
        try:
            await self._outbox.queue.add(write)
        except StoreError as error:
            return self._refuse(error)
        self._counts.writes["accepted"] += 1
        if write.state == DEAD:
            self._outbox.note_overtaken(write.route, 1)
        key = json.dumps(call.idempotency_key.decode(errors="replace") or write.key)
        receipt = f'{{"id": "{write.id}", "state": "{write.state}", "idempotency_key": {key}}}\n'
        return Response(202, dated(_ACCEPTED), receipt.encode())

    def _refuse(self, error: StoreError) -> Failure:
        self._counts.writes["full" if isinstance(error, QueueFull) else "error"] += 1
        detail = f"The write was not queued: {error}"
        return Failure(OVERLOADED, detail, retry_after=_RETRY_AFTER, error="proxy_internal_error")
