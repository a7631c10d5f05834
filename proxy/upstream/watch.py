"""Repeats one lookup in the background, and keeps its last good answer."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Awaitable, Callable

from proxy.upstream.dns import LookupFailed

log = logging.getLogger(__name__)


_SOONEST = 0.5  # However often it is hurried.
_UNTIL_ANSWERED = 2.0  # The longest pause while nothing is known.


class Watch[T]:
    """`on_news` is called when the first lookup ends, however it does, and then when the answer changes."""

    def __init__(
        self,
        look_up: Callable[[], Awaitable[frozenset[T]]],
        every: float,
        on_news: Callable[[], None],
        on_failure: Callable[[], None],
        about: dict[str, str],
    ) -> None:
        self.every = every
        self.answer: frozenset[T] | None = None
        self.is_pending = True  # Until the first lookup has ended.
        self.is_failing = False
        self._look_up = look_up
        self._on_news = on_news
        self._on_failure = on_failure
        self._about = about
        self._hurried = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def hurry(self) -> None:
        self._hurried.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            self._hurried.clear()
            before = self.is_pending, self.answer
            await self._refresh()
            if (self.is_pending, self.answer) != before:
                self._on_news()
            pause = self.every if self.answer is not None else min(self.every, _UNTIL_ANSWERED)
            # Sidecars that started together drift apart.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause * random.uniform(0.8, 1.0)):
                    await asyncio.sleep(_SOONEST)
                    await self._hurried.wait()

    async def _refresh(self) -> None:
        try:
            self.answer = await self._look_up()
        except LookupFailed as error:
            self._on_failure()
            if not self.is_failing:
                log.warning("lookup failed", extra={**self._about, "detail": str(error)})
            self.is_failing = True
        else:
            if self.is_failing:
                log.info("lookup recovered", extra=self._about)
            self.is_failing = False
        self.is_pending = False
