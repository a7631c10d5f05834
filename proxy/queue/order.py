"""The writes that are under way, so that none undoes a later one unseen."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from proxy.messages import Request
from proxy.queue.writes import BY_ANOTHER_CALLER, BY_ITS_CALLER, BY_NOBODY, Landing


@dataclass(slots=True, eq=False)
class Running:
    """A caller's write that has not been answered yet, or a delivery that has not been recorded."""

    id: int
    route: str
    request: Request
    resource: int | None
    caller: int
    is_delivery: bool = False
    overtaken: int = BY_NOBODY
    is_replaced: bool = False
    passes_its_line: bool = False  # Whether it is sent on purpose before its caller's stored writes.
    # Set from when it goes to the upstream until the file knows the outcome. It fires then.
    sending: asyncio.Event | None = field(default=None, init=False)

    def start_sending(self) -> None:
        self.sending = asyncio.Event()

    def stop_sending(self) -> None:
        if self.sending is not None:
            self.sending.set()
            self.sending = None


class Order:
    def __init__(self, last_id: int, wall_time: Callable[[], float]) -> None:
        self._last_id = last_id
        self._wall_time = wall_time
        self._running: dict[int, dict[Running, None]] = {}  # By resource.

    def new_id(self) -> int:
        """The time in microseconds, so that no id comes twice though the file is emptied."""
        self._last_id = max(self._last_id + 1, int(self._wall_time() * 1e6))
        return self._last_id

    def enter(self, write: Running) -> None:
        if write.resource is not None:
            self._running.setdefault(write.resource, {})[write] = None

    def leave(self, write: Running) -> None:
        write.stop_sending()
        if write.resource is not None:
            del self._running[write.resource][write]
            if not self._running[write.resource]:
                del self._running[write.resource]

    def regroup(self, route: str, resource_at: Callable[[bytes, bytes], int]) -> None:
        writes = [each for at_resource in self._running.values() for each in at_resource]
        self._running.clear()
        for write in writes:
            if write.route == route:
                write.resource = resource_at(write.request.host, write.request.target)
            self.enter(write)

    def being_sent(self, resource: int | None) -> list[Running]:
        return [] if resource is None else [each for each in self._running.get(resource, ()) if each.sending]

    def sending_on_line(self, resource: int | None, caller: int) -> asyncio.Event | None:
        return next((each.sending for each in self.being_sent(resource) if each.caller == caller), None)

    def sending_lines(self) -> list[tuple[int, int]]:
        return [(resource, each.caller) for resource in self._running for each in self.being_sent(resource)]

    def overtake(self, landing: Landing) -> None:
        for write in self._running.get(landing.resource, ()):
            if write.id >= landing.id:
                continue
            if write.caller == landing.caller:
                write.overtaken = BY_ITS_CALLER
                write.is_replaced |= landing.replaces(write.route, write.request.method)
            elif write.overtaken == BY_NOBODY:
                write.overtaken = BY_ANOTHER_CALLER
