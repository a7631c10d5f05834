"""Plays a scenario through a policy's compiled routes in virtual time, or with no proxy at all."""

import asyncio
import logging
import random
import selectors
from collections.abc import Callable

lazy import looptime

from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.messages import NO_HEADERS, Allowance, Call, Caller, Handler, Request, Response
from proxy.messages.reasons import CONNECT, TIMEOUT
from proxy.policy.breaker import Transition
from proxy.routing.instruments import Instruments
from proxy.routing.table import Routes
from proxy.sidecar.stores import OwnedStores
from proxy.simulator.endpoints import ModelledUpstreams
from proxy.simulator.record import Record
from proxy.simulator.scenario import Scenario, faulty_load, is_failure
from proxy.timing import NEVER

# How long a caller waits if no timeout ends its call.
_PATIENCE = 60.0
_PROGRESS_STEP = 500

Progress = Callable[[int], None]  # Given the number of calls made since it was last told.


def play_without_proxy(scenario: Scenario, seed: int) -> Record:
    """Callers take the endpoints in turn, and try once."""
    record = Record("no policy", scenario)
    models = scenario.models(seed)
    for number, (made, _) in enumerate(scenario.calls(seed)):
        reason, seconds = models[number % len(models)].attempt(made)
        if reason != CONNECT:
            record.request(made)
        if seconds > _PATIENCE:
            reason, seconds = TIMEOUT, _PATIENCE
        record.call(made, seconds, reason if is_failure(reason) else None)
    record.faulty_load = faulty_load(scenario, models)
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
    def on_transition(name: str, transition: Transition) -> None:
        if name == route.name:
            record.transition(transition)

    clock = asyncio.get_running_loop().time
    upstreams = ModelledUpstreams(policy, route, record.scenario, seed, record.request)
    allowance = Allowance(policy.limits.buffers)
    stores = OwnedStores(clock, offline=True)
    routes = Routes(upstreams.client, stores, allowance, on_transition, clock, random.Random(seed))
    router = await stores.load(upstreams.policy, routes, Instruments())
    patience = _PATIENCE if route.timeout.total is None else NEVER
    await _Callers(router.handle, record, patience, seed, progress).run()
    await stores.close()
    routes.close()
    record.end_open_period(clock())
    record.faulty_load = faulty_load(record.scenario, upstreams.models)


class _Callers:
    def __init__(
        self, handler: Handler, record: Record, patience: float, seed: int, progress: Progress
    ) -> None:
        self._handler = handler
        self._record = record
        self._patience = patience
        self._progress = progress
        self._calls = enumerate(record.scenario.calls(seed), 1)
        self._running = asyncio.TaskGroup()
        self._all_made = asyncio.Event()
        self._paths = random.Random(f"paths {seed}")
        self._caller = Caller()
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
            number, (due, method) = upcoming
            self._loop.call_at(due, self._begin, method)
            if number % _PROGRESS_STEP == 0:
                self._progress(_PROGRESS_STEP)

    def _begin(self, method: bytes) -> None:
        if not self._all_made.is_set():
            self._running.create_task(self._call(method))
            self._schedule_next()

    async def _call(self, method: bytes) -> None:
        made = self._loop.time()
        call = Call(self._caller, made)
        call.patience = self._patience
        target = b"/%d" % (self._paths.random() * self._record.scenario.paths)
        outcome = await self._handler(Request(method, target, b"simulated", NO_HEADERS), call)
        outcome.close()
        fell_back = isinstance(outcome, Response) and bool(outcome.fallback)
        failure = outcome.reason if is_failure(outcome.reason) else None
        self._record.call(made, self._loop.time() - made, failure, fell_back)
