"""What each proxy is told about the service behind it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tuning:
    """Times are in seconds. What is left out stays at the proxy's default."""

    attempt: float | None = None
    hedge_after: float | None = None
    adaptive: bool = False
    expects: bool = False  # Whether it knows a good body from a wrong one.

    @staticmethod
    def timed(latency: float) -> Tuning:
        return Tuning(attempt=3 * latency + 1)

    @property
    def total(self) -> float:
        """Where sidefuse is told nothing, the other proxies get its default."""
        return 3 * self.attempt if self.attempt else 60.0

    def route_policy(self) -> dict[str, Any]:
        """The same, as keys of a sidefuse route."""
        policy: dict[str, Any] = {}
        if self.attempt:
            policy["timeout"] = {"total": f"{self.total:g}s", "attempt": f"{self.attempt:g}s"}
        if self.expects:
            policy["expect"] = {"json": {"ok": True}}
        if self.hedge_after:
            policy["hedge"] = {"after": f"{self.hedge_after:g}s"}
        if self.adaptive:
            policy["concurrency"] = {"max": "adaptive"}
        return policy
