"""The last good responses, and the rule that keeps a slow read from bringing back what has changed.

An entry is found by `key`, a digest of all that tells callers apart, and evicted by `path`.
"""

from typing import Final, Protocol

_SLOTS: Final = 16384


class Entry:
    """A whole 200. `begun` is the clock's time when the read that got it began."""

    __slots__ = ("begun", "body", "headers", "max_age", "path")

    def __init__(self, path: bytes, headers: bytes, body: bytes, begun: float, max_age: float) -> None:
        self.path = path
        self.headers = headers
        self.body = body
        self.begun = begun
        self.max_age = max_age


class Backend(Protocol):
    """Only `get` may wait, so a store never holds up a healthy call."""

    is_up: bool

    def start(self) -> None: ...

    def put(self, key: bytes, entry: Entry) -> None: ...

    def forget(self, key: bytes) -> None: ...

    def evict(self, path: bytes) -> None: ...

    async def get(self, key: bytes, path: bytes, deadline: float) -> Entry | None:
        """Raises StoreError if the store did not answer."""

    async def close(self) -> None: ...


class Cache:
    """Outlives reloads, which may give it another back end while calls are running.

    A read takes a ticket as it begins, and is kept only if its path and key have not changed since.
    Changes are noted in a fixed number of slots: two that share one cost at most a skipped store.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._issued = 0
        self._changed = [0] * _SLOTS

    def ticket(self) -> int:
        self._issued += 1
        return self._issued

    def put(self, key: bytes, entry: Entry, ticket: int) -> None:
        slot = hash(key) % _SLOTS
        if self._changed[slot] < ticket and self._changed[hash(entry.path) % _SLOTS] < ticket:
            self._changed[slot] = ticket
            self.backend.put(key, entry)

    def forget(self, key: bytes) -> None:
        self._changed[hash(key) % _SLOTS] = self.ticket()
        self.backend.forget(key)

    def evict(self, path: bytes) -> None:
        self._changed[hash(path) % _SLOTS] = self.ticket()
        self.backend.evict(path)
