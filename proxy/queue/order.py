"""Keeps a write that waited from undoing a later one to the same path.

Ids grow in the order of arrival. A success overtakes every write to its resource with a smaller id:
those in the file, and those that are still running and would be queued if they failed.
"""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.messages import Request


@dataclass(slots=True)
class Arrival:
    """A running write that would be queued if it failed."""

    id: int
    route: str
    target: bytes
    resource: int | None
    is_overtaken: bool = False


class Order:
    def __init__(self, last_id: int, wall_time: Callable[[], float]) -> None:
        self.sending: dict[int, int] = {}  # How many writes to each resource are at the upstream now.
        self._last_id = last_id
        self._wall_time = wall_time
        self._running: dict[int, dict[int, Arrival]] = {}  # By resource and id.

    def new_id(self) -> int:
        """The time in microseconds, so that no id comes twice though the file is emptied."""
        self._last_id = max(self._last_id + 1, int(self._wall_time() * 1e6))
        return self._last_id

    def arrive(self, route: str, request: Request, resource: int | None) -> Arrival:
        arrival = Arrival(self.new_id(), route, request.target, resource)
        self._enter(arrival)
        return arrival

    def leave(self, arrival: Arrival) -> None:
        if arrival.resource is not None:
            del self._running[arrival.resource][arrival.id]
            if not self._running[arrival.resource]:
                del self._running[arrival.resource]

    def regroup(self, route: str, resource_at: Callable[[bytes], int]) -> None:
        for arrival in [each for line in self._running.values() for each in line.values()]:
            if arrival.route == route:
                self.leave(arrival)
                arrival.resource = resource_at(arrival.target)
                self._enter(arrival)

    def succeeded(self, resource: int | None, write_id: int) -> None:
        if resource is not None:
            for arrival in self._running.get(resource, {}).values():
                arrival.is_overtaken |= arrival.id < write_id

    def count_sending(self, resource: int | None, change: int) -> None:
        if resource is not None:
            self.sending[resource] = self.sending.get(resource, 0) + change
            if not self.sending[resource]:
                del self.sending[resource]

    def _enter(self, arrival: Arrival) -> None:
        if arrival.resource is not None:
            self._running.setdefault(arrival.resource, {})[arrival.id] = arrival
