"""Tells a write that fails through its own fault from one that meets an outage."""

from proxy.queue.writes import Write
from proxy.timing import NEVER


class Evidence:
    """When the latest of a route's calls began that then succeeded, in seconds since 1970."""

    def __init__(self) -> None:
        self.is_wanted = False  # Only while writes wait, so that other calls pay nothing.
        self._read_at = -NEVER
        self._written_at = -NEVER

    def succeeded(self, began: float, is_write: bool) -> None:
        if is_write:
            self._written_at = max(self._written_at, began)
        else:
            self._read_at = max(self._read_at, began)

    def blames(self, write: Write, reason: str) -> bool:
        """Whether another call succeeded between this failure of the write and its last.

        A service that has lost its database may serve reads and take no write at all, so a read
        speaks only against a 500, which is the service's own verdict.
        """
        succeeded_at = max(self._written_at, self._read_at) if reason == "500" else self._written_at
        return write.failed_at is not None and succeeded_at >= write.failed_at
