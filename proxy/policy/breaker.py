"""A circuit breaker, which spares an upstream that is down and spares its callers the wait.

    closed --trip rule--> open --first call after the pause--> half_open --probes pass--> closed
                           ^-------------------probes fail---------+

A circuit that no call has asked for a while closes by itself. An operator can force it
open or closed from any state, and reset it to closed.

A call is admitted with a ticket, and reports back with it. Tickets count up, and each transition
voids those before it, so a slow call from an earlier state never decides a later one. An automatic
breaker that paces its own probes needs no tickets for that: see `OutageWatch`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from proxy.config.resilience import BreakerSettings, Doubling
from proxy.policy.backoff import doubled
from proxy.policy.latency import Latency
from proxy.policy.outage import BLIP, LONGEST_PAUSE, OutageWatch
from proxy.policy.suspects import Traits
from proxy.policy.trip import TripRule
from proxy.timing import NEVER

CLOSED: Final = "closed"
OPEN: Final = "open"
HALF_OPEN: Final = "half_open"
FORCED_OPEN: Final = "forced_open"
FORCED_CLOSED: Final = "forced_closed"
STATES: Final = (CLOSED, OPEN, HALF_OPEN, FORCED_OPEN, FORCED_CLOSED)

REFUSED: Final = -1
UNJUDGED: Final = 0  # The ticket of a call that passes an open circuit, though not as a probe.

DEFAULT_OPEN_FOR: Final = 5.0
_FORGOTTEN_AFTER: Final = 60.0

# How long a caller must have waited before its leaving says that the upstream hangs. With thresholds
# it is fixed. An automatic breaker goes by the route's latency, once it knows that.
_HUNG_AFTER: Final = 1.0

_HISTORY: Final = 20


@dataclass(frozen=True)
class Transition:
    source: str
    target: str
    at: float
    why: str


class Breaker:
    def __init__(
        self, settings: BreakerSettings, latency: Latency, on_transition: Callable[[Transition], None]
    ) -> None:
        self.settings = settings
        self.rule = TripRule(settings)
        self.watch = OutageWatch(latency)
        self.is_automatic = settings.is_automatic
        self.state = CLOSED
        self.history: list[Transition] = []  # The latest few, the oldest first.
        self.opened_because = ""  # Why the circuit last left `closed`.
        self.forced_until = NEVER

        # Since the start, for metrics.
        self.successes = 0
        self.failures = 0
        self.rejections = 0
        self.transitions: dict[tuple[str, str], int] = {}

        self._latency = latency
        self._on_transition = on_transition
        self._succeeded_at = -NEVER
        self._asked_at = 0.0  # While it is not closed.
        self._last_ticket = UNJUDGED
        self._voided_up_to = UNJUDGED
        self._opened_at = 0.0
        self._openings = 0  # Since it was last closed.
        self._tried_at = 0.0  # When it tripped, or last admitted a probe.
        self._refusals = 0  # Since then.
        self._probes: dict[int, float] = {}  # When each unanswered probe was admitted, by ticket.

    def configure(self, settings: BreakerSettings) -> None:
        if settings != self.settings:
            self.settings = settings
            self.is_automatic = settings.is_automatic
            if not self.is_automatic:
                self.watch.run = None
            self.rule.configure(settings)
            if self.state == HALF_OPEN:
                self.rule.start_over(probing=True)

    @property
    def is_probing(self) -> bool:
        """Whether a call admitted now is a probe, which gets no retries."""
        return self.state == HALF_OPEN and self.settings.mode == "enforce"

    def allows_retry(self) -> bool:
        if self.state in (OPEN, HALF_OPEN):
            return self.settings.mode == "observe"
        return self.state != FORCED_OPEN

    @property
    def is_in_doubt(self) -> bool:
        """Whether an automatic breaker has seen no success since a failure."""
        return self.watch.run is not None

    def admit(self, now: float, spare: bool = False) -> int:
        """A ticket, or REFUSED. A `spare` call passes when a probe could, and uses none up."""
        if self.state != CLOSED:
            self.refresh(now)
            self._asked_at = now
            if now + 1e-6 < self.admits_at(now):
                self._refusals += 0 if spare else 1
                return UNJUDGED if self.allows_retry() else REFUSED
            if self.state == OPEN:
                self._move(HALF_OPEN, now, "it is time to probe")
            if self.state == HALF_OPEN and not spare:
                if self._probes and self._permits(now) <= 0:
                    del self._probes[next(iter(self._probes))]  # Its answer still counts, if it comes.
                self._probes[self._last_ticket + 1] = self._tried_at = now
                self._refusals = 0
                if (run := self.watch.run) is not None:
                    run.unanswered_since = min(run.unanswered_since, now)
        self._last_ticket += 1
        return self._last_ticket

    def excuses(self, traits: Traits, now: float) -> bool:
        """Whether a call that was refused is likely to succeed all the same."""
        run = self.watch.run
        if run is None or self.state == FORCED_OPEN:
            return False
        return not run.suspects.include(traits) or (self._paces_itself() and run.seems_over(now))

    def admits_at(self, now: float) -> float:
        """When a call will next be let through, as things stand."""
        if self.state == FORCED_OPEN:
            return self.forced_until
        if self.state in (OPEN, HALF_OPEN) and self._paces_itself():
            has_permit = self.state == HALF_OPEN and not self._probes
            return now if has_permit else self._tried_at + self.open_for()
        if self.state == OPEN:
            return self._opened_at + self.open_for()
        if self.state == HALF_OPEN and self._probes and self._permits(now) <= 0:
            is_unwritten = self.is_automatic and self.settings.open_for is None
            return next(iter(self._probes.values())) + (LONGEST_PAUSE if is_unwritten else self.open_for())
        return now

    def open_for(self) -> float:
        open_for, run = self.settings.open_for, self.watch.run
        if isinstance(open_for, Doubling):
            return doubled(open_for, max(self._openings - 1, 0))
        if open_for is not None:
            return open_for
        if not self.is_automatic:
            return DEFAULT_OPEN_FOR
        return LONGEST_PAUSE if run is None else run.pause(self._tried_at, self._refusals)

    def succeed(self, ticket: int, seconds: float, now: float) -> None:
        self.successes += 1
        self._succeeded_at = now
        if self.is_automatic and self._is_heard(ticket):
            is_over = self.watch.succeed(now - seconds, now)
            if is_over and self.state in (OPEN, HALF_OPEN) and (ticket == UNJUDGED or self._paces_itself()):
                self._move(CLOSED, now, "a call succeeded")
        self._count(ticket, False, seconds, now)

    def fail(self, ticket: int, seconds: float, now: float, traits: Traits, took: float | None) -> None:
        self.failures += 1
        if self.is_automatic and self._is_heard(ticket):
            self.watch.fail(now - seconds, now, traits, took)
        self._count(ticket, True, seconds, now)

    def release(self, ticket: int) -> None:
        """The call ended with no verdict on the upstream."""
        self._probes.pop(ticket, None)

    def suspects_hang(self, waited: float, now: float) -> bool:
        """For a caller that gave up. Impatient ones must neither open a circuit nor hide a hung upstream."""
        patience, latency = _HUNG_AFTER, self._latency
        if self.is_automatic:
            patience = max(2 * latency.p95, BLIP) if latency.samples else _HUNG_AFTER / 2
        return waited + 1e-3 >= patience and self._succeeded_at <= now - waited

    def force(self, state: str, now: float, until: float = NEVER) -> None:
        """An operator's word: FORCED_OPEN or FORCED_CLOSED until then, or CLOSED with empty counts."""
        self.forced_until = until
        self.watch.run = None
        self._move(state, now, "an operator reset it" if state == CLOSED else "an operator forced it")

    def refresh(self, now: float) -> None:
        """Ends a state whose time is up. Whoever reports the state calls this first."""
        if now + 1e-6 >= self.forced_until:
            ended, self.forced_until = self.forced_until, NEVER
            self._move(CLOSED, ended, "the time for which it was forced is up")
        elif self.state in (OPEN, HALF_OPEN):
            forgotten_at = max(self._asked_at, self._opened_at + self.open_for()) + _FORGOTTEN_AFTER
            if now >= forgotten_at:
                self.watch.run = None
                self._move(CLOSED, forgotten_at, "no call has come for a minute")

    def failure_ratio(self, now: float) -> float:
        calls, failed, _ = self.rule.window.counts(now)
        return failed / calls if calls else 0.0

    def _paces_itself(self) -> bool:
        return self.is_automatic and self.settings.open_for is None and self.settings.probes == 1

    def _is_heard(self, ticket: int) -> bool:
        if self.state in (FORCED_OPEN, FORCED_CLOSED):
            return False
        if ticket > self._voided_up_to or ticket == UNJUDGED:
            return True
        return self.state != CLOSED and self._paces_itself()

    def _count(self, ticket: int, failed: bool, seconds: float, now: float) -> None:
        if ticket <= self._voided_up_to:
            return
        rule = self.rule
        rule.record(failed, seconds, now)
        if self.state == CLOSED:
            if why := self.watch.judge(now) if self.is_automatic else rule.judge(now):
                self._move(OPEN, now, why)
        elif self.state == HALF_OPEN:
            self._probes.pop(ticket, None)
            verdict = rule.judge_probes(now)
            if verdict is not None:
                self._move(OPEN if verdict else CLOSED, now, verdict or "the upstream passed its probes")

    def _permits(self, now: float) -> int:
        return self.settings.probes - self.rule.window.counts(now)[0] - len(self._probes)

    def _move(self, target: str, now: float, why: str) -> None:
        source, self.state = self.state, target
        self._voided_up_to = self._last_ticket
        self._probes.clear()
        if target == OPEN:
            self._opened_at = now
            self._openings += 1
            if source == CLOSED:
                self._tried_at = now
                self._refusals = 0
        else:
            self.rule.start_over(probing=target == HALF_OPEN)
        if target not in (OPEN, HALF_OPEN):
            self._openings = 0
        if target == FORCED_OPEN or (target == OPEN and source == CLOSED):
            self.opened_because = why
        if target != source:
            transition = Transition(source, target, now, why)
            self.transitions[source, target] = self.transitions.get((source, target), 0) + 1
            if target == HALF_OPEN and self.history and self.history[-1].source == HALF_OPEN:
                del self.history[-2:]  # Only the latest probe is kept, or probes would crowd out the rest.
            self.history = [*self.history[1 - _HISTORY :], transition]
            self._on_transition(transition)
