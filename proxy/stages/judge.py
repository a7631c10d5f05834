"""Decides whose fault an attempt's ending was."""

from typing import Final

from proxy.capacity.lag import Lag
from proxy.messages import Call, Failure, Outcome, Stream, Verdict
from proxy.messages.reasons import (
    BAD_REQUEST,
    CANCELLED,
    CONNECT,
    FAULTS,
    GRPC_FAILURES,
    PROTOCOL,
    RESET,
    TIMEOUT,
)
from proxy.messages.verdict import CALLER, NOBODY, PROXY, UPSTREAM
from proxy.stages.grpc import Messages

# Not `timeout`: silence after the head may be all that the upstream has to say.
_BREAKS: Final = frozenset({RESET, PROTOCOL})


def judge(outcome: Outcome | None, call: Call, started: float, now: float, endpoint: str) -> Verdict:
    """The outcome is None if the attempt was cancelled."""
    verdict = Verdict(CANCELLED, CALLER, started, now - started, endpoint)
    if call.upload is not None:
        verdict.waited = call.waited_on_upstream(started, now)
    if outcome is None:
        return verdict
    verdict.reason = outcome.reason
    if isinstance(outcome, Failure):
        verdict.sent = outcome.sent
        if outcome.reason != BAD_REQUEST and not call.caller_gave_up(outcome, now):
            verdict.fault = UPSTREAM if outcome.reason in FAULTS else PROXY
    elif outcome.is_error:
        verdict.fault = UPSTREAM if outcome.failed else NOBODY
        verdict.was_retried = outcome.headers.get(b"x-sidefuse-attempts") is not None
    else:
        verdict.fault = NOBODY
        verdict.is_success = True
    if call.is_delivery and verdict.fault == UPSTREAM and verdict.reason != CONNECT:
        verdict.fault = CALLER
    return verdict


def excuse(verdict: Verdict, lag: Lag, since: float, now: float) -> Verdict:
    """Takes the proxy's own stalls since that moment off the upstream's account."""
    verdict.stalled = lag.stalled(since, now)
    if verdict.stalled:
        verdict.waited = max(verdict.waited - verdict.stalled, 0.0)
        if verdict.reason in (TIMEOUT, CANCELLED) and lag.explains(since, now):
            verdict.fault = PROXY
    return verdict


def judge_body(body: Stream) -> str:
    """How the upstream failed a body that has ended, or "" if it did not."""
    if isinstance(body, Messages) and body.ending in GRPC_FAILURES:
        return body.ending
    return body.broken.reason if body.broken is not None and body.broken.reason in _BREAKS else ""
