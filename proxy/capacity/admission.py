"""Decides whether the proxy has room for one more call, and counts those that it sheds."""

from typing import Final

from proxy.capacity.descriptors import Descriptors, unlimited
from proxy.capacity.lag import Lag
from proxy.capacity.turns import Turns
from proxy.messages import Allowance, Failure
from proxy.messages.reasons import OVERLOADED
from proxy.timing import NEVER, Clock

CPU: Final = "cpu"
CALLS: Final = "calls"
DESCRIPTORS: Final = "descriptors"
MEMORY: Final = "memory"

DETAILS: Final = {
    CPU: "The proxy is short of CPU",
    CALLS: "The proxy is running as many calls as `limits.calls` allows",
    DESCRIPTORS: "The proxy is short of file descriptors or ports",
    MEMORY: "The proxy holds as many bytes of bodies as `limits.buffers` allows",
}
_FAILURES: Final = {
    cause: Failure(OVERLOADED, detail, retry_after=1.0, error="proxy_internal_response")
    for cause, detail in DETAILS.items()
}

# A route may hold this many times what is still free, so one that hangs leaves a fifth to the others.
# These are the dynamic thresholds by which a switch shares its memory (Choudhury and Hahne, 1998).
_GREED: Final = 4

_SHOWN_FOR: Final = 10.0


class Capacity:
    def __init__(self, allowance: Allowance, clock: Clock, descriptors: Descriptors | None = None) -> None:
        self.allowance = allowance
        self.lag = Lag(clock)
        self.turns = Turns(clock)
        self.descriptors = descriptors or unlimited()
        self.running = 0  # Callers' calls, with those that wait for a turn.
        self.most_calls = 0
        self.shed_calls = dict.fromkeys(DETAILS, 0)
        self._shed_at = dict.fromkeys(DETAILS, -NEVER)
        self._clock = clock
        self._is_shared = False
        self._plenty = 0  # Up to this many running calls, no count can be near its limit.

    def configure(self, most_calls: int, routes: int) -> None:
        self.most_calls = most_calls
        self._is_shared = routes > 1
        self._plenty = min(most_calls, self.descriptors.limit // 2) * _GREED // (_GREED + 1)

    def shortage(self, of_route: int) -> str:
        """What is lacking for a call, if anything is. It is counted already, and `of_route` includes it."""
        if self.allowance.is_exhausted:
            return MEMORY
        running = self.running
        if running <= self._plenty:
            return ""
        if self._is_over(of_route - 1, self.most_calls - running + 1, self.most_calls):
            return CALLS
        # Idle connections are as good as free, and under HTTP/2 calls outnumber connections.
        descriptors = self.descriptors
        upstream = descriptors.upstream + self.turns.waiting_dials
        free = descriptors.limit - min(descriptors.callers(), running) - min(upstream, running)
        return DESCRIPTORS if self._is_over(2 * (of_route - 1), free, descriptors.limit) else ""

    def shed(self, cause: str) -> Failure:
        self.shed_calls[cause] += 1
        self.note_shortage(cause)
        return _FAILURES[cause]

    def note_shortage(self, cause: str) -> None:
        self._shed_at[cause] = self._clock()

    def recent_shortages(self) -> list[str]:
        since = self._clock() - _SHOWN_FOR
        return [cause for cause, moment in self._shed_at.items() if moment > since]

    def _is_over(self, held: int, free: int, total: int) -> bool:
        return free <= 0 or (self._is_shared and min(held, total - free) >= _GREED * free)
