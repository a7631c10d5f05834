"""The `route` step: the caller's own request, sent through another route."""

from collections.abc import Callable

from proxy.config.fallback import StepSettings
from proxy.config.resilience import Idempotent
from proxy.messages import Call, Handler, Headers, Outcome, Request, Response
from proxy.messages.harmless import harmless_headers
from proxy.policy.resend import may_resend
from proxy.timing import Clock


def headers_handed_on(step: StepSettings, is_same_upstream: bool, headers: Headers) -> Headers:
    """A caller's credentials were meant for the first route's upstream, and for no other."""
    if is_same_upstream or step.share_credentials:
        return headers
    return harmless_headers(headers, step.share_headers)


class Detour:
    def __init__(
        self,
        step: StepSettings,
        find: Callable[[str], Handler],
        idempotent: Idempotent,
        is_same_upstream: bool,
        clock: Clock,
    ) -> None:
        assert step.route is not None
        self._step = step
        self._target = step.route
        self._find = find
        self._idempotent: Idempotent = idempotent
        self._is_same_upstream = is_same_upstream
        self._clock = clock

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        if not may_resend(request, call, self._idempotent) or self._clock() >= call.caller_deadline:
            return None
        headers = headers_handed_on(self._step, self._is_same_upstream, request.headers)
        headers = headers.set(b"X-Sidefuse-Reason", reason.encode())
        timeouts, entered = call.timeouts, call.entered
        outcome = await self._find(self._target)(request.replace(headers=headers), call)
        if isinstance(outcome, Response) and not outcome.is_error:
            # The caller is told of this route's failure, not of any behind it.
            unlabelled = outcome.headers.without(b"x-sidefuse-fallback", b"x-sidefuse-reason")
            return outcome.replace(headers=unlabelled)
        outcome.close()
        call.enter(timeouts, entered)
        return None
