"""Tries a failed call again, within its deadline, the budget and the rule on writes."""

import asyncio
import time
from random import Random
from typing import Final

from proxy.config.resilience import RetrySettings
from proxy.config.route import RouteSettings
from proxy.messages import Call, Failure, Handler, Outcome, Request, Response, Stream, grpc
from proxy.messages.reasons import BAD_REQUEST, CONNECT, TIMEOUT
from proxy.policy.backoff import backoff, retry_after
from proxy.policy.resend import may_resend
from proxy.policy.strategy import Strategy
from proxy.stages.judge import judge
from proxy.stages.state import RouteState
from proxy.timing import NEVER, TICK, Clock
from proxy.upstream.group import Upstream

_REMEMBERED_REASONS: Final = 100
_POLL: Final = 0.01


class Retry:
    def __init__(
        self,
        settings: RetrySettings,
        route: RouteSettings,
        state: RouteState,
        upstream: Upstream,
        inner: Handler,
        clock: Clock,
        random: Random,
    ) -> None:
        self._settings = settings
        self._on = settings.on
        self._attempts = settings.attempts if isinstance(settings.attempts, int) else None
        self._strategy = None if settings.strategy is None else Strategy(settings.strategy, route.name)
        self._route = route
        self._waits_for_restart = bool(settings.connect_wait)
        self._idempotent = route.idempotent
        self._state = state
        self._upstream = upstream
        self._inner = inner
        self._clock = clock
        self._random = random

    async def handle(self, request: Request, call: Call) -> Outcome:
        outcome = await self._inner(request, call)
        if call.is_probe or not self._is_in_question(outcome):
            return outcome
        return await self._recover(request, call, outcome)

    def _is_in_question(self, outcome: Outcome) -> bool:
        """A strategy is asked about every error, and the default decision only about those in `on`."""
        if outcome.reason in self._on:
            return True
        if self._strategy is None or outcome.reason == BAD_REQUEST:
            return False
        return outcome.is_error

    async def _recover(self, request: Request, call: Call, outcome: Outcome) -> Outcome:
        attempts = 1
        reasons: list[str] = []
        waits_until = NEVER
        try:
            while self._is_in_question(outcome) and self._may_go_on(request, call):
                is_back = False
                if self._is_down(outcome):
                    # An endpoint may accept dials and still take no call, so each call has a limit too.
                    patience = self._route.connect_wait(request.method, call.is_grpc)
                    waits_until = min(waits_until, self._clock() + patience, call.deadline)
                    is_back = await self._upstream.wait_until_reachable(patience, waits_until)
                    if not is_back and self._attempts is not None:
                        break
                if not is_back:
                    reasons = [*reasons[1 - _REMEMBERED_REASONS :], outcome.reason]
                    if not await self._pause(request, call, outcome, attempts, reasons):
                        break
                    attempts += 1
                    self._state.count_retry(outcome.reason)
                outcome.close()
                outcome = await self._inner(request, call)
        except BaseException:
            outcome.close()
            raise
        return self._conclude(outcome, call, attempts)

    def _is_down(self, outcome: Outcome) -> bool:
        """Whether the wait for a connection has taken the place of further attempts."""
        return outcome.reason == CONNECT and self._waits_for_restart and self._upstream.is_unreachable()

    def _may_go_on(self, request: Request, call: Call) -> bool:
        """What no setting and no strategy overrides."""
        verdict = call.verdict
        return (
            not (verdict is not None and verdict.was_retried)
            and self._clock() + TICK < call.deadline
            and self._state.allows_retry()
            and may_resend(request, call, self._idempotent)
        )

    async def _pause(
        self, request: Request, call: Call, outcome: Outcome, attempts: int, reasons: list[str]
    ) -> bool:
        """Waits until the next attempt is due. False if there is to be none."""
        asked = _asked_wait(outcome, call) if isinstance(outcome, Response) else 0.0
        if attempts == self._attempts:
            if attempts > 1:
                self._state.budget.give_up(call.entered)
            return False
        spent = call.max_attempts is not None and attempts + call.hedges >= call.max_attempts
        if spent or self._clock() + asked >= call.deadline:
            return False
        # Another endpoint can be tried at once and for free, since nothing was sent to this one.
        upstream = self._upstream
        free = (
            outcome.reason == CONNECT and attempts < len(upstream.endpoints) and not upstream.is_unreachable()
        )

        delay: float | None = None
        if outcome.reason in self._on:
            delay = 0.0 if free else max(backoff(self._settings.backoff, attempts - 1, self._random), asked)
        if self._strategy is not None:
            delay = self._strategy.decide(request, reasons, delay)
        if delay is None:
            return False
        if self._attempts is None:
            await self._pause_for_best_effort(call, delay, free)
        elif not await self._pause_within_limits(call, outcome, delay, free):
            return False
        return self._may_go_on(request, call)

    async def _pause_for_best_effort(self, call: Call, delay: float, free: bool) -> None:
        """An empty budget slows such a call down, and does not end it."""
        await asyncio.sleep(min(delay, call.deadline - self._clock()))
        while (left := call.deadline - self._clock()) > TICK:
            if free or self._state.budget.withdraw(self._clock()):
                return
            await asyncio.sleep(min(max(delay, _POLL), left))

    async def _pause_within_limits(self, call: Call, outcome: Outcome, delay: float, free: bool) -> bool:
        now = self._clock()
        if now + delay >= call.deadline or (outcome.reason == TIMEOUT and self._state.is_congested):
            return False
        if not free and not self._state.budget.withdraw(now):
            return False
        await asyncio.sleep(delay)
        return True

    def _conclude(self, outcome: Outcome, call: Call, attempts: int) -> Outcome:
        out_of_time = self._clock() + TICK >= call.deadline
        if (
            self._attempts is None
            and out_of_time
            and outcome.reason in self._on
            and outcome.reason != TIMEOUT
        ):
            outcome.close()
            late = Failure(TIMEOUT, "No attempt succeeded before the deadline", sent=call.sent)
            call.verdict = judge(late, call, call.entered, self._clock(), "")
            return late
        if attempts > 1 and isinstance(outcome, Response):
            return outcome.replace(
                headers=outcome.headers.set(b"X-Sidefuse-Attempts", b"%d" % (attempts + call.hedges))
            )
        return outcome


def _asked_wait(response: Response, call: Call) -> float:
    if not call.is_grpc or response.status != 200:
        return retry_after(response.headers, time.time())
    body = response.body
    return grpc.pushback(body.trailers if isinstance(body, Stream) else response.headers)
