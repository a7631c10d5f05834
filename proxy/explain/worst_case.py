"""What may become of one request on its route: resends, fallbacks and the worst case."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Never

from proxy.cache.keys import Keys, Read
from proxy.config.fallback import CacheSettings, StepSettings
from proxy.config.outcomes import format_outcomes
from proxy.config.policy import Policy
from proxy.config.resilience import TimeoutSettings
from proxy.config.route import RouteSettings
from proxy.config.units import format_duration
from proxy.messages import Call, Caller, Request, grpc
from proxy.messages.reasons import CONNECT, GRPC_ERRORS, REJECTIONS, RESET, TIMEOUT
from proxy.plurals import counted
from proxy.policy.resend import may_hedge, may_resend
from proxy.stages.fallback.other_route import headers_handed_on
from proxy.stages.headers import EditRequest
from proxy.stages.rewrite import Rewrite


def as_sent(route: RouteSettings, request: Request) -> Request:
    if _queue_steps(route, request):
        request = request.replace(headers=request.headers.set(b"Idempotency-Key", b"added by the queue"))
    if route.headers.request:
        request = request.replace(headers=EditRequest(route.headers.request, _nowhere).apply(request.headers))
    return Rewrite(route, _nowhere).apply(request) if Rewrite.is_needed(route) else request


def _queue_steps(route: RouteSettings, request: Request) -> list[StepSettings]:
    steps = () if grpc.is_call(request) else route.fallback
    return [step for step in steps if step.queue and request.method in step.answered_methods]


def _nowhere(_request: Request, _call: Call) -> Never:
    raise AssertionError("an explained request is never sent")


def _resent_after(route: RouteSettings, request: Request, outcome: str, sent: Request | None = None) -> bool:
    """Whether `request` may go out once an attempt, of itself or of `sent`, has ended so."""
    call = Call(Caller(), 0.0)
    if outcome != CONNECT and outcome not in REJECTIONS:
        call.note_sent(sent or request, outcome)
    return may_resend(request, call, route.idempotent)


def _is_hedged(route: RouteSettings, sent: Request) -> bool:
    return route.hedge is not None and may_hedge(sent, Call(Caller(), 0.0), route.idempotent)


def _retried(route: RouteSettings, sent: Request) -> set[str]:
    if route.retry is None or route.retry.attempts == 1:
        return set()
    # A strategy may ask for a retry of any failure.
    outcomes = route.retry.on | ({CONNECT, RESET, TIMEOUT} if route.retry.strategy else set())
    if route.timeout.attempt is None:
        outcomes -= {TIMEOUT}  # It leaves no time.
    if not grpc.is_call(sent):
        outcomes -= GRPC_ERRORS
    return {outcome for outcome in outcomes if _resent_after(route, sent, outcome)}


def _listed(outcomes: Iterable[str], request: Request) -> str:
    return ", ".join(format_outcomes(outcomes, grpc.is_call(request)))


def resending(route: RouteSettings, request: Request) -> Iterator[str]:
    sent = as_sent(route, request)
    subject = f"With `idempotent: {route.idempotent}`, this {sent.method.decode()}"
    if not _resent_after(route, sent, RESET):
        yield f"No. {subject} is tried again or handed on only while none of it has been sent."
    elif not _resent_after(route, sent, TIMEOUT):
        yield f"Yes. {subject} may be repeated, except after a timeout or a 504, when it may still land."
    else:
        yield f"Yes. {subject} may be repeated."
    retried = _retried(route, sent)
    yield f"It is retried on {_listed(retried, request)}." if retried else "It is not retried."
    if wait := route.connect_wait(sent.method, grpc.is_call(sent)):
        yield f"While no endpoint accepts connections, it waits up to {format_duration(wait)} for one."
    if route.concurrency and route.concurrency.max == "adaptive":
        if TIMEOUT in retried and route.retry and route.retry.attempts != "until_deadline":
            yield "While calls queue upstream, it is neither hedged nor retried after a timeout."
        elif _is_hedged(route, sent):
            yield "While calls queue upstream, it is not hedged."
    if route.retry and route.retry.strategy and route.retry.attempts != 1:
        yield "`retry.strategy` decides each retry, and may ask for one after any other error too."
    if route.hedge:
        yield (
            "A slow attempt is hedged with a second one."
            if _is_hedged(route, sent)
            else "It is never hedged."
        )


def fallbacks(policy: Policy, route: RouteSettings, request: Request) -> Iterator[str]:
    sent = as_sent(route, request)
    for number, step in enumerate(route.fallback, 1):
        title = f"{number}. {step.kind} {step.route or ''}".rstrip()
        outcomes = step.answered_outcomes
        if step.route:
            outcomes = frozenset(each for each in outcomes if _resent_after(route, request, each, sent))
        if grpc.is_call(request) and not step.route:
            yield f"{title}: skipped, since it cannot answer a gRPC call."
        elif request.method not in step.answered_methods:
            yield f"{title}: skipped, since its `methods` leave out {request.method.decode()}."
        elif step.always:
            yield f"{title}: always, without trying the upstream first."
        else:
            yield f"{title}: on {_listed(outcomes, request) or 'nothing'}."
            if step.cache:
                yield f"   {_cached(step.cache, route, request)}"
            if withheld := _withheld(policy, route, step, request):
                yield f"   Withheld from its upstream, unless named in `share_headers`: {withheld}."


def _cached(cache: CacheSettings, route: RouteSettings, request: Request) -> str:
    read = Read(Keys(cache, route, ""), request, b"", b"")
    if read.wants_no_kept_response and not cache.ignore_cache_control:
        return "It has nothing for this request, whose Cache-Control refuses a kept response."
    shared = ", or one that the upstream marked public" if cache.share_public and read.is_cacheable else ""
    return f"It gives this caller's own last response{shared}, up to {format_duration(cache.max_age)} old."


def _withheld(policy: Policy, route: RouteSettings, step: StepSettings, request: Request) -> str:
    """The names of the request's headers that a `route` step does not hand on."""
    for other in policy.routes:
        if other.name == step.route:
            is_same_upstream = policy.upstream_of(other)[0] == policy.upstream_of(route)[0]
            passed = dict(headers_handed_on(step, is_same_upstream, request.headers).items())
            return ", ".join(name.decode() for name in dict(request.headers.items()) if name not in passed)
    return ""


@dataclass(frozen=True)
class Bound:
    """`inf` where nothing sets a limit."""

    seconds: float
    attempts: float
    copies: float  # Attempts that reach an upstream.


class WorstCase:
    def __init__(self, policy: Policy, request: Request, call: Call) -> None:
        self._routes = {route.name: route for route in policy.routes}
        self._request, self._call = request, call
        self._patience = min(call.patience, call.expires - call.started)
        self._known: dict[str, Bound] = {}

    def describe(self, route: RouteSettings) -> Iterator[str]:
        own, whole = self._own(route), self._with_detours(route)
        if any(step.always for step in _queue_steps(route, self._request)):
            yield "The caller gets 202 once the write is stored. What follows holds for each delivery."
        elif _queue_steps(route, self._request) and self._request.method != b"POST":
            yield "Behind queued writes to its target, it first waits for up to one more `timeout.total`."
        yield f"On this route: {_in_words(own)}."
        if whole != own:
            yield f"With the routes that it falls back on: {_in_words(whole)}."
        sent, attempt = as_sent(route, self._request), route.timeout.attempt
        goes_on = TIMEOUT in _retried(route, sent) or _is_hedged(route, sent)
        if attempt is not None and attempt < own.seconds and not goes_on:
            yield f"An upstream that hangs is given up on after {format_duration(attempt)}."
        if _resent_after(route, sent, RESET):
            yield "An attempt that meets a stale pooled connection is sent once more, uncounted."
        idle = self._timeout(route).idle
        cuts = [f"if it stands still for {format_duration(idle)}"] if idle else []
        quiet = self._timeout(route).when_quiet.idle
        if quiet and quiet != idle:
            cuts[0] += f" (a WebSocket or event stream for {format_duration(quiet)})"
        if self._call.expires < inf:
            cuts.append("when its grpc-timeout ends")
        yield "An upload or a begun response " + (
            f"is cut only {', or '.join(cuts)}." if cuts else "is never cut."
        )

    def _timeout(self, route: RouteSettings) -> TimeoutSettings:
        return route.timeout.for_grpc if self._call.is_grpc else route.timeout

    def _own(self, route: RouteSettings) -> Bound:
        sent = as_sent(route, self._request)
        retried = _retried(route, sent)
        rounds: float = 1
        if retried and route.retry:
            rounds = route.retry.attempts if isinstance(route.retry.attempts, int) else inf
        racers, most = 2 if _is_hedged(route, sent) else 1, self._call.max_attempts or inf
        seconds = self._timeout(route).total or inf
        copies = (rounds if retried - {CONNECT} else 1) * racers
        return Bound(min(seconds, self._patience), min(rounds * racers, most), min(copies, most))

    def _with_detours(self, route: RouteSettings) -> Bound:
        if route.name not in self._known:
            bounds = [self._own(route)]
            for step in route.fallback:
                if step.route and self._request.method in step.answered_methods:
                    bounds.append(self._with_detours(self._routes[step.route]))
            repeats = _resent_after(route, self._request, RESET, as_sent(route, self._request))
            copies = [bound.copies for bound in bounds]
            self._known[route.name] = Bound(
                min(sum(bound.seconds for bound in bounds), self._patience),
                sum(bound.attempts for bound in bounds),
                sum(copies) if repeats else max(copies),
            )
        return self._known[route.name]


def _in_words(bound: Bound) -> str:
    time = (
        "there is no deadline"
        if bound.seconds == inf
        else f"an answer begins within {format_duration(bound.seconds)}"
    )
    if bound.attempts == inf:
        attempts = "attempts go on as long as the budget and the time allow"
    else:
        attempts = f"it takes at most {counted(int(bound.attempts), 'attempt')}"
    reaching = (
        f", of which at most {bound.copies:.0f} can reach an upstream"
        if bound.copies < bound.attempts
        else ""
    )
    return f"{time}, and {attempts}{reaching}"
