"""The last good responses, and the rule that keeps a slow read from bringing back what has changed.

An entry is found by `key`, a digest of all that tells callers apart, and evicted by a tag: its path, or the
group that a shared response forms with its variants.
"""

from typing import Final, Protocol

from proxy.cache.renewals import Renewals

_SLOTS: Final = 16384


class Entry:
    """A whole response. It is of use for `life` seconds from `begun`, when the read that got it began."""

    __slots__ = ("begun", "body", "group", "headers", "life", "path", "status")

    def __init__(
        self, path: bytes, headers: bytes, body: bytes, begun: float, life: float, status: int = 200
    ) -> None:
        self.path = path
        self.group = b""  # Only a shared response has one.
        self.status = status
        self.headers = headers
        self.body = body
        self.begun = begun
        self.life = life


class Backend(Protocol):
    """Only `get` may wait, so a store never holds up a healthy call."""

    @property
    def is_up(self) -> bool: ...

    def start(self) -> None: ...

    def put(self, key: bytes, entry: Entry) -> None: ...

    def forget(self, key: bytes) -> None: ...

    def evict(self, tag: bytes) -> None: ...

    async def get(self, key: bytes, path: bytes, group: bytes, asked: float, deadline: float) -> Entry | None:
        """Raises StoreError if the store did not answer. Its timeout counts from `asked`."""

    async def close(self) -> None: ...


class Cache:
    """Outlives reloads, which may give it another back end while calls are running.

    A read takes a ticket as it begins, and is kept only if its tags and key have not changed since.
    Changes are noted in a fixed number of slots: two that share one cost at most a skipped store.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.renewals = Renewals()
        self._issued = self._last_eviction = 0
        self._changed = [0] * _SLOTS

    def ticket(self) -> int:
        self._issued += 1
        return self._issued

    def put(self, key: bytes, entry: Entry, ticket: int) -> None:
        slot = _slot(key)
        if self._changed[slot] > ticket or (self._last_eviction > ticket and self._is_evicted(entry, ticket)):
            return
        self._changed[slot] = ticket
        self.backend.put(key, entry)

    def forget(self, key: bytes) -> None:
        self._changed[_slot(key)] = self.ticket()
        self.backend.forget(key)

    def evict(self, tag: bytes) -> None:
        self._changed[hash(tag) % _SLOTS] = self._last_eviction = self.ticket()
        self.backend.evict(tag)

    async def close(self) -> None:
        await self.renewals.close()
        await self.backend.close()

    def _is_evicted(self, entry: Entry, ticket: int) -> bool:
        return any(
            self._changed[hash(tag) % _SLOTS] > ticket for tag in (entry.path, entry.group or entry.path)
        )


def _slot(digest: bytes) -> int:
    return (digest[0] << 8 | digest[1]) % _SLOTS
