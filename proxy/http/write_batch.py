"""Sends the small messages of one turn of the event loop together, at its end.

Python and the kernel's network stack then each run for a stretch with warm caches, and a peer on
another core is woken once for many messages.
"""

import asyncio
from typing import TYPE_CHECKING, Final
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from proxy.http.connection import Connection

LARGEST_BATCHED: Final = 16 * 1024


class Batch:
    def __init__(self) -> None:
        self._connections: list[Connection] = []

    def add(self, connection: Connection) -> None:
        if not self._connections:
            asyncio.get_running_loop().call_soon(self._flush)
        self._connections.append(connection)

    def _flush(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.flush()


_batches: Final[WeakKeyDictionary[asyncio.AbstractEventLoop, Batch]] = WeakKeyDictionary()


def current_batch() -> Batch:
    return _batches.setdefault(asyncio.get_running_loop(), Batch())
