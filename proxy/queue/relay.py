"""Delivers one route's queued writes. A write leaves the file only after it has been delivered."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Final

from proxy.config.fallback import QueueSettings
from proxy.config.resilience import Doubling
from proxy.messages.reasons import CIRCUIT_OPEN, INTERNAL, TIMEOUT, UNKNOWN_ENDS
from proxy.policy.backoff import backoff
from proxy.queue.crowds import Crowds
from proxy.queue.delivery import Courier, Receipt, Verdict
from proxy.queue.evidence import Evidence
from proxy.queue.ledger import Ledger
from proxy.queue.order import Order, Running
from proxy.queue.pace import Pace
from proxy.queue.resources import Resources
from proxy.queue.store import Queue
from proxy.queue.writes import EXPIRED, NO_QUEUE, WAITING, Write
from proxy.stages.fallback.counts import Counts
from proxy.store_errors import StoreError
from proxy.timing import NEVER, TICK, Clock, Waiter

log: Final = logging.getLogger(__name__)

_LONGEST_WAIT: Final = 0.5
_FETCHED_SECONDS: Final = 0.05  # Writes are read ahead for this long at the current pace.
_MOST_FETCHED: Final = 256
_MOST_UNRECORDED: Final = 1024
_CLOSING_GRACE: Final = 1.0

# After this many failures of a write, another caller's is tried, to learn whether the first is at fault.
# An outage most likely ends while an attempt hangs, and the other would then pass it needlessly.
_SUSPECT_AFTER: Final = 2
_SUSPECT_AFTER_HANGS: Final = 5


@dataclass(frozen=True)
class Plan:
    settings: QueueSettings
    courier: Courier
    resources: Resources


@dataclass(frozen=True)
class Depot:
    """What the relays of all routes share."""

    queue: Queue
    order: Order
    crowds: Crowds
    clock: Clock
    wall_time: Clock
    record_delivery: Callable[[Write, Running, Resources], Awaitable[None]]
    overtake: Callable[[Running, Resources, bool], Awaitable[None]]


class Relay:
    """Runs only while its route has writes waiting."""

    def __init__(self, route: str, depot: Depot, evidence: Evidence, counts: Counts) -> None:
        self.plan: Plan | None = None  # None if the policy in force gives the route no queue.
        self._route = route
        self._depot = depot
        self._queue, self._order = depot.queue, depot.order
        self._clock, self._wall_time = depot.clock, depot.wall_time
        self._evidence = evidence
        self._counts = counts
        self._pace = Pace()
        self._random = Random(route)
        self._waiter = Waiter(depot.clock)
        self._woken = False
        self._task: asyncio.Task[None] | None = None
        self._fetched: dict[int, Write] = {}
        self._revision = 0
        self._sending = 0
        self._unrecorded: dict[int, asyncio.Task[None]] = {}

    def wake(self) -> None:
        self._woken = True
        self._waiter.wake()
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    def reconsider(self) -> None:
        """Writes that were read ahead may since have been dropped or overtaken."""
        self._revision += 1
        self._fetched.clear()

    def may_hasten(self) -> bool:
        return self.plan is not None and self._pace.paused_until <= self._clock()

    async def hasten(self, write_id: int) -> bool:
        """Delivers a write for a caller that waits behind it, outside the pace. False if it may not."""
        revision = self._revision
        write = await self._queue.run(lambda ledger: ledger.first_of_line(write_id))
        if write is None or revision != self._revision:
            return True
        if (sending := self._order.sending_on_line(write.resource, write.caller)) is not None:
            await sending.wait()
            return True
        plan = self.plan
        if plan is None or self._is_expired(write, plan):
            return False
        if plan.settings.rate is not None and self._pace.take(plan.settings.rate, self._clock()):
            return False
        await asyncio.wait([self._start(write, plan)])
        return True

    async def close(self) -> None:
        """A delivery that is cut short is made again by the next process."""
        self.plan = None
        deliveries = list(self._unrecorded.values())
        tasks = deliveries if self._task is None else [*deliveries, self._task]
        if self._task is not None:
            self._task.cancel()
        if tasks:
            _, late = await asyncio.wait(tasks, timeout=_CLOSING_GRACE)
            for task in late:
                task.cancel()
            await asyncio.wait(tasks)
        self._waiter.close()

    async def _run(self) -> None:
        self._evidence.is_wanted = True
        try:
            while (self._route, WAITING) in self._queue.tallies:
                self._woken = False
                try:
                    idle = await self._advance()
                except StoreError:  # The queue has logged it.
                    await asyncio.sleep(_LONGEST_WAIT)
                    continue
                if idle > 0 and not self._woken:
                    await self._waiter.wait(self._clock() + min(idle, _LONGEST_WAIT))
        finally:
            self._evidence.is_wanted = False
            self._task = None
            self._fetched.clear()

    async def _advance(self) -> float:
        """Takes one step, and returns how long there is nothing to do."""
        plan = self.plan
        if plan is None:
            await self._bury(NEVER, NO_QUEUE)
            return 0.0
        if not self._fetched:
            return await self._fetch(plan.settings)
        if self._sending >= plan.settings.concurrency or len(self._unrecorded) >= _MOST_UNRECORDED:
            return NEVER
        write = next(iter(self._fetched.values()))
        if self._order.sending_on_line(write.resource, write.caller) or self._is_expired(write, plan):
            del self._fetched[write.id]
            return 0.0
        wait = self._pace.take(plan.settings.rate, self._clock())
        if wait == 0:
            self._start(write, plan)
        return wait

    def _is_expired(self, write: Write, plan: Plan) -> bool:
        return write.since + plan.settings.max_age < self._wall_time()

    async def _fetch(self, settings: QueueSettings) -> float:
        now = self._wall_time()
        if self._queue.tallies[self._route, WAITING].oldest < now - settings.max_age:
            await self._bury(now - settings.max_age, EXPIRED)
            return 0.0
        count = min(int(self._pace.rate * _FETCHED_SECONDS) + 1, _MOST_FETCHED)
        skipped_ids, skipped_lines = list(self._unrecorded), self._order.sending_lines()
        revision = self._revision

        def look(ledger: Ledger) -> tuple[list[Write], float | None]:
            writes = ledger.due(self._route, now, count, skipped_ids, skipped_lines)
            return writes, None if writes else ledger.next_due(self._route, now)

        writes, next_due = await self._queue.run(look)
        if revision == self._revision:
            self._fetched |= {write.id: write for write in writes}
        if writes:
            return 0.0
        return NEVER if next_due is None else max(next_due - now, TICK)

    async def _bury(self, older_than: float, reason: str) -> None:
        self.reconsider()
        count = await self._queue.run(lambda ledger: ledger.bury(self._route, older_than, reason))
        note_dead(self._route, self._counts, count, {"reason": reason})

    def _start(self, write: Write, plan: Plan, *, as_test: bool = False) -> asyncio.Task[None]:
        running = Running(
            write.id, write.route, write.request, write.resource, write.caller, is_delivery=True
        )
        running.start_sending()
        self._order.enter(running)
        self._fetched.pop(write.id, None)
        self._sending += 1
        task = self._unrecorded[write.id] = asyncio.create_task(self._deliver(write, running, plan, as_test))
        return task

    async def _deliver(self, write: Write, running: Running, plan: Plan, as_test: bool) -> None:
        """Until the outcome is recorded, the write is not handed out again."""
        began = self._wall_time()
        try:
            try:
                receipt = await plan.courier.deliver(write)
            except Exception:  # A bug, which must not cost the write.
                log.exception("a delivery failed inside the proxy", extra={"route": self._route})
                receipt = Receipt(Verdict.PUT_OFF, INTERNAL)
            finally:
                self._sending -= 1
            self._wake_if_running()
            if receipt.verdict is Verdict.DELIVERED:
                self._pace.succeeded()
                self._evidence.succeeded(began, True)
                self._counts.deliveries["delivered"] += 1
                await self._depot.record_delivery(write, running, plan.resources)
            elif receipt.verdict is Verdict.TURNED_AWAY:
                self._step_back(write, receipt)
            else:
                if receipt.reason in UNKNOWN_ENDS:
                    await self._depot.overtake(running, plan.resources, False)
                if await self._record_failure(write, receipt, plan.settings) and not as_test:
                    await self._try_another_caller(write, receipt.reason)
        finally:
            del self._unrecorded[write.id]
            self._fetched.pop(write.id, None)  # It may have been read ahead while it was being hastened.
            self._order.leave(running)
            self._wake_if_running()

    def _wake_if_running(self) -> None:
        if self._task is not None:
            self.wake()

    def _step_back(self, write: Write, receipt: Receipt) -> None:
        if receipt.reason == CIRCUIT_OPEN:
            self._pace.start_over()
            self._depot.crowds.stalled(write.resource)
        self._pace.pause(self._clock() + min(receipt.retry_after or _LONGEST_WAIT, _LONGEST_WAIT))

    async def _record_failure(self, write: Write, receipt: Receipt, settings: QueueSettings) -> bool:
        """Returns whether it is still unknown if the write is at fault."""
        now, wall_time = self._clock(), self._wall_time()
        is_blamed = self._evidence.blames(write, receipt.reason)
        # One that is put off while others succeed lets them pass, but is never given up for that.
        faults = write.faults + (is_blamed and (receipt.verdict is Verdict.FAILED or not write.faults))
        is_spent = (
            is_blamed and receipt.verdict is Verdict.FAILED and faults >= (settings.max_failures or NEVER)
        )
        due = None
        if receipt.verdict is Verdict.DEAD or is_spent:
            note_dead(self._route, self._counts, 1, {"reason": receipt.reason, "id": str(write.id)})
        else:
            self._counts.deliveries["failed"] += 1
            due = wall_time + max(
                backoff(settings.backoff, write.attempts, self._random), receipt.retry_after
            )
            if not is_blamed or receipt.verdict is Verdict.PUT_OFF:
                self._pace.failed(now)
                self._depot.crowds.stalled(write.resource)
            if receipt.reason in ("429", "503"):  # These speak of the upstream, not of the one write.
                longest = settings.backoff.max if isinstance(settings.backoff, Doubling) else settings.backoff
                self._pace.pause(now + min(receipt.retry_after, longest))
        await self._queue.insist(lambda ledger: ledger.failed(write, receipt.reason, faults, wall_time, due))
        return receipt.verdict is Verdict.FAILED and not faults

    async def _try_another_caller(self, write: Write, reason: str) -> None:
        """It goes at once, so that an outage has next to no time to end between the two."""
        needed = _SUSPECT_AFTER_HANGS if reason in (TIMEOUT, "504") else _SUSPECT_AFTER
        if write.resource is None or write.attempts + 1 < needed:
            return
        revision, now = self._revision, self._wall_time()
        other = await self._queue.insist(lambda ledger: ledger.held_behind(write, now))
        if other is None or self.plan is None or revision != self._revision:
            return
        if not self._order.sending_on_line(other.resource, other.caller):
            self._start(other, self.plan, as_test=True)


def note_dead(route: str, counts: Counts, count: int, details: dict[str, str]) -> None:
    counts.deliveries["dead"] += count
    fields = {"route": route, "writes": count, **details}
    log.error("queued writes became dead letters; see `sidefuse queue list`", extra=fields)
