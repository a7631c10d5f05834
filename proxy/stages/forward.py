"""The innermost stage: one attempt, on one of the upstream's endpoints, and its verdict."""

from functools import partial

from proxy.capacity.lag import Lag
from proxy.config.route import RouteSettings
from proxy.messages import Call, Failure, Outcome, Replay, Request, Response, Stream, Verdict
from proxy.messages.reasons import CONNECT, RESET, TIMEOUT
from proxy.messages.verdict import NOBODY, UPSTREAM
from proxy.policy.resend import is_repeatable, may_resend
from proxy.stages.expect import Expect
from proxy.stages.grpc import settle, with_deadline
from proxy.stages.judge import excuse, judge, judge_body
from proxy.stages.locations import has_location, map_origin
from proxy.stages.state import RouteState
from proxy.timing import Clock
from proxy.upstream.endpoint import Endpoint
from proxy.upstream.group import Upstream
from proxy.upstream.logins import choose_for, login_at


class Forward:
    def __init__(
        self,
        route: RouteSettings,
        state: RouteState,
        upstream: Upstream,
        expect: Expect | None,
        lag: Lag,
        clock: Clock,
    ) -> None:
        self._lag = lag
        self._latency = state.latency
        self._budget = state.budget
        self._expect = expect
        self._upstream = upstream
        self._idempotent = route.idempotent
        self._preserve_host = route.preserve_host
        self._clock = clock
        edits = route.headers.request
        hosts = [value for name, value in edits.set.items() if name.lower() == "host"] if edits else []
        self._fixed_host = hosts[0].encode() if hosts else b""
        self._sets_credentials = edits is not None and "authorization" in map(str.lower, edits.set)

    async def handle(self, request: Request, call: Call) -> Outcome:
        started = self._clock()
        if started >= call.deadline:
            late = Failure(TIMEOUT, "The time ran out before the request could be sent")
            call.verdict = excuse(judge(late, call, started, started, ""), self._lag, call.entered, started)
            return late
        may_log_in = call.caller.login is not None or call.is_delivery or self._sets_credentials
        login = login_at(self._upstream, request, call) if may_log_in else None
        if login is None:
            endpoint = self._upstream.choose(call, started)
        else:
            endpoint = choose_for(login, self._upstream, call, started)
        if isinstance(endpoint, Failure):
            if self._upstream.discovery.is_pending:
                await self._upstream.discovery.wait_for_first_answer(call.deadline)
                return await self.handle(request, call)
            call.record(request, judge(endpoint, call, started, started, ""))
            return endpoint

        client = endpoint.client if login is None else endpoint.client.private_to(login)
        if (
            isinstance(request.body, Replay)
            and not is_repeatable(request, self._idempotent)
            and not client.may_be_refused(call)
        ):
            request.body.stop_keeping()
        if call.is_grpc:
            call.may_repeat = is_repeatable(request, self._idempotent)
            request = with_deadline(request, call, started)
        elif self._expect is not None:
            request = self._expect.prepare(request)
        host = self.host_for(request, endpoint)
        call.endpoint = endpoint.name
        endpoint.attempts += 1
        endpoint.score.begin(started)
        self._lag.watch(started)
        try:
            outcome = await client.send(request, call, host, started, False)
            if isinstance(outcome, Failure) and outcome.stale:
                # The upstream may have closed the connection before the request came, or because of it.
                if outcome.sent:
                    call.note_sent(request, outcome.reason)
                if not call.resent_for_free and may_resend(request, call, self._idempotent):
                    call.resent_for_free = True
                    outcome = await client.send(request, call, host, started, True)
            if call.is_grpc:
                outcome = await settle(outcome, call, started, self._clock)
            elif self._expect is not None:
                outcome = await self._expect.check(request, outcome, call.attempt_deadline(started))
        except BaseException:
            self._conclude(request, call, None, endpoint, started)
            raise

        self._conclude(request, call, outcome, endpoint, started)
        if call.has_unknown_end and outcome.reason == "409":
            return _unless_still_running(outcome, request, call)
        if isinstance(outcome, Response) and has_location(outcome.status):
            return map_origin(outcome, request, call, endpoint, host)
        return outcome

    def host_for(self, request: Request, endpoint: Endpoint) -> bytes:
        """A service beside the sidecar expects its callers' Host. One elsewhere expects its own name."""
        preserve = endpoint.is_loopback if self._preserve_host is None else self._preserve_host
        return self._fixed_host or (request.host if preserve and request.host else endpoint.authority)

    def _conclude(
        self, request: Request, call: Call, outcome: Outcome | None, endpoint: Endpoint, started: float
    ) -> None:
        now = self._clock()
        verdict = excuse(judge(outcome, call, started, now, endpoint.name), self._lag, started, now)
        call.record(request, verdict)
        streak = endpoint.score.streak
        endpoint.score.end(verdict, now)
        if verdict.is_success:
            self._latency.record(verdict.waited)
            self._budget.earn(now)
        elif isinstance(outcome, Failure) and verdict.reason == CONNECT:
            self._upstream.mark_unreachable(endpoint, outcome, call.timeouts.connect)
        elif verdict.fault == UPSTREAM:
            self._upstream.blame(endpoint, now)
        if not isinstance(outcome, Response):
            return
        if endpoint.unreachable is not None:
            self._upstream.mark_reachable(endpoint)
        body = outcome.body
        if isinstance(body, Stream):
            if call.timeouts.when_quiet is not None and body.length is None and outcome.may_be_quiet:
                call.timeouts = call.timeouts.when_quiet
            if verdict.fault == NOBODY and outcome.tunnel is None:
                verdict.on_end = []
                body.on_close(partial(self._conclude_body, verdict, body, endpoint, streak))

    def _conclude_body(self, verdict: Verdict, body: Stream, endpoint: Endpoint, streak_before: int) -> None:
        listeners, verdict.on_end = verdict.on_end, None
        broke = judge_body(body)
        if broke:
            endpoint.score.streak = max(endpoint.score.streak, streak_before)  # Its head was no success.
            self._upstream.blame(endpoint, self._clock())
        for listener in listeners or ():
            listener(broke)


def _unless_still_running(conflict: Outcome, request: Request, call: Call) -> Outcome:
    """A 409 is how a service says that it is still at work on this Idempotency-Key.

    The caller would take it for a refusal, so the call stays what it was: one that has had no answer.
    """
    key = request.headers.get(b"idempotency-key")
    if not key or not request.is_write:
        return conflict
    conflict.close()
    call.idempotency_key = key
    detail = "An attempt got no answer, and the upstream says that the write may still be running"
    return Failure(TIMEOUT if call.may_land_late else RESET, detail, sent=True)
