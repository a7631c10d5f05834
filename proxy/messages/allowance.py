"""The one account of the memory that holds bodies.

A body that passes through holds nothing until its reader stalls, and then the last read from its sender.
So the account is kept by the size of reads: each is a share of what is still free, as a switch shares its
memory among ports (Choudhury and Hahne, 1998). The share falls with the square of what is free, which makes
the memory last for thousands of stalled readers, and leaves some for the next call.

Keeping a body, for a retry or the cache, is optional, and never takes the last quarter.
"""

from typing import Any, Final

LARGEST_READ: Final = 256 * 1024
SMALLEST_READ: Final = 1024

_LEAST_LIMIT: Final = 1024 * 1024  # However low the limit, bodies must still pass through.


class Allowance:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.promised = 0  # In HTTP/2 windows, which the peers may fill at any time.
        self.full_readers: set[Any] = set()  # Connections that have yet to be told to read less.
        self._pins: dict[int, int] = {}

    @property
    def is_short(self) -> bool:
        """Whether only the last quarter is left."""
        return self.used * 4 > max(self.limit, _LEAST_LIMIT) * 3

    @property
    def is_exhausted(self) -> bool:
        """Whether new calls are to be shed. Bodies that are only kept never bring it this far."""
        return self.used > self.limit and self.used > _LEAST_LIMIT

    def share(self) -> int:
        """The most that one body on its way through may hold, and so the size of a read."""
        limit = self.limit
        if limit >= 64 * LARGEST_READ and self.used <= limit >> 4:
            return LARGEST_READ
        return self._share_beside(self.used)

    def window(self, wanted: int) -> int:
        """As much of that as may be promised to an HTTP/2 stream."""
        if self.used <= self.limit >> 4 and self.has_room(self.promised + wanted):
            return wanted
        return min(wanted, self._share_beside(self.used + self.promised))

    def has_room(self, size: int) -> bool:
        """To keep that much more."""
        return (self.used + size) * 4 <= self.limit * 3

    def take(self, size: int) -> bool:
        """For bytes that need not be kept. False if they are not to be."""
        if not self.has_room(size):
            return False
        self.used += size
        return True

    def spend(self, size: int) -> None:
        """For bytes that are in memory already."""
        self.used += size

    def give_back(self, size: int) -> None:
        self.used -= size

    def pin(self, content: bytes) -> None:
        """Counts it once, however many are sending it, as when it comes from the cache."""
        holders = self._pins.get(id(content), 0)
        self._pins[id(content)] = holders + 1
        if not holders:
            self.used += len(content)

    def unpin(self, content: bytes) -> None:
        holders = self._pins.pop(id(content)) - 1
        if holders:
            self._pins[id(content)] = holders
        else:
            self.used -= len(content)

    def _share_beside(self, taken: int) -> int:
        limit = max(self.limit, _LEAST_LIMIT)
        free = max(limit - taken, 0)
        return max(min(LARGEST_READ, limit >> 6) * free // limit * free // limit, SMALLEST_READ)
