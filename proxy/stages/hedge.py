"""Races a slow attempt against a second one, and cancels the loser.

Most calls are never hedged, so the first attempt runs in the call's own task, and only a hedge gets
one of its own. A hedge that wins interrupts the first attempt as `asyncio.timeout` would.
"""

import asyncio
from typing import Any

from proxy.config.load import HedgeSettings
from proxy.config.resilience import Idempotent
from proxy.messages import Call, Handler, Outcome, Request, Response, Verdict
from proxy.policy.resend import may_hedge
from proxy.stages.state import RouteState
from proxy.timing import NEVER, Clock


class _Race:
    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.task = task
        self.first_is_running = True
        self.second: asyncio.Task[Outcome] | None = None
        self.second_verdict: Verdict | None = None
        self.interrupted = False

    def drop_second(self) -> None:
        if self.second is not None:
            self.second.cancel()
            self.second.add_done_callback(_discard)


class Hedge:
    def __init__(
        self, settings: HedgeSettings, idempotent: Idempotent, state: RouteState, inner: Handler, clock: Clock
    ) -> None:
        self._after = None if isinstance(settings.after, str) else settings.after
        self._idempotent = idempotent
        self._state = state
        self._latency = state.latency
        self._inner = inner
        self._clock = clock

    async def handle(self, request: Request, call: Call) -> Outcome:
        has_attempts = call.max_attempts is None or call.attempt_count + 2 <= call.max_attempts
        if call.is_probe or not has_attempts or not may_hedge(request, call, self._idempotent):
            return await self._inner(request, call)

        began = self._clock()
        after = self._after or (self._latency.p95 if self._latency.knows_p95 else NEVER)
        task = asyncio.current_task()
        assert task is not None
        race = _Race(task)
        timer = None
        if began + after < call.deadline:
            timer = task.get_loop().call_later(after, self._start_second, race, request, call)
        first: Outcome | None = None
        try:
            first = await self._inner(request, call)
        except BaseException:
            if not race.interrupted or task.uncancel():
                race.drop_second()
                raise
        finally:
            race.first_is_running = False
            if timer is not None:
                timer.cancel()

        if first is None:  # It would have taken longer still, and the percentile must know.
            self._latency.record(self._clock() - began)
        return first if first is not None and race.second is None else await self._settle(race, first, call)

    def _start_second(self, race: _Race, request: Request, call: Call) -> None:
        state = self._state
        if state.allows_retry() and not state.is_congested and state.budget.withdraw(self._clock()):
            state.traffic.hedges += 1
            call.hedges += 1
            race.second = asyncio.create_task(self._run_second(race, request, call))

    async def _run_second(self, race: _Race, request: Request, call: Call) -> Outcome:
        outcome = await self._inner(request, call)
        race.second_verdict = call.verdict
        if race.first_is_running and _is_good(outcome):
            race.interrupted = True
            race.task.cancel()
        return outcome

    async def _settle(self, race: _Race, first: Outcome | None, call: Call) -> Outcome:
        """The first good answer or, if both attempts fail, the first one's failure."""
        assert race.second is not None
        first_verdict = call.verdict
        if first is not None and _is_good(first):
            race.drop_second()
            return _marked(first)
        try:
            second = await race.second
        except BaseException:
            race.drop_second()
            if first is not None:
                first.close()
            raise
        if first is not None and not _is_good(second):
            second.close()
            call.verdict = first_verdict
            return _marked(first)
        if first is not None:
            first.close()
        self._state.traffic.hedges_won += 1
        call.verdict = race.second_verdict
        return _marked(second)


def _is_good(outcome: Outcome) -> bool:
    """A 409 may only mean that the other attempt, with the same Idempotency-Key, is still running."""
    return not outcome.failed and outcome.reason != "409"


def _marked(outcome: Outcome) -> Outcome:
    if not isinstance(outcome, Response):
        return outcome
    return outcome.replace(headers=outcome.headers.set(b"X-Sidefuse-Attempts", b"2"))


def _discard(attempt: asyncio.Task[Outcome]) -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().close()
