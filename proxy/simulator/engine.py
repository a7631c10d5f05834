"""Plays a scenario through a policy's compiled routes in virtual time, or with no proxy at all."""

import asyncio
import logging
import random
import selectors
from collections.abc import Callable, Mapping, Sequence
from functools import partial

lazy import looptime

from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.messages import (
    NO_HEADERS,
    Allowance,
    BrokenStream,
    Call,
    Caller,
    Handler,
    Headers,
    Outcome,
    Request,
    Response,
    Stream,
)
from proxy.messages.reasons import BAD_BODY, CANCELLED, CONNECT, RESET, TIMEOUT
from proxy.policy.breaker import Transition
from proxy.routing.instruments import Instruments
from proxy.routing.table import Routes
from proxy.sidecar.stores import OwnedStores
from proxy.simulator.endpoints import ModelledUpstreams
from proxy.simulator.model import WRONG_BODY, is_failure
from proxy.simulator.record import Record
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Arrival, Callers
from proxy.timing import NEVER

# How long a caller waits if no timeout ends its call.
_PATIENCE = 60.0
_PROGRESS_STEP = 500

Progress = Callable[[int], None]  # Given the number of calls made since it was last told.


def play_without_proxy(scenario: Scenario, seed: int) -> Record:
    """Callers take the endpoints in turn, and try once."""
    record = Record("no policy", scenario)
    models = scenario.models(seed)
    for number, call in enumerate(scenario.calls(seed)):
        reason, seconds, _, cut = models[number % len(models)].attempt(call.at, call.callers)
        if reason != CONNECT:
            record.request(call.at)
        if seconds > call.callers.patience:
            reason, seconds = CANCELLED, call.callers.patience
        elif seconds > _PATIENCE and call.callers.patience == NEVER:
            reason, seconds = TIMEOUT, _PATIENCE
        elif cut:
            reason = RESET
        record.call(call, seconds, reason if is_failure(reason) else None)
    record.faulty_load = scenario.faulty_load(models)
    return record


def play(
    name: str,
    policy: Policy,
    route: RouteSettings,
    scenario: Scenario,
    seed: int,
    progress: Progress = lambda _: None,
) -> Record:
    record = Record(name, scenario)
    random.seed(seed)  # For the jitter of background work, such as health checks.
    logging.disable(logging.WARNING)  # Ejections and the like belong in the report, not in a log.
    try:
        with asyncio.Runner(loop_factory=_virtual_time) as runner:
            runner.run(_play(record, policy, route, seed, progress))
    finally:
        logging.disable(logging.NOTSET)
    return record


class _NoSockets(selectors.SelectSelector):
    """Saves a system call on each turn of the loop."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return []


def _virtual_time() -> asyncio.AbstractEventLoop:
    # With the loop's own resolution, one step reaches the next timer.
    return looptime.patch_event_loop(asyncio.SelectorEventLoop(_NoSockets()), noop_cycles=0, resolution=1e-9)


async def _play(record: Record, policy: Policy, route: RouteSettings, seed: int, progress: Progress) -> None:
    def on_transition(sidecar: int, name: str, transition: Transition) -> None:
        if name == route.name:
            record.transition(sidecar, transition)

    scenario, clock = record.scenario, asyncio.get_running_loop().time
    upstreams = ModelledUpstreams(policy, route, scenario, seed, record.request)
    sidecars, handlers = [], []
    for number in range(scenario.sidecars):
        stores = OwnedStores(clock, offline=True)
        allowance = Allowance(policy.limits.buffers)
        luck = random.Random(f"sidecar {number} {seed}" if number else seed)
        routes = Routes(upstreams.client, stores, allowance, partial(on_transition, number), clock, luck)
        handlers.append((await stores.load(upstreams.policy, routes, Instruments())).handle)
        sidecars.append((stores, routes))
    patience = _PATIENCE if route.timeout.total is None else NEVER
    await _Calls(handlers, upstreams.kinds, record, patience, seed, progress).run()
    for number, (stores, routes) in enumerate(sidecars):
        await stores.close()
        routes.close()
        record.end_open_period(number, clock())
    record.faulty_load = scenario.faulty_load(upstreams.models)


class _Calls:
    def __init__(
        self,
        sidecars: Sequence[Handler],
        kinds: Mapping[Caller, Callers],
        record: Record,
        patience: float,
        seed: int,
        progress: Progress,
    ) -> None:
        self._sidecars = sidecars
        self._connections = {each.name: caller for caller, each in kinds.items()}
        self._record = record
        self._patience = patience
        self._progress = progress
        self._calls = enumerate(record.scenario.calls(seed), 1)
        self._running = asyncio.TaskGroup()
        self._all_made = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> None:
        """Returns when every call has been made and has ended."""
        async with self._running:
            self._schedule_next()
            try:
                await self._all_made.wait()
            finally:
                self._all_made.set()  # Ctrl-C makes no more calls.

    def _schedule_next(self) -> None:
        # A timer takes one turn of the loop for each call, where a sleeping task would take two.
        if (upcoming := next(self._calls, None)) is None:
            self._all_made.set()
        else:
            number, arrival = upcoming
            self._loop.call_at(arrival.at, self._begin, arrival)
            if number % _PROGRESS_STEP == 0:
                self._progress(_PROGRESS_STEP)

    def _begin(self, arrival: Arrival) -> None:
        if not self._all_made.is_set():
            self._running.create_task(self._call(arrival))
            self._schedule_next()

    async def _call(self, arrival: Arrival) -> None:
        made, patience = self._loop.time(), arrival.callers.patience
        call = Call(self._connections[arrival.callers.name], made)
        call.patience = self._patience if patience == NEVER else NEVER
        headers = Headers.of(fields) if (fields := arrival.headers()) else NO_HEADERS
        request = Request(arrival.method, arrival.target, b"simulated", headers)
        answer = self._sidecars[arrival.sidecar](request, call)
        try:
            outcome = await (answer if patience == NEVER else asyncio.wait_for(answer, patience))
        except TimeoutError:
            self._record.call(arrival, patience, CANCELLED)
            return
        seconds = self._loop.time() - made
        fell_back = isinstance(outcome, Response) and bool(outcome.fallback)
        reason = await _read(outcome)
        self._record.call(arrival, seconds, reason if is_failure(reason) else None, fell_back)


async def _read(outcome: Outcome) -> str:
    """How the call ends, for a caller who reads all of the answer."""
    body = outcome.body if isinstance(outcome, Response) else b""
    try:
        while isinstance(body, Stream) and await body.read():
            pass
    except BrokenStream as error:
        return error.reason
    finally:
        outcome.close()
    return BAD_BODY if body == WRONG_BODY else outcome.reason
