"""The `route` step: the caller's own request, sent through another route."""

from collections.abc import Callable

from proxy.config.resilience import Idempotent
from proxy.messages import Call, Handler, Outcome, Request, Response
from proxy.policy.resend import may_resend
from proxy.timing import Clock


class Detour:
    def __init__(
        self,
        target: str,
        find: Callable[[str], Handler],
        idempotent: Idempotent,
        with_credentials: bool,
        clock: Clock,
    ) -> None:
        self._target = target
        self._find = find
        self._idempotent: Idempotent = idempotent
        self._with_credentials = with_credentials
        self._clock = clock

    async def answer(self, request: Request, call: Call, reason: str) -> Outcome | None:
        if not may_resend(request, call, self._idempotent) or self._clock() >= call.caller_deadline:
            return None
        headers = request.headers.set(b"X-Sidefuse-Reason", reason.encode())
        if not self._with_credentials:
            headers = headers.without(b"authorization", b"cookie")
        timeouts, entered = call.timeouts, call.entered
        outcome = await self._find(self._target)(request.replace(headers=headers), call)
        if isinstance(outcome, Response) and not outcome.is_error:
            # The caller is told of this route's failure, not of any behind it.
            unlabelled = outcome.headers.without(b"x-sidefuse-fallback", b"x-sidefuse-reason")
            return outcome.replace(headers=unlabelled)
        outcome.close()
        call.enter(timeouts, entered)
        return None
