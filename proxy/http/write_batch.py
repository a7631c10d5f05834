"""Sends the small messages of one turn of the event loop together, at its end.

Python and the kernel's network stack then each run for a stretch with warm caches, and a peer on
another core is woken once for many messages.
"""

import asyncio
from typing import Final
from weakref import WeakKeyDictionary

from proxy.http.channel import Channel

LARGEST_BATCHED: Final = 16 * 1024


class Batch:
    def __init__(self) -> None:
        self._channels: list[Channel] = []

    def add(self, channel: Channel) -> None:
        if not self._channels:
            asyncio.get_running_loop().call_soon(self._flush)
        self._channels.append(channel)

    def _flush(self) -> None:
        channels, self._channels = self._channels, []
        for channel in channels:
            try:
                channel.flush()
            except Exception as error:
                channel.crash(error)


_batches: Final[WeakKeyDictionary[asyncio.AbstractEventLoop, Batch]] = WeakKeyDictionary()


def current_batch() -> Batch:
    return _batches.setdefault(asyncio.get_running_loop(), Batch())
