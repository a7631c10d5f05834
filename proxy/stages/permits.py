"""A route's permits to run a call, and the queue for them."""

from collections import OrderedDict

from proxy.config.load import ConcurrencySettings
from proxy.policy.adaptive import AdaptiveLimit
from proxy.timing import Clock, Waiter


class Permits:
    def __init__(self, settings: ConcurrencySettings, clock: Clock) -> None:
        self.taken = 0
        self.lent = 0  # Of those, to deliveries of queued writes.
        self.adaptive: AdaptiveLimit | None = None
        self._fixed = 0
        self._queue: OrderedDict[Waiter, None] = OrderedDict()
        self._clock = clock
        self.configure(settings)

    def configure(self, settings: ConcurrencySettings) -> None:
        if isinstance(settings.max, int):
            self._fixed = settings.max
            self.adaptive = None
        elif self.adaptive is None:
            self.adaptive = AdaptiveLimit()
        self._hand_out()

    @property
    def limit(self) -> int:
        return self._fixed if self.adaptive is None else self.adaptive.limit

    @property
    def queued(self) -> int:
        return len(self._queue)

    def take(self) -> bool:
        if self.adaptive is not None and (self._queue or self.taken >= self.limit):
            self.adaptive.note_reached(self._clock())  # This may lift the limit.
        if self._queue or self.taken >= self.limit:
            return False
        self.taken += 1
        return True

    def lend(self) -> bool:
        """Deliveries get half of what live calls leave, so that the next of those seldom has to wait."""
        left = self.limit - self.taken + self.lent
        if self.taken >= self.limit or self.lent >= max(left // 2, 1):
            return False
        self.taken += 1
        self.lent += 1
        return True

    def give_back_loan(self) -> None:
        self.lent -= 1
        self.give_back()

    async def wait(self, deadline: float) -> bool:
        """First come, first served. A waiter that is no longer in the queue has been given a permit."""
        waiter = Waiter(self._clock)
        self._queue[waiter] = None
        try:
            await waiter.wait(deadline)
            return waiter not in self._queue
        except BaseException:
            if waiter not in self._queue:
                self.give_back()
            raise
        finally:
            self._queue.pop(waiter, None)
            waiter.close()

    def give_back(self) -> None:
        self.taken -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._queue and self.taken < self.limit:
            self.taken += 1
            self._queue.popitem(last=False)[0].wake()
