"""Responses in this process's memory. When it is full, the least recently used one makes room.

Python keeps small and large objects in separate heaps, and neither gives back what it once took. So each
has a fixed share of `max_size`: with one budget, small responses and then large ones would take it twice.
"""

from collections import OrderedDict
from typing import Final

from proxy.cache.store import Entry

_OVERHEAD: Final = 950  # Measured: an entry, its key and its place in both indexes.
_GROUP_OVERHEAD: Final = 400  # And its place in its group.
_SMALL: Final = 480  # Longer bytes are in the heap of large objects.
_SMALL_SHARE: Final = 0.35
_LARGE_SHARE: Final = 0.5  # The rest is left for the gaps between them.


def _large_size(entry: Entry) -> int:
    body, headers, path = len(entry.body), len(entry.headers), len(entry.path)
    return (
        (body if body > _SMALL else 0) + (headers if headers > _SMALL else 0) + (path if path > _SMALL else 0)
    )


def _size(entry: Entry) -> int:
    return (
        len(entry.body)
        + len(entry.headers)
        + len(entry.path)
        + _OVERHEAD
        + (_GROUP_OVERHEAD if entry.group else 0)
    )


class MemoryCache:
    def __init__(self, max_size: int) -> None:
        self.is_up = True
        self.size = 0
        self._large = 0
        self._most_small = self._most_large = 0
        self._entries: OrderedDict[bytes, Entry] = OrderedDict()
        self._keys_by_tag: dict[bytes, set[bytes]] = {}
        self.resize(max_size)

    def __len__(self) -> int:
        return len(self._entries)

    def start(self) -> None:
        """Memory needs no work in the background."""

    def resize(self, max_size: int) -> None:
        self._most_small = int(max_size * _SMALL_SHARE)
        self._most_large = int(max_size * _LARGE_SHARE)
        self._make_room()

    def put(self, key: bytes, entry: Entry) -> None:
        large = _large_size(entry)
        if large > self._most_large:
            self.forget(key)
            return
        old = self._entries.get(key)
        self._entries[key] = entry
        self.size += _size(entry)
        self._large += large
        if old is None:
            self._keys_by_tag.setdefault(entry.path, set()).add(key)
            if entry.group:
                self._keys_by_tag.setdefault(entry.group, set()).add(key)
        else:
            self._entries.move_to_end(key)
            self._uncount(old)
        self._make_room()

    def forget(self, key: bytes) -> None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            self._unlink(key, entry)

    def evict(self, tag: bytes) -> None:
        for key in list(self._keys_by_tag.get(tag, ())):
            self.forget(key)

    def take_oldest(self) -> tuple[bytes, Entry]:
        key, entry = self._entries.popitem(last=False)
        self._unlink(key, entry)
        return key, entry

    async def get(self, key: bytes, path: bytes, group: bytes, asked: float, deadline: float) -> Entry | None:
        entry = self._entries.get(key)
        if entry is not None:
            self._entries.move_to_end(key)
        return entry

    async def close(self) -> None:
        self.resize(0)

    def _uncount(self, entry: Entry) -> None:
        self.size -= _size(entry)
        self._large -= _large_size(entry)

    def _make_room(self) -> None:
        while self._large > self._most_large or self.size - self._large > self._most_small:
            self.take_oldest()

    def _unlink(self, key: bytes, entry: Entry) -> None:
        self._uncount(entry)
        self._untag(key, entry.path)
        if entry.group:
            self._untag(key, entry.group)

    def _untag(self, key: bytes, tag: bytes) -> None:
        keys = self._keys_by_tag[tag]
        keys.remove(key)
        if not keys:
            del self._keys_by_tag[tag]
