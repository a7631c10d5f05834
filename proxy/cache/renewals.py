"""Renews kept responses in the background, since that takes a lookup and no healthy call waits for one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from proxy.store_errors import StoreError

# Spaced, so that they take a bounded share of the event loop. One that is left out only lets a response age.
_GAP: Final = 0.01
_MOST_WAITING: Final = 256


class Renewals:
    def __init__(self) -> None:
        self._waiting: dict[bytes, Callable[[], Awaitable[None]]] = {}
        self._worker: asyncio.Task[None] | None = None

    @property
    def is_settled(self) -> bool:
        return self._worker is None or self._worker.done()

    def add(self, key: bytes, renew: Callable[[], Awaitable[None]]) -> None:
        if key in self._waiting or len(self._waiting) < _MOST_WAITING:
            self._waiting[key] = renew
            if self.is_settled:
                self._worker = asyncio.create_task(self._work())

    async def close(self) -> None:
        if self._worker is not None:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    async def _work(self) -> None:
        while self._waiting:
            with suppress(StoreError):
                await self._waiting.pop(next(iter(self._waiting)))()
            await asyncio.sleep(_GAP)
