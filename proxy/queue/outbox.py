"""The queue file in service: its relays, and what an operator may do to the writes in it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from proxy.queue.ledger import CHUNK, Ledger, Selection
from proxy.queue.order import Order
from proxy.queue.relay import Plan, Relay
from proxy.queue.resources import Resources
from proxy.queue.store import Queue
from proxy.queue.writes import DEAD, WAITING, Write
from proxy.stages.fallback.counts import Counts
from proxy.timing import Clock


class Outbox:
    def __init__(self, queue: Queue, counts: Callable[[str], Counts], clock: Clock) -> None:
        self.queue = queue
        self._counts = counts
        self._clock = clock
        self._epoch = time.time() - clock()
        self.order = Order(queue.last_id, self.wall_time)
        self._plans: dict[str, Plan] = {}
        self._relays: dict[str, Relay] = {}
        self._recording: set[asyncio.Task[None]] = set()

    def wall_time(self) -> float:
        """Seconds since 1970 that never step while the process runs."""
        return self._epoch + self._clock()

    def follow(self, plans: dict[str, Plan]) -> None:
        """Starts or goes on delivering. The waiting writes of a route with no plan become dead letters."""
        for route, plan in plans.items():
            if route not in self._plans or self._plans[route].resources.rule != plan.resources.rule:
                self._regroup(route, plan.resources)
        self._plans = plans
        for route, relay in self._relays.items():
            relay.plan = plans.get(route)
        self.queue.on_change = self._wake_relays
        self._wake_relays()

    async def is_behind(self, resource: int | None) -> bool:
        """Whether a new write to this resource would pass one that waits."""
        if resource is None or not self.queue.has_ordered:
            return False
        return await self.queue.run(lambda ledger: ledger.has_waiting(resource))

    async def overtake(self, resource: int, by_id: int) -> None:
        """Returns once the file knows, or has failed to record it; then it is tried until it does."""
        self.order.succeeded(resource, by_id)
        if self.queue.has_ordered:
            tried = asyncio.Event()
            self.order.count_sending(resource, 1)  # Which keeps the relays off it meanwhile.
            self._record(self._record_overtaking(resource, by_id, tried))
            await tried.wait()

    async def listed(self, selection: Selection, after: int, limit: int) -> list[Write]:
        return await self.queue.run(lambda ledger: ledger.listed(selection, after, limit))

    async def retry(self, selection: Selection) -> int:
        return await self._change(selection, Ledger.retry)

    async def drop(self, selection: Selection) -> int:
        return await self._change(selection, Ledger.drop)

    async def close(self) -> None:
        self.queue.on_change = lambda: None
        await asyncio.gather(*[relay.close() for relay in self._relays.values()])
        await self.queue.close()
        for task in self._recording:
            task.cancel()

    def _regroup(self, route: str, resources: Resources) -> None:
        """Writes follow their route to another upstream, so new writes there must not pass them."""
        self.order.regroup(route, resources.at)
        if self.queue.has_ordered:
            self._record(self._record_regrouping(route, resources))

    def _record(self, recording: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(recording)
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)

    async def _record_regrouping(self, route: str, resources: Resources) -> None:
        self._reconsider()
        await self.queue.insist(lambda ledger: ledger.regroup(route, resources.at, self.wall_time()))

    async def _record_overtaking(self, resource: int, by_id: int, tried: asyncio.Event) -> None:
        now = self.wall_time()
        try:
            if await self.queue.insist(lambda ledger: ledger.overtake(resource, by_id, now), tried.set):
                self._reconsider()
        finally:
            self.order.count_sending(resource, -1)
            tried.set()

    async def _change(
        self, selection: Selection, change: Callable[[Ledger, list[Write], float], None]
    ) -> int:
        """Touches only dead letters, unless the selection names a state or single writes."""
        if selection.ids is None and selection.state is None:
            selection = replace(selection, state=DEAD)
        count, after, newest = 0, 0, self.order.new_id()

        def next_chunk(ledger: Ledger) -> list[Write]:
            writes = [write for write in ledger.listed(selection, after, CHUNK) if write.id < newest]
            change(ledger, writes, self.wall_time())
            return writes

        while writes := await self.queue.run(next_chunk):
            self._reconsider()
            count += len(writes)
            after = writes[-1].id
        return count

    def _reconsider(self) -> None:
        for relay in self._relays.values():
            relay.reconsider()

    def _wake_relays(self) -> None:
        for route, state in self.queue.tallies:
            if state != WAITING:
                continue
            if route not in self._relays:
                relay = Relay(route, self.queue, self.order, self._counts(route), self._clock, self.wall_time)
                relay.plan = self._plans.get(route)
                self._relays[route] = relay
            self._relays[route].wake()
