"""Responses shared through Redis. Changes are sent in the background, so only a fallback waits for it."""

import asyncio
import contextlib
from itertools import islice
from typing import Final

from proxy.cache import redis_format
from proxy.cache.memory import MemoryCache
from proxy.cache.store import Entry
from proxy.config.stores import CacheStoreSettings
from proxy.redis_link import FAULTS, RedisLink
from proxy.store_errors import StoreError
from proxy.timing import NEVER, Clock, TimeLimit

# Batches are small and spaced, so that sending them takes a bounded share of the event loop.
_BATCH_GAP: Final = 0.01
_BATCH_ENTRIES: Final = 100
_BATCH_BYTES: Final = 1024 * 1024
_BATCH_MARKS: Final = 1000
_MOST_UNSENT_MARKS: Final = 20_000
_SEND_TIMEOUT: Final = 2.0
_RECONNECT_GAP: Final = 0.25
_PROBE_GAP: Final = 1.0  # So that `is_up` is true of now, also when there is nothing to send.
_CONNECTIONS: Final = 8


class RedisCache:
    def __init__(self, settings: CacheStoreSettings, clock: Clock) -> None:
        self._clock = clock
        self._timeout = settings.timeout
        self._link = RedisLink(settings.url.get_secret_value(), "stores.cache.url", "cache steps are skipped")
        (self._get,) = self._link.scripts(_CONNECTIONS, redis_format.GET)
        self._now, self._change = self._link.scripts(1, redis_format.NOW, redis_format.CHANGE)
        self._run_id = b""  # Of the server that last answered,
        self._last_heard = 0.0  # and when.
        self._unsent = MemoryCache(settings.max_size)
        self._marks: dict[bytes, float] = {}  # Evictions that Redis has not confirmed, and their times.
        self._sending = False
        self._has_work = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    @property
    def is_up(self) -> bool:
        return self._link.is_up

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

    def evict(self, tag: bytes) -> None:
        self._unsent.evict(tag)
        self._mark(redis_format.tag_name(tag))

    async def get(self, key: bytes, path: bytes, group: bytes, asked: float, deadline: float) -> Entry | None:
        if not self.is_up:
            raise StoreError("Redis is not answering")
        names = [*redis_format.names(key, path, group), redis_format.FLOOR]
        if any(name in self._marks for name in names):
            return None
        try:
            async with TimeLimit(min(asked + self._timeout, deadline) - self._clock()):
                found = await self._get(names, ())
        except FAULTS as error:
            if asked + self._timeout <= deadline:
                self._went_down(error)
            raise StoreError("Redis is not answering") from None
        if not found or any(name in self._marks for name in names):
            return None
        age, sealed, run_id = found
        response = redis_format.unseal(key, run_id, sealed)
        if response is None:
            return None
        status, headers, body = response
        entry = Entry(path, headers, body, self._clock() - age / 1e6, NEVER, status)
        entry.group = group
        return entry

    async def close(self) -> None:
        if self._sender is not None:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            with contextlib.suppress(*FAULTS):
                async with TimeLimit(self._timeout):
                    while self._marks or self._unsent:
                        await self._send_batch()
        await self._link.close()

    def _mark(self, name: bytes) -> None:
        if len(self._marks) >= _MOST_UNSENT_MARKS:
            # No eviction may be lost, so too many of them become one eviction of everything.
            self._marks.clear()
            name = redis_format.FLOOR
        self._marks[name] = self._clock()
        self._has_work.set()

    def _went_down(self, error: Exception) -> None:
        self._link.went_down(error)
        self._has_work.set()

    async def _keep_sending(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with TimeLimit(_PROBE_GAP):
                    await self._has_work.wait()
            self._has_work.clear()
            try:
                async with TimeLimit(_SEND_TIMEOUT):
                    await self._send_batch()
            except FAULTS as error:
                self._went_down(error)
                await asyncio.sleep(_RECONNECT_GAP)
                continue
            self._link.came_up()
            if not self.is_settled:
                self._has_work.set()
            await asyncio.sleep(_BATCH_GAP)

    async def _send_batch(self) -> None:
        # Redis reads its clock between the question and the answer. That bounds our times on its
        # clock: an eviction takes the later bound and a read the earlier, so doubt favours eviction.
        asked = self._clock()
        seconds, microseconds, run_id = await self._now([redis_format.PROBE], ())
        answered = self._clock()
        now = int(seconds) + int(microseconds) / 1e6
        if self._run_id not in (b"", run_id):
            # What the last server held may have missed an eviction, and it may be the primary again one day.
            self._marks.setdefault(redis_format.FLOOR, self._last_heard)
        self._run_id, self._last_heard = run_id, answered

        marks = dict(islice(self._marks.items(), _BATCH_MARKS))
        names = list(marks)
        values: list[bytes | int] = [len(marks)]
        values += [redis_format.stamp(now + moment - asked) for moment in marks.values()]
        room = _BATCH_BYTES
        for _ in range(min(len(self._unsent), _BATCH_ENTRIES)):
            key, entry = self._unsent.take_oldest()
            age = answered - entry.begun
            if age < min(entry.life, redis_format.REMEMBERED_SECONDS / 2):
                sealed = redis_format.seal(key, run_id, entry.status, entry.headers, entry.body)
                names += redis_format.names(key, entry.path, entry.group)
                values += [redis_format.stamp(now - age) + sealed, int((entry.life - age) * 1000) + 1]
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
