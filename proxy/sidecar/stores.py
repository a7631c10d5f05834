"""The stores that a policy needs, carried over from one policy to the next."""

import asyncio
import importlib
from collections.abc import Coroutine
from typing import Any

from proxy.cache.memory import MemoryCache
from proxy.cache.store import Backend
from proxy.config.fallback import PublishSettings
from proxy.config.policy import Policy
from proxy.config.stores import CacheStoreSettings, QueueStoreSettings
from proxy.queue.delivery import ToBroker
from proxy.queue.outbox import Outbox
from proxy.queue.store import Queue
from proxy.routing.fallbacks import Stores
from proxy.routing.instruments import Instruments
from proxy.routing.router import Router
from proxy.routing.table import Routes
from proxy.store_errors import StoreError
from proxy.timing import Clock


class OwnedStores(Stores):
    """`offline` touches no file and no network: both stores are then in memory."""

    def __init__(self, clock: Clock, *, offline: bool = False) -> None:
        super().__init__()
        self._clock = clock
        self._offline = offline
        self._outbox_in_force = False
        self._shared: CacheStoreSettings | None = None  # The settings of the Redis in force.
        self._next_backend: Backend | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def load(self, policy: Policy, routes: Routes, instruments: Instruments) -> Router:
        """Puts a policy in force. Raises StoreError, having changed nothing, if a store cannot be opened."""
        await self.prepare(policy)
        router = await routes.load(policy, instruments)
        self.activate(policy)
        routes.fallbacks.activate(policy, routes.guarded)
        return router

    async def prepare(self, policy: Policy) -> None:
        if _publishes(policy) and not self._offline:
            await _require("proxy.queue.broker", "`publish`", "amqp")
        shared = self._shared_cache(policy)
        self._next_backend = None
        if shared is not None and shared != self._shared:
            module = await _require("proxy.cache.redis", "a Redis cache", "redis")
            self._next_backend = module.RedisCache(shared, self._clock)
        if policy.stores.queue is not None:
            await self._open_queue(policy.stores.queue)

    def activate(self, policy: Policy) -> None:
        uses_cache = any(step.cache for route in policy.routes for step in route.fallback)
        shared = self._shared_cache(policy)
        if shared != self._shared:
            self._close_later(self.cache.backend.close())
            self.cache.backend = self._next_backend or MemoryCache(0)
            self.cache.backend.start()
            self._shared = shared
        if isinstance(self.cache.backend, MemoryCache):
            # With no cache step nothing watches the writes, so nothing may be kept for later.
            self.cache.backend.resize(policy.stores.cache.max_size if uses_cache else 0)

        if self.outbox is not None and policy.stores.queue is not None:
            self._outbox_in_force = True
            self.outbox.queue.max_size = policy.stores.queue.max_size

        old = self.brokers
        self.brokers = {each: old.get(each) or ToBroker(each, self._offline) for each in _publishes(policy)}
        for unused in old.keys() - self.brokers.keys():
            self._close_later(old[unused].close())

    async def close(self) -> None:
        outbox, self.outbox = self.outbox, None
        if outbox is not None:
            await outbox.close()
        for broker in self.brokers.values():
            self._close_later(broker.close())
        await asyncio.gather(self.cache.close(), *self._closing)

    def _shared_cache(self, policy: Policy) -> CacheStoreSettings | None:
        return policy.stores.cache if policy.stores.cache.is_shared and not self._offline else None

    async def _open_queue(self, settings: QueueStoreSettings) -> None:
        path = None if self._offline else settings.path
        if self.outbox is not None:
            if self.outbox.queue.path == path:
                return
            if self._outbox_in_force:
                raise StoreError(
                    f"stores.queue.path cannot change while {self.outbox.queue.path} is in use: "
                    "let that queue empty, then restart"
                )
            outbox, self.outbox = self.outbox, None
            await outbox.close()
        queue = Queue(path, settings.max_size)
        await queue.open()
        self.outbox = Outbox(queue, self.counts.__getitem__, self._clock)

    def _close_later(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def _publishes(policy: Policy) -> set[PublishSettings]:
    steps = [step for route in policy.routes for step in route.fallback]
    return {step.queue.publish for step in steps if step.queue and step.queue.publish}


async def _require(module: str, feature: str, extra: str) -> Any:
    """Imports in a thread, since on a reload the calls go on meanwhile."""
    try:
        return await asyncio.to_thread(importlib.import_module, module)
    except ImportError as error:
        raise StoreError(
            f"{feature} needs the package {error.name}: install sidefuse with its `{extra}` extra"
        ) from None
