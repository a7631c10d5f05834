"""The queue file in service: its relays, and what an operator may do to the writes in it."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Final

from proxy.messages import Call, Request
from proxy.messages.harmless import bare_path
from proxy.queue.crowds import DELIVERIES_PER_ARRIVAL, Crowds
from proxy.queue.evidence import Evidence
from proxy.queue.ledger import CHUNK, Ledger, Selection
from proxy.queue.order import Order, Running
from proxy.queue.relay import Depot, Plan, Relay, note_dead
from proxy.queue.resources import Resources, caller_of
from proxy.queue.store import Queue
from proxy.queue.turns import Turn, Turns
from proxy.queue.writes import BY_ITS_CALLER, DEAD, OVERTAKEN, WAITING, Landing, Write
from proxy.stages.fallback.counts import Counts
from proxy.timing import Clock

log: Final = logging.getLogger(__name__)


class Outbox:
    def __init__(self, queue: Queue, counts: Callable[[str], Counts], clock: Clock) -> None:
        self.queue = queue
        self._counts = counts
        self._clock = clock
        self._epoch = time.time() - clock()
        self.order = Order(queue.last_id, self.wall_time)
        self.arrivals: dict[tuple[Call, str], Running] = {}  # Writes that would be queued if they failed.
        self.evidence: defaultdict[str, Evidence] = defaultdict(Evidence)  # By route.
        self._plans: dict[str, Plan] = {}
        self._resources: dict[str, Resources] = {}  # Of every route.
        self._relays: dict[str, Relay] = {}
        self._crowds = Crowds()
        self._turns = Turns(queue, self._crowds, self._relays)
        self._depot = Depot(
            queue, self.order, self._crowds, clock, self.wall_time, self._record_delivery, self.overtake
        )
        self._recording: set[asyncio.Task[None]] = set()

    def wall_time(self) -> float:
        """Seconds since 1970 that never step while the process runs."""
        return self._epoch + self._clock()

    def follow(self, plans: dict[str, Plan], resources: dict[str, Resources]) -> None:
        """Starts or goes on delivering. The waiting writes of a route with no plan become dead letters."""
        for route, plan in plans.items():
            if route not in self._plans or self._plans[route].resources.rule != plan.resources.rule:
                self._regroup(route, plan.resources)
        # A route with no queue that moves along with one still writes to the same things.
        known = self._resources.keys() & resources.keys()
        moves = {route: (self._resources[route].upstream, resources[route].upstream) for route in known}
        queues_moves = {move for route, move in moves.items() if route in plans and move[0] != move[1]}
        for route, move in moves.items():
            if route not in plans and move in queues_moves:
                self.order.regroup(route, resources[route].at)
        self._plans, self._resources = plans, resources
        for route, relay in self._relays.items():
            relay.plan = plans.get(route)
        self.queue.on_change = self._wake_relays
        self._wake_relays()

    def arrive(self, route: str, resources: Resources, request: Request, call: Call) -> Running:
        """Gives a caller's write its place in the order, which it must leave again."""
        plan = self._plans.get(route)  # A reload may have come since the call began.
        resource = (resources if plan is None else plan.resources).of(request)
        caller = 0 if resource is None else caller_of(request.headers, call.caller.identity)
        write = Running(self.order.new_id(), route, request, resource, caller)
        self.order.enter(write)
        return write

    async def turn_of(self, write: Running, resources: Resources, seconds: float | None) -> Turn:
        """Waits up to `seconds` for the stored writes that are ahead. None is for one that joins anyway."""
        if write.resource is None or not self.queue.has_ordered:
            return Turn.JOIN if seconds is None else Turn.GO
        self._crowds.arrived(write.resource, self._clock())
        if seconds is None:
            return Turn.JOIN
        return await self._turns.wait(write, resources.replaces(write.request), seconds)

    async def overtake(self, write: Running, resources: Resources, is_sure: bool) -> None:
        """Returns once the file knows, or has failed to record it; then it is tried until it does."""
        landing = self._land(write, resources, is_sure)
        if landing is not None and self.queue.has_ordered:
            tried = asyncio.Event()
            self._record(self._record_overtaking(replace(write), landing, tried))
            await tried.wait()

    async def listed(self, selection: Selection, after: int, limit: int) -> list[Write]:
        return await self.queue.run(lambda ledger: ledger.listed(selection, after, limit))

    async def retry(self, selection: Selection, *, overtaken: bool = False) -> tuple[int, int]:
        """Counts those retried, and those skipped since they would undo their caller's later write."""
        spares = selection.ids is None and not overtaken

        def retry(ledger: Ledger, write: Write) -> bool:
            if spares and write.state == DEAD and write.overtaken == BY_ITS_CALLER:
                return False
            ledger.retry(write, self.wall_time())
            return True

        results = await self._change(selection, retry)
        return results[True], results[False]

    async def drop(self, selection: Selection) -> int:
        return (await self._change(selection, Ledger.remove)).total()

    def note_overtaken(self, route: str, count: int) -> None:
        note_dead(route, self._counts(route), count, {"reason": OVERTAKEN})

    async def close(self) -> None:
        self.queue.on_change = lambda: None
        await asyncio.gather(*[relay.close() for relay in self._relays.values()])
        await self.queue.close()
        for task in self._recording:
            task.cancel()

    def _regroup(self, route: str, resources: Resources) -> None:
        """Writes follow their route to another upstream, so new writes there must not pass them."""
        self.order.regroup(route, resources.at)
        self._record(self._record_regrouping(route, resources))

    def _record(self, recording: Coroutine[Any, Any, None]) -> None:
        """Starts at once, so that the file hears of things in the order in which they happened."""
        task = asyncio.Task(recording, loop=asyncio.get_running_loop(), eager_start=True)
        self._recording.add(task)
        task.add_done_callback(self._recording.discard)

    async def _record_regrouping(self, route: str, resources: Resources) -> None:
        self._reconsider()
        await self.queue.insist(lambda ledger: ledger.regroup(route, resources.rule, resources.at))

    def _land(self, write: Running, resources: Resources, is_sure: bool) -> Landing | None:
        """Tells the running writes of one that was applied, or may have been."""
        if write.resource is None:
            return None
        plans = self._plans.items() if is_sure and resources.replaces(write.request) else ()
        alike = tuple(route for route, plan in plans if plan.resources.edits == resources.edits)
        caller = write.caller if is_sure or write.passes_its_line else None
        landing = Landing(write.id, write.resource, caller, alike)
        self.order.overtake(landing)
        return landing

    async def _record_overtaking(self, stand_in: Running, landing: Landing, tried: asyncio.Event) -> None:
        stand_in.start_sending()  # Which keeps the relays off its line, also once its caller has gone.
        self.order.enter(stand_in)
        try:
            self._note_settled(await self.queue.insist(lambda ledger: ledger.overtake(landing), tried.set))
        finally:
            self.order.leave(stand_in)
            tried.set()

    async def _record_delivery(self, write: Write, running: Running, resources: Resources) -> None:
        landing = self._land(running, resources, True)
        if landing is None:
            await self.queue.insist(lambda ledger: ledger.remove(write))
            return
        resource = landing.resource
        others = self.order.being_sent(resource)
        has_raced = any(other.id > write.id and other.caller != write.caller for other in others)
        self._crowds.delivered(resource, self._clock())
        is_crowded = resource in self._crowds

        def record(ledger: Ledger) -> tuple[bool, Counter[tuple[str, str]], bool]:
            was_overtaken, settled = ledger.remove(write), ledger.overtake(landing)
            if is_crowded:
                ledger.release(resource, DELIVERIES_PER_ARRIVAL)
            return was_overtaken, settled, ledger.has_backlog(resource)

        was_overtaken, settled, has_backlog = await self.queue.insist(record)
        self._note_settled(settled)
        self._turns.delivered(resource, write.caller)
        if not has_backlog:
            self._crowds.forget(resource)
        if was_overtaken or has_raced or running.overtaken:
            self._counts(write.route).out_of_order += 1
            fields = {"route": write.route, "id": str(write.id), "path": bare_path(write.request.target)}
            log.warning("a queued write may have landed over a later one to its target", extra=fields)

    def _note_settled(self, settled: Counter[tuple[str, str]]) -> None:
        if settled:
            self._reconsider()
        for (route, state), count in settled.items():
            if state == DEAD:
                self.note_overtaken(route, count)

    async def _change(self, selection: Selection, change: Callable[[Ledger, Write], bool]) -> Counter[bool]:
        """Touches only dead letters, unless the selection names a state or single writes."""
        if selection.ids is None and selection.state is None:
            selection = replace(selection, state=DEAD)
        results: Counter[bool] = Counter()
        after, newest = 0, self.order.new_id()

        def next_chunk(ledger: Ledger) -> dict[int, bool]:
            writes = [write for write in ledger.listed(selection, after, CHUNK) if write.id < newest]
            return {write.id: change(ledger, write) for write in writes}

        while chunk := await self.queue.run(next_chunk):
            self._reconsider()
            results.update(chunk.values())
            after = max(chunk)
        return results

    def _reconsider(self) -> None:
        for relay in self._relays.values():
            relay.reconsider()

    def _wake_relays(self) -> None:
        for route, state in self.queue.tallies:
            if state != WAITING:
                continue
            if route not in self._relays:
                relay = Relay(route, self._depot, self.evidence[route], self._counts(route))
                relay.plan = self._plans.get(route)
                self._relays[route] = relay
            self._relays[route].wake()
