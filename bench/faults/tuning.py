"""What each proxy is told about the service behind it."""

from dataclasses import dataclass
from typing import Any

from proxy.simulator.faults import Fault


@dataclass(frozen=True)
class Tuning:
    """Times are in seconds."""

    total: float
    attempt: float
    hedge_after: float | None
    adaptive: bool

    @staticmethod
    def of(fault: Fault, latency: float) -> Tuning:
        attempt = 3 * latency + 1
        return Tuning(3 * attempt, attempt, 1.5 * latency + 0.02 if fault.hedged else None, fault.limited)

    def route_policy(self) -> dict[str, Any]:
        """The same, as keys of a sidefuse route."""
        policy: dict[str, Any] = {"timeout": {"total": f"{self.total:g}s", "attempt": f"{self.attempt:g}s"}}
        if self.hedge_after:
            policy["hedge"] = {"after": f"{self.hedge_after:g}s"}
        if self.adaptive:
            policy["concurrency"] = {"max": "adaptive"}
        return policy
