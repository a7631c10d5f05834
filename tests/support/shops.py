"""A sidecar's real routes and queue on virtual time, before a service that records each write it applies."""

import asyncio
import json
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from proxy.config.loader import parse_policy
from proxy.messages import NO_HEADERS, Allowance, Call, Caller, Failure, Headers, Request, Response
from proxy.queue.file import open_file
from proxy.queue.ledger import Selection
from proxy.routing.instruments import Instruments
from proxy.routing.table import Routes
from proxy.sidecar.stores import OwnedStores
from proxy.upstream.client import Client
from support.virtual import now


@dataclass(eq=False)
class Sent:
    """One call. `ticks` order what happens to it among all the others."""

    method: str
    target: str
    user: str
    host: str
    is_poison: bool
    sent: int
    answered: int | None = None
    applied: int | None = None
    applied_at: float = 0.0
    status: int = 0
    id: int | None = None  # In the queue.
    seconds: float = 0.0
    attempts: int = 0

    @property
    def place(self):
        return self.host, self.target

    @property
    def is_acknowledged(self):
        return 200 <= self.status < 300


class _Line(Client):
    def __init__(self, shop):
        self._shop, self._process = shop, shop.process

    async def send(self, request, call, host, started, fresh):
        if self._process is not self._shop.process:
            return Failure("connect", "")
        return await self._shop.serve(request, call.attempt_deadline(started) - now())

    async def reach(self, *_):
        return Failure("connect", "") if self._shop.fault == "connect" else None

    def close(self):
        pass


class Shop:
    """`fault` is None, a status, `connect`, `hang`, or `reset`, which comes after the write was applied.

    The route `main` has the queue. `direct` has none, and takes the calls that ask for it.
    """

    def __init__(self, latency=0.01, seed=0):
        self.latency = latency
        self.fault = None
        self.poison = 500
        self.calls = []
        self.process = None
        self.running = self.most_running = 0
        self._random = Random(seed)
        self._ticks = 0
        self._tasks = set()

    async def start(self, queue="", route="", direct="", upstream="shop", file=None):
        self.process = object()
        self.stores = OwnedStores(now, offline=True)
        self.routes = Routes(
            lambda *_: _Line(self), self.stores, Allowance(1 << 20), lambda *_: None, now, Random(1)
        )

        def reopen(path):
            db = open_file(path)
            if file:
                db.deserialize(file)
            return db

        wall_clock = SimpleNamespace(time=lambda: 1.8e9 + now())
        with patch("proxy.queue.store.open_file", reopen), patch("proxy.queue.outbox.time", wall_clock):
            await self.load(queue, route, direct, upstream)
        return self

    async def load(self, queue="", route="", direct="", upstream="shop"):
        self._policy = queue, route, direct, upstream
        policy = parse_policy(f"""
stores: {{queue: {{path: unused}}}}
upstreams: {{{upstream}: {{endpoints: ["http://127.0.0.1:1"]}}}}
defaults: {{idempotent: key}}
routes:
  - {{name: direct, match: {{headers: {{Prefer: direct}}}}, upstream: {upstream}, {direct}}}
  - {{name: main, upstream: {upstream}, fallback: [queue: {{{queue}}}], {route}}}
""")
        self._router = await self.stores.load(policy, self.routes, Instruments())

    async def crash(self):
        """Only what is committed survives. What the service has already been sent, it may still apply."""
        file = self.outbox.queue._db.serialize()
        self.process = self._router = None
        await self.stop()
        await asyncio.sleep(2 * self.latency)
        await self.start(*self._policy, file=file)

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.stores.close()
        self.routes.close()

    @property
    def outbox(self):
        return self.stores.outbox

    @property
    def depth(self):
        return self.routes.fallbacks.queue_depth("main")

    @property
    def out_of_order(self):
        return self.stores.counts["main"].out_of_order

    def landed(self):
        return sorted((call for call in self.calls if call.applied), key=lambda call: call.applied)

    async def stored(self):
        return await self.outbox.listed(Selection(), 0, 10**6)

    async def drained(self, within=3600):
        began = now()
        while self.depth:
            assert now() - began < within, f"{self.depth} writes still wait"
            await asyncio.sleep(0.1)
        return now() - began

    async def serve(self, request, patience):
        call, fault = self.calls[int(request.body)], self.fault
        if fault == "connect":
            return Failure("connect", "")
        call.attempts += 1
        fault = self.poison if call.is_poison else fault
        seconds = self.latency * self._random.uniform(0.5, 1.5)
        if fault in (None, "reset"):
            asyncio.get_running_loop().call_later(self._random.uniform(0, seconds), self._apply, call)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await asyncio.sleep(patience if fault == "hang" else seconds + 0.002)
        finally:
            self.running -= 1
        if fault in ("hang", "reset"):
            return Failure("timeout" if fault == "hang" else "reset", "", sent=True)
        return Response(fault or 200, NO_HEADERS)

    async def call(self, method="PUT", target="/doc", user="ann", *, host="a", poison=False, **headers):
        call = Sent(method, target, user, host, poison, self._tick())
        self.calls.append(call)
        if self._router is None:
            return call
        fields = {"Authorization": user} | {name.replace("_", "-"): value for name, value in headers.items()}
        fields = Headers.of((name.encode(), value.encode()) for name, value in fields.items())
        request = Request(
            method.encode(), target.encode(), host.encode(), fields, b"%d" % (len(self.calls) - 1)
        )
        began = now()
        outcome = await self._router.handle(request, Call(Caller(), began))
        call.status, call.answered, call.seconds = outcome.status, self._tick(), now() - began
        if outcome.status == 202:
            call.id = int(json.loads(outcome.body)["id"])
        return call

    def begin(self, *arguments, **named):
        task = asyncio.create_task(self.call(*arguments, **named))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def traffic(self, rate, seconds, make):
        """Begins the call `make(n)` at an even pace, whatever became of the last."""
        for _ in range(round(rate * seconds)):
            self.begin(*make(len(self.calls)))
            await asyncio.sleep(1 / rate)

    async def answered(self):
        await asyncio.gather(*self._tasks)

    def _apply(self, call):
        if call.applied is None:  # The service knows a repeat by its key.
            call.applied, call.applied_at = self._tick(), now()

    def _tick(self):
        self._ticks += 1
        return self._ticks
