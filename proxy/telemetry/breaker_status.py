"""A breaker explains itself: what would open it, why it did open, and when it will probe."""

from collections.abc import Callable
from typing import cast

from proxy.config.resilience import CallCount
from proxy.policy.breaker import CLOSED, FORCED_CLOSED, FORCED_OPEN, HALF_OPEN, OPEN, Breaker
from proxy.telemetry.status import OPEN_STATES, TRANSITIONS, BreakerStatus, State
from proxy.timing import NEVER


def breaker_status(breaker: Breaker, now: float, epoch: Callable[[float], float]) -> BreakerStatus:
    """`epoch` turns a moment on the breaker's clock into Unix time."""
    breaker.refresh(now)
    state, rule, history = breaker.state, breaker.rule, breaker.history
    calls, failed, slow = rule.window.counts(now)
    words, min_calls, failure_rate = _rule(breaker)
    changes = [each.at for each in history if {each.source, each.target} != {OPEN, HALF_OPEN}]
    status: BreakerStatus = {
        "state": cast(State, state),
        "summary": "",
        "observing": breaker.settings.mode == "observe",
        "rule": words,
        "why": breaker.opened_because if state in OPEN_STATES else "",
        "since": epoch(changes[-1]) if changes else None,
        "probes_at": epoch(breaker.admits_at(now)) if state == OPEN else None,
        "forced_until": None if breaker.forced_until == NEVER else epoch(breaker.forced_until),
        "calls": calls,
        "failed": failed,
        "slow": slow,
        "streak": rule.streak,
        "min_calls": min_calls,
        "failure_rate": failure_rate,
        "open_for": breaker.open_for(),
        "transitions": [
            {
                "at": epoch(each.at),
                "source": cast(State, each.source),
                "target": cast(State, each.target),
                "why": each.why,
            }
            for each in history[-TRANSITIONS:]
        ],
    }
    status["summary"] = _summary(status, epoch(now))
    return status


def _summary(breaker: BreakerStatus, now: float) -> str:
    state, why = breaker["state"], breaker["why"]
    if state == CLOSED:
        return f"Closed. It opens {breaker['rule']}."
    if state in (FORCED_OPEN, FORCED_CLOSED):
        until = breaker["forced_until"]
        left = max((until or now) - now, 0)
        more = f"{left:.0f}s" if left < 120 else f"{left / 60:.0f}m"
        end = "until it is reset" if until is None else f"for another {more}"
        return f"Forced {'open' if state == FORCED_OPEN else 'closed'} by an operator, {end}."
    wait = (breaker["probes_at"] or now) - now
    if state == HALF_OPEN:
        then = "It is probing now."
    else:
        then = f"It probes in {wait:.1f}s." if wait > 0 else "The next call is a probe."
    return f"Opened because {why}. {then}" + (" It only observes." if breaker["observing"] else "")


def _rule(breaker: Breaker) -> tuple[str, int, float]:
    """In words, and as the fewest calls and the share of them that must fail."""
    if breaker.is_automatic:
        failures = breaker.watch.telling_failures
        return f"when its usual successes stop, and {failures} calls fail in a row", failures, 1.0
    streak, rates = breaker.settings.consecutive_failures, breaker.rule.rates
    in_a_row = f"after {streak} failures in a row"
    if streak is not None and breaker.settings.rates is None:
        return in_a_row, streak, 1.0
    window = rates.window
    span = f"the last {window.calls}" if isinstance(window, CallCount) else f"{window:g}s"
    words = f"when {rates.failure_rate * 100:g}% of {rates.min_calls} or more calls in {span} fail"
    if rates.slow_after is not None:
        words += f", or {rates.slow_rate * 100:g}% take over {rates.slow_after:g}s"
    return words if streak is None else f"{words}, or {in_a_row}", rates.min_calls, rates.failure_rate
