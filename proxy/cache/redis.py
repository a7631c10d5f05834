"""Responses shared through Redis. Changes are sent in the background, so only a fallback waits for it."""

import asyncio
import contextlib
import logging
from itertools import islice
from typing import Final

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from proxy.cache import redis_format
from proxy.cache.memory import MemoryCache
from proxy.cache.store import Entry
from proxy.config.stores import CacheStoreSettings
from proxy.store_errors import StoreError
from proxy.timing import NEVER, Clock

log = logging.getLogger(__name__)

# Batches are small and spaced, so that sending them takes a bounded share of the event loop.
_BATCH_GAP: Final = 0.01
_BATCH_ENTRIES: Final = 100
_BATCH_BYTES: Final = 1024 * 1024
_BATCH_MARKS: Final = 1000
_MOST_UNSENT_MARKS: Final = 20_000
_SEND_TIMEOUT: Final = 2.0
_RECONNECT_GAP: Final = 0.25
_CONNECTIONS: Final = 8
_FAULTS: Final = (RedisError, OSError, TimeoutError)


class RedisCache:
    def __init__(self, settings: CacheStoreSettings, clock: Clock) -> None:
        self.is_up = True
        self._clock = clock
        self._timeout = settings.timeout
        self._reader = _client(settings, _CONNECTIONS)
        self._writer = _client(settings, 1)
        self._get = self._reader.register_script(redis_format.GET)
        self._now = self._writer.register_script(redis_format.NOW)
        self._change = self._writer.register_script(redis_format.CHANGE)
        self._unsent = MemoryCache(settings.max_size)
        self._marks: dict[bytes, float] = {}  # Evictions that Redis has not confirmed, and their times.
        self._sending = False
        self._has_work = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    @property
    def is_settled(self) -> bool:
        """Whether Redis has taken every change."""
        return self.is_up and not (self._marks or self._unsent or self._sending)

    def start(self) -> None:
        self._has_work.set()  # So that a wrong address is logged now, and not first in an outage.
        self._sender = asyncio.create_task(self._keep_sending())

    def put(self, key: bytes, entry: Entry) -> None:
        self._unsent.put(key, entry)
        self._has_work.set()

    def forget(self, key: bytes) -> None:
        self._unsent.forget(key)
        self._mark(redis_format.entry_name(key))

    def evict(self, path: bytes) -> None:
        self._unsent.evict(path)
        self._mark(redis_format.path_name(path))

    async def get(self, key: bytes, path: bytes, deadline: float) -> Entry | None:
        if not self.is_up:
            raise StoreError("Redis is not answering")
        names = [redis_format.entry_name(key), redis_format.path_name(path), redis_format.FLOOR]
        if any(name in self._marks for name in names):
            return None
        patience = deadline - self._clock()
        try:
            async with asyncio.timeout(min(self._timeout, patience)):
                found = await self._get(names)
        except _FAULTS as error:
            if patience >= self._timeout:
                self._went_down(error)
            raise StoreError("Redis is not answering") from None
        if not found:
            return None
        age, sealed, run_id = found
        response = redis_format.unseal(key, run_id, sealed)
        return Entry(path, *response, self._clock() - age / 1e6, NEVER) if response else None

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            with contextlib.suppress(*_FAULTS):
                async with asyncio.timeout(self._timeout):
                    while self._marks or self._unsent:
                        await self._send_batch()
        await self._reader.aclose(close_connection_pool=True)
        await self._writer.aclose(close_connection_pool=True)

    def _mark(self, name: bytes) -> None:
        if len(self._marks) >= _MOST_UNSENT_MARKS:
            # No eviction may be lost, so too many of them become one eviction of everything.
            self._marks.clear()
            name = redis_format.FLOOR
        self._marks[name] = self._clock()
        self._has_work.set()

    def _went_down(self, error: Exception) -> None:
        if self.is_up:
            cause = str(error) or "no answer in time"
            log.warning("Redis is not answering, so cache steps are skipped", extra={"cause": cause})
        self.is_up = False
        self._has_work.set()

    async def _keep_sending(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            try:
                async with asyncio.timeout(_SEND_TIMEOUT):
                    await self._send_batch()
            except _FAULTS as error:
                self._went_down(error)
                await asyncio.sleep(_RECONNECT_GAP)
                continue
            if not self.is_up:
                log.info("Redis is answering again")
                self.is_up = True
            if not self.is_settled:
                self._has_work.set()
            await asyncio.sleep(_BATCH_GAP)

    async def _send_batch(self) -> None:
        # Redis reads its clock between the question and the answer. That bounds our times on its
        # clock: an eviction takes the later bound and a read the earlier, so doubt favours eviction.
        asked = self._clock()
        seconds, microseconds, run_id = await self._now()
        answered = self._clock()
        now = int(seconds) + int(microseconds) / 1e6

        marks = dict(islice(self._marks.items(), _BATCH_MARKS))
        names = list(marks)
        values: list[bytes | int] = [len(marks)]
        values += [redis_format.stamp(now + moment - asked) for moment in marks.values()]
        room = _BATCH_BYTES
        for _ in range(min(len(self._unsent), _BATCH_ENTRIES)):
            key, entry = self._unsent.take_oldest()
            age = answered - entry.begun
            if age < min(entry.max_age, redis_format.REMEMBERED_SECONDS / 2):
                sealed = redis_format.seal(key, run_id, entry.headers, entry.body)
                names += [redis_format.entry_name(key), redis_format.path_name(entry.path)]
                values += [redis_format.stamp(now - age) + sealed, int((entry.max_age - age) * 1000) + 1]
                room -= len(sealed)
                if room <= 0:
                    break
        if names:
            self._sending = True
            try:
                await self._change(names, values)
            finally:
                self._sending = False
        for name, moment in marks.items():
            if self._marks.get(name) == moment:
                del self._marks[name]


def _client(settings: CacheStoreSettings, connections: int) -> Redis:
    try:
        pool = BlockingConnectionPool.from_url(
            settings.url.get_secret_value(),
            max_connections=connections,
            retry=Retry(NoBackoff(), 1),  # A pooled connection may predate a restart.
        )
        # Connects to nothing, but refuses an unknown option.
        pool.connection_class(**pool.connection_kwargs)
    except ValueError, TypeError, RedisError:
        raise StoreError("stores.cache.url has an option that the Redis client does not take") from None
    return Redis(connection_pool=pool)
