"""Finds the targets, such as `/me`, that get writes faster than a backlog can go one write at a time."""

from dataclasses import dataclass
from typing import Final

# A target's backlog is sure to drain if it takes one new write for this many that it delivers.
DELIVERIES_PER_ARRIVAL: Final = 2

_SLACK: Final = 8  # The deliveries that a target may owe, and still count as keeping up.
_PATIENCE: Final = 1.0  # For how long it may owe more.
_MOST_TARGETS: Final = 4096


@dataclass(slots=True)
class _Flow:
    kept_up_at: float
    owed: int = 0
    is_crowded: bool = False


class Crowds:
    """Watches a target from a successful delivery until it has no write left."""

    def __init__(self) -> None:
        self._flows: dict[int, _Flow] = {}  # By resource, the longest still first.

    def __contains__(self, resource: int) -> bool:
        return resource in self._flows and self._flows[resource].is_crowded

    def arrived(self, resource: int, now: float) -> None:
        if (flow := self._flows.get(resource)) is not None:
            if flow.owed <= _SLACK:
                flow.kept_up_at = now
            flow.owed += DELIVERIES_PER_ARRIVAL
            flow.is_crowded |= now - flow.kept_up_at > _PATIENCE

    def delivered(self, resource: int, now: float) -> None:
        flow = self._flows[resource] = self._flows.pop(resource, _Flow(now))
        flow.owed = max(flow.owed - 1, 0)
        if len(self._flows) > _MOST_TARGETS:
            del self._flows[next(iter(self._flows))]

    def stalled(self, resource: int | None) -> None:
        """What piles up in an outage says nothing of how the target would keep up."""
        if resource is not None and resource not in self:
            self.forget(resource)

    def forget(self, resource: int) -> None:
        self._flows.pop(resource, None)
