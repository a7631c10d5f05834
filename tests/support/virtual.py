"""A policy's real routes on virtual time, before endpoints that a test scripts."""

import asyncio
import functools
from random import Random

import looptime

from proxy.config.loader import parse_policy
from proxy.messages import NO_HEADERS, Allowance, Call, Caller, Failure, Request, Response, Stream
from proxy.routing.instruments import Instruments
from proxy.routing.table import Routes
from proxy.sidecar.stores import OwnedStores
from proxy.upstream.client import Client
from support.proxies import policy_text


def on_virtual_time(test):
    """Runs an async test on a loop whose clock jumps to the next timer."""

    @functools.wraps(test)
    def run(*arguments, **named):
        with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
            runner.run(test(*arguments, **named))

    return run


def now():
    return asyncio.get_running_loop().time()


class Endless(Stream):
    def __init__(self):
        super().__init__(None)


class Scripted(Client):
    def __init__(self, number, service):
        self._number = number
        self._service = service

    async def send(self, request, call, host, started, fresh):
        service = self._service
        service.seen.append((now(), self._number))
        seconds, status, *body = service.behave(self._number)
        left = call.attempt_deadline(started) - now()
        service.running += 1
        try:
            await asyncio.sleep(min(seconds, left))
        finally:
            service.running -= 1
        return Failure("timeout", "", sent=True) if seconds > left else Response(status, NO_HEADERS, *body)

    def close(self):
        pass


class Service:
    """`behave(endpoint number)` gives each attempt's seconds and status, and perhaps a body."""

    def __init__(self, behave):
        self.behave = behave
        self.seen = []  # The time and endpoint of each attempt.
        self.running = 0
        allowance = Allowance(1 << 20)
        self.stores = OwnedStores(now, offline=True)
        self.routes = Routes(
            lambda url, *_: Scripted(url.port - 1, self),
            self.stores,
            allowance,
            lambda *_: None,
            now,
            Random(1),
        )

    @classmethod
    async def start(cls, behave, route="", endpoints=1):
        service = cls(behave)
        await service.load(route, endpoints)
        return service

    async def load(self, route, endpoints=1):
        urls = [f"http://127.0.0.1:{number + 1}" for number in range(endpoints)]
        policy = parse_policy(policy_text("pool", route, f"upstreams: {{pool: {{endpoints: {urls}}}}}"))
        self.router = await self.stores.load(policy, self.routes, Instruments())
        self.state = self.routes.states["main"]

    async def call(self, method=b"GET"):
        return await self.router.handle(Request(method, b"/", b"a", NO_HEADERS), Call(Caller(), now()))

    async def traffic(self, rate, seconds, method=b"GET"):
        """Calls at an even pace, and returns the reason of each outcome."""
        calls = []
        for _ in range(round(rate * seconds)):
            calls.append(asyncio.create_task(self.call(method)))
            await asyncio.sleep(1 / rate)
        return [outcome.reason for outcome in await asyncio.gather(*calls)]

    def attempts(self, endpoint, since=0.0):
        return sum(number == endpoint and at >= since for at, number in self.seen)


def in_turn(*replies):
    """A behaviour that gives these replies, and then repeats the last."""
    waiting = list(replies)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]
