"""What a new write does when stored ones are ahead of it.

If it simply joined them, a backlog that gets writes as fast as it can be delivered would never end. So while
deliveries succeed, a new write first has two of those ahead delivered, in the time that its own attempt would
have taken. It then goes to the upstream if none is left, and joins them otherwise.
"""

import asyncio
from dataclasses import dataclass, field
from enum import Enum, auto
from weakref import WeakValueDictionary

from proxy.queue.crowds import DELIVERIES_PER_ARRIVAL, Crowds
from proxy.queue.order import Running
from proxy.queue.relay import Relay
from proxy.queue.store import Queue
from proxy.timing import NEVER


class Turn(Enum):
    GO = auto()
    JOIN = auto()
    REFUSE = auto()  # Writes keep coming faster than one caller's can go, one at a time.


@dataclass
class _Gate:
    """Where new writes wait that are behind the same stored ones. The first of them has those delivered."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    delivered: int = 0
    spent: int = 0


class Turns:
    def __init__(self, queue: Queue, crowds: Crowds, relays: dict[str, Relay]) -> None:
        self._queue = queue
        self._crowds = crowds
        self._relays = relays
        self._gates: WeakValueDictionary[tuple[int, int | None], _Gate] = WeakValueDictionary()

    def delivered(self, resource: int, caller: int) -> None:
        for key in ((resource, None), (resource, caller)):
            if (gate := self._gates.get(key)) is not None:
                gate.delivered += 1

    async def wait(self, write: Running, replaces: bool, seconds: float) -> Turn:
        """Raises StoreError if the file cannot be read."""
        ahead = await self._ahead(write)
        if isinstance(ahead, Turn):
            return ahead
        deadline = None if seconds == NEVER else asyncio.get_running_loop().time() + seconds
        while True:
            key = self._key(write)
            gate = self._gates.setdefault(key, _Gate())
            delivered = gate.delivered
            gate.waiting += 1
            try:
                async with asyncio.timeout_at(deadline), gate.lock:
                    while key == self._key(write):
                        if (turn := await self._step(write, replaces, gate)) is not None:
                            return turn
            except TimeoutError:
                return Turn.REFUSE if gate.delivered > delivered and gate.waiting > 1 else Turn.JOIN
            finally:
                gate.waiting -= 1

    async def _step(self, write: Running, replaces: bool, gate: _Gate) -> Turn | None:
        ahead = await self._ahead(write)
        if isinstance(ahead, Turn):
            return ahead
        if replaces and gate.waiting > 1 and gate is self._gates.get(self._own_key(write)):
            write.passes_its_line = True
            return Turn.GO  # Its caller writes too fast for the line, so it supersedes the line.
        if gate.delivered - gate.spent >= DELIVERIES_PER_ARRIVAL:
            gate.spent += DELIVERIES_PER_ARRIVAL
            return Turn.JOIN
        relay, write_id = ahead
        return None if await relay.hasten(write_id) else Turn.JOIN

    async def _ahead(self, write: Running) -> tuple[Relay, int] | Turn:
        """The next write to be delivered, unless there is none, or no use in waiting for it."""
        resource, caller = self._key(write)
        found = await self._queue.run(
            lambda ledger: ledger.ahead(resource, write.caller, write.id, caller is None)
        )
        if found is None:
            return Turn.GO
        write_id, route, is_untried = found
        relay = self._relays.get(route)
        return (relay, write_id) if is_untried and relay is not None and relay.may_hasten() else Turn.JOIN

    def _key(self, write: Running) -> tuple[int, int | None]:
        """On a crowded target a write minds only its own caller's."""
        resource, caller = self._own_key(write)
        return resource, caller if resource in self._crowds else None

    def _own_key(self, write: Running) -> tuple[int, int]:
        assert write.resource is not None
        return write.resource, write.caller
