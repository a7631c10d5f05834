"""Fallbacks around a handler of the test's own, on virtual time, and a look into a running queue."""

import asyncio
from contextlib import asynccontextmanager

import looptime

from proxy.config.loader import parse_policy
from proxy.messages import Allowance, Call, Caller, Headers, Request
from proxy.queue.ledger import Selection
from proxy.routing.fallbacks import Fallbacks
from proxy.sidecar.stores import OwnedStores
from proxy.stages.timeout import Timeout
from proxy.telemetry.store_metrics import collect
from support.proxies import policy_text
from support.wire import until

QUEUE_FILE = "stores: {queue: {path: queue.db}}"


def on_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(_enabled=True, noop_cycles=0)) as runner:
        return runner.run(coroutine)


class Offline:
    def __init__(self, fallbacks, handler):
        self.fallbacks = fallbacks
        self._handler = handler

    async def call(self, method, target, headers=(), body=b""):
        fields = Headers.of((name.encode(), value.encode()) for name, value in dict(headers).items())
        call = Call(Caller(), asyncio.get_running_loop().time())
        return await self._handler(
            Request(method.encode(), target.encode(), b"shop.test", fields, body), call
        )


@asynccontextmanager
async def offline(upstream, route, top=QUEUE_FILE):
    clock = asyncio.get_running_loop().time
    policy = parse_policy(policy_text("http://upstream.test", route, top))
    stores = OwnedStores(clock, offline=True)
    fallbacks = Fallbacks(stores, clock, Allowance(1 << 26))
    await stores.prepare(policy)
    guarded = Timeout(policy.routes[0].timeout, upstream, clock).handle
    handler = fallbacks.wrap(policy.routes[0], policy, guarded, {}.__getitem__)
    stores.activate(policy)
    fallbacks.activate(policy, {"main": guarded})
    try:
        yield Offline(fallbacks, handler)
    finally:
        await stores.close()


def fallbacks_of(running):
    return running.fallbacks if isinstance(running, Offline) else running.sidecar.routes.fallbacks


def outbox_of(running):
    return fallbacks_of(running).stores.outbox


def depth(running, route="main"):
    return fallbacks_of(running).queue_depth(route)


async def stored(running):
    return await outbox_of(running).listed(Selection(), 0, 100_000)


def metric(running, name, **labels):
    samples = [sample for family in collect(fallbacks_of(running)) for sample in family.samples]
    (value,) = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    return value


async def settled(running):
    """Waits until the cache, and Redis if it is there, has taken every change."""
    cache = fallbacks_of(running).stores.cache
    await until(lambda: cache.renewals.is_settled and getattr(cache.backend, "is_settled", True))


def queue_route(*settings, before=""):
    """A route that tries once and then queues. It redelivers quickly, unless `settings` say otherwise."""
    if not any(each.startswith("backoff") for each in settings):
        settings = (*settings, "backoff: 10ms")
    step = f"queue: {{{', '.join(settings)}}}"
    return f"retry: off\nbreaker: off\nidempotent: key\nfallback: [{before}{step}]\n"


def cache_route(cache="", more=""):
    return f"retry: off\nbreaker: off\nfallback: [cache: {{{cache}}}]\n{more}"
