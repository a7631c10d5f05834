"""Delivers one route's queued writes. A write leaves the file only after it has been delivered."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Final

from proxy.config.fallback import QueueSettings
from proxy.config.resilience import Doubling
from proxy.messages.reasons import CIRCUIT_OPEN, INTERNAL
from proxy.policy.backoff import backoff
from proxy.queue.delivery import Courier, Receipt, Verdict
from proxy.queue.ledger import Ledger
from proxy.queue.order import Order
from proxy.queue.pace import Pace
from proxy.queue.resources import Resources
from proxy.queue.store import Queue
from proxy.queue.writes import WAITING, Write
from proxy.stages.fallback.counts import Counts
from proxy.store_errors import StoreError
from proxy.timing import NEVER, TICK, Clock, Waiter

log: Final = logging.getLogger(__name__)

EXPIRED: Final = "expired"
NO_QUEUE: Final = "no_queue"

_LONGEST_WAIT: Final = 0.5
_FETCHED_SECONDS: Final = 0.05  # Writes are read ahead for this long at the current pace.
_MOST_FETCHED: Final = 256
_MOST_UNRECORDED: Final = 1024
_CLOSING_GRACE: Final = 1.0


@dataclass(frozen=True)
class Plan:
    settings: QueueSettings
    courier: Courier
    resources: Resources


class Relay:
    """Runs only while its route has writes waiting."""

    def __init__(
        self, route: str, queue: Queue, order: Order, counts: Counts, clock: Clock, wall_time: Clock
    ) -> None:
        self.plan: Plan | None = None  # None if the policy in force gives the route no queue.
        self._route = route
        self._queue = queue
        self._order = order
        self._counts = counts
        self._clock = clock
        self._wall_time = wall_time
        self._pace = Pace()
        self._random = Random(route)
        self._waiter = Waiter(clock)
        self._woken = False
        self._task: asyncio.Task[None] | None = None
        self._fetched: deque[Write] = deque()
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

    async def close(self) -> None:
        """A delivery that is cut short is made again by the next process."""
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
        write = self._fetched[0]
        if write.resource in self._order.sending or write.since + plan.settings.max_age < self._wall_time():
            self._fetched.popleft()
            return 0.0
        wait = self._pace.take(plan.settings.rate, self._clock())
        if wait == 0:
            self._fetched.popleft()
            self._sending += 1
            self._order.count_sending(write.resource, 1)
            self._unrecorded[write.id] = asyncio.create_task(self._deliver(write, plan))
        return wait

    async def _fetch(self, settings: QueueSettings) -> float:
        now = self._wall_time()
        if self._queue.tallies[self._route, WAITING].oldest < now - settings.max_age:
            await self._bury(now - settings.max_age, EXPIRED)
            return 0.0
        count = min(int(self._pace.rate * _FETCHED_SECONDS) + 1, _MOST_FETCHED)
        skipped_ids, skipped_resources = list(self._unrecorded), list(self._order.sending)
        revision = self._revision

        def look(ledger: Ledger) -> tuple[list[Write], float | None]:
            writes = ledger.due(self._route, now, count, skipped_ids, skipped_resources)
            return writes, None if writes else ledger.next_due(self._route, now)

        writes, next_due = await self._queue.run(look)
        if revision == self._revision:
            self._fetched.extend(writes)
        if writes:
            return 0.0
        return NEVER if next_due is None else max(next_due - now, TICK)

    async def _bury(self, older_than: float, reason: str) -> None:
        now = self._wall_time()
        self.reconsider()
        count = await self._queue.run(lambda ledger: ledger.bury(self._route, older_than, reason, now))
        self._note_dead(count, {"reason": reason})

    async def _deliver(self, write: Write, plan: Plan) -> None:
        try:
            try:
                receipt = await plan.courier.deliver(write)
            except Exception:  # A bug, which must not cost the write.
                log.exception("a delivery failed inside the proxy", extra={"route": self._route})
                receipt = Receipt(Verdict.FAILED, INTERNAL)
            finally:
                self._sending -= 1
            change = self._conclude(write, receipt, plan.settings)
            self._wake_if_running()
            if change is not None:  # Until it is recorded, the write is not handed out again.
                await self._queue.insist(change)
        finally:
            del self._unrecorded[write.id]
            self._order.count_sending(write.resource, -1)
            self._wake_if_running()

    def _wake_if_running(self) -> None:
        if self._task is not None:
            self.wake()

    def _conclude(
        self, write: Write, receipt: Receipt, settings: QueueSettings
    ) -> Callable[[Ledger], None] | None:
        """Sets the pace by the outcome, and returns the change that it makes to the file."""
        now, wall_time = self._clock(), self._wall_time()
        if receipt.verdict is Verdict.TURNED_AWAY:
            if receipt.reason == CIRCUIT_OPEN:
                self._pace.start_over()
            self._pace.pause(now + min(receipt.retry_after or _LONGEST_WAIT, _LONGEST_WAIT))
            return None
        if receipt.verdict is Verdict.DELIVERED:
            self._pace.succeeded()
            self._order.succeeded(write.resource, write.id)
            self._counts.deliveries["delivered"] += 1
            return lambda ledger: ledger.delivered(write, wall_time)
        if receipt.verdict is Verdict.DEAD:
            self._note_dead(1, {"reason": receipt.reason, "id": str(write.id)})
            return lambda ledger: ledger.failed(write, receipt.reason, wall_time, None)
        self._pace.failed(now)
        self._counts.deliveries["failed"] += 1
        if receipt.reason in ("429", "503"):  # These speak of the upstream, not of the one write.
            longest = settings.backoff.max if isinstance(settings.backoff, Doubling) else settings.backoff
            self._pace.pause(now + min(receipt.retry_after, longest))
        delay = max(backoff(settings.backoff, write.attempts, self._random), receipt.retry_after)
        return lambda ledger: ledger.failed(write, receipt.reason, wall_time, wall_time + delay)

    def _note_dead(self, count: int, details: dict[str, str]) -> None:
        self._counts.deliveries["dead"] += count
        fields = {"route": self._route, "writes": count, **details}
        log.error("queued writes became dead letters; see `sidefuse queue list`", extra=fields)
