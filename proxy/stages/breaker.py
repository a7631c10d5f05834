"""Runs a call under the route's circuit breaker, and reports one outcome for it, after any retries."""

import asyncio
from functools import partial
from typing import Final

from proxy.config.resilience import BreakerSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response
from proxy.messages.reasons import CIRCUIT_OPEN, TIMEOUT
from proxy.messages.verdict import CALLER, NOBODY, PROXY, UPSTREAM
from proxy.policy.breaker import REFUSED, UNJUDGED, Breaker
from proxy.policy.suspects import traits_of
from proxy.stages.grpc import Messages
from proxy.timing import NEVER, Clock, Signal

# While calls are failing, a head alone proves nothing. Its body must end, or last this long.
_LASTING: Final = 1.0


class _Admission:
    """A call whose outcome is reported late, or not as a plain success."""

    def __init__(self, ticket: int, request: Request, call: Call, at: float) -> None:
        self.ticket = ticket
        self.request = request
        self.call = call
        self.at = at
        self.timer: asyncio.TimerHandle | None = None  # While its head does not count yet.


class Guard:
    def __init__(
        self, settings: BreakerSettings, breaker: Breaker, changed: Signal, inner: Handler, clock: Clock
    ) -> None:
        self._on = settings.on
        self._wait = settings.wait
        self._breaker = breaker
        self._changed = changed
        self._inner = inner
        self._clock = clock

    async def handle(self, request: Request, call: Call) -> Outcome:
        breaker = self._breaker
        admitted = call.entered
        ticket = breaker.admit(admitted, call.is_delivery)
        if ticket == REFUSED and breaker.is_in_doubt and not call.is_delivery:
            ticket = UNJUDGED if breaker.excuses(traits_of(request, call.caller), admitted) else REFUSED
        if ticket == REFUSED and self._wait is not None:
            ticket = await self._hold(min(admitted + self._wait, call.deadline), call.is_delivery)
            admitted = self._clock()
        if ticket == REFUSED:
            breaker.rejections += 1
            opens_in = breaker.admits_at(admitted) - admitted
            retry_after = breaker.open_for() if opens_in == NEVER else opens_in
            return Failure(
                CIRCUIT_OPEN, "The circuit is open, so the request was not sent", retry_after=retry_after
            )

        call.is_probe = breaker.is_probing
        try:
            outcome = await self._inner(request, call)
        except Exception:
            self._release(ticket)
            raise
        except BaseException:
            self._give_up(_Admission(ticket, request, call, admitted))
            raise

        now, verdict = self._clock(), call.verdict
        seconds = _waited(call, admitted, now)
        if verdict is None:
            self._release(ticket)
        elif verdict.fault != NOBODY and verdict.fault != UPSTREAM:
            if verdict.fault == CALLER and verdict.reason == TIMEOUT:
                self._give_up(_Admission(ticket, request, call, admitted))
            else:
                self._release(ticket)
        elif outcome.reason in self._on:
            self._fail(
                _Admission(ticket, request, call, admitted), seconds, verdict.waited if verdict.sent else None
            )
        elif call.is_grpc and (body := _unjudged(outcome)) is not None and not call.is_probe:
            body.on_verdict(partial(self._on_status, _Admission(ticket, request, call, admitted), seconds))
        elif verdict.on_end is None or not breaker.is_automatic or call.is_grpc:
            breaker.succeed(ticket, seconds, now)
        else:
            admission = _Admission(ticket, request, call, admitted)
            verdict.on_end.append(partial(self._on_body_end, admission))
            if breaker.is_in_doubt:
                admission.timer = asyncio.get_running_loop().call_later(
                    _LASTING, self._on_body_end, admission, ""
                )
            else:
                breaker.succeed(ticket, seconds, now)
        return outcome

    def _on_status(self, admission: _Admission, seconds: float, status: str) -> None:
        if not status:
            self._give_up(admission)
        elif status in self._on:
            self._fail(admission, seconds, seconds)
        else:
            self._breaker.succeed(admission.ticket, seconds, self._clock())

    def _on_body_end(self, admission: _Admission, broke: str) -> None:
        timer, admission.timer = admission.timer, None
        if timer is not None:
            timer.cancel()
            self._on_status(admission, self._clock() - admission.at, broke or "200")
        elif broke in self._on:  # Its head has counted as a success, so this is news of now.
            self._fail(admission, 0.0, self._clock() - admission.at)

    def _give_up(self, admission: _Admission) -> None:
        """The caller has left, or its time is up. A gRPC call with no deadline may be a quiet stream."""
        call, now = admission.call, self._clock()
        is_quiet = call.is_grpc and call.expires == NEVER and call.patience == NEVER
        waited = 0.0 if is_quiet else _waited(call, admission.at, now)
        is_our_fault = call.verdict is not None and call.verdict.fault == PROXY
        if is_our_fault or not self._breaker.suspects_hang(waited, now):
            self._release(admission.ticket)
        elif TIMEOUT in self._on:
            self._fail(admission, waited, waited if call.sent else None)
        else:
            self._breaker.succeed(admission.ticket, waited, now)

    def _fail(self, admission: _Admission, seconds: float, took: float | None) -> None:
        breaker, call = self._breaker, admission.call
        if call.is_delivery:
            self._release(admission.ticket)
        else:
            traits = traits_of(admission.request, call.caller) if breaker.is_automatic else {}
            breaker.fail(admission.ticket, seconds, self._clock(), traits, took)

    async def _hold(self, until: float, spare: bool) -> int:
        while (now := self._clock()) + 1e-3 < until:
            await self._changed.wait(min(until, self._breaker.admits_at(now)))
            if (ticket := self._breaker.admit(self._clock(), spare)) != REFUSED:
                return ticket
        return REFUSED

    def _release(self, ticket: int) -> None:
        self._breaker.release(ticket)
        if self._breaker.is_probing:
            self._changed.notify()  # A call that is being held can take the permit.


def _unjudged(outcome: Outcome) -> Messages | None:
    body = outcome.body if isinstance(outcome, Response) and not outcome.is_error else None
    return body if isinstance(body, Messages) and not body.is_judged else None


def _waited(call: Call, since: float, now: float) -> float:
    """On the upstream, and not on the proxy itself."""
    seconds, verdict = call.waited_on_upstream(since, now), call.verdict
    return seconds if verdict is None else max(seconds - verdict.stalled, 0.0)
