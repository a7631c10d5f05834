"""The built-in faults, which `sidefuse simulate` and the fault benchmark both play.

Each has a healthy start, one episode and a healthy end. Their lengths grow with the latency and
shrink with the rate, so that each holds enough calls, and enough round trips, to judge by.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from proxy.simulator.model import Episode
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Callers

_FIRST = frozenset({0})
_RESTART = 0.8


@dataclass(frozen=True)
class Fault:
    title: str
    episode: Callable[[Episode, float, float], Episode]  # From a harmless one, the rate and the latency.
    endpoints: int = 1
    method: bytes = b"GET"
    hedged: bool = False
    limited: bool = False  # Whether the proxy is to adapt its concurrency.
    hopeless: bool = False  # No call can succeed while it lasts, so only those after it are judged.

    def scenario(self, rate: float, latency: float, sidecars: int = 1) -> Scenario:
        """`rate` is that of each sidecar."""
        callers = Callers(rate, latency, method=self.method)
        rate *= sidecars
        start = max(2.0, 40 / rate, 4 * latency)
        harmless = Episode(start, start + max(6.0, 200 / rate, 8 * latency))
        episode = self.episode(harmless, rate, latency)
        duration = episode.end + max(3.0, 100 / rate, 4 * latency)
        return Scenario((callers,), duration, (episode,), self.endpoints, sidecars)


def _flaky(share: float) -> Fault:
    return Fault(f"the only endpoint fails {share:.0%} of calls", lambda e, *_: replace(e, fail=share))


FAULTS = {
    "hang": Fault(
        "one of three endpoints hangs",
        lambda e, *_: replace(e, endpoints=_FIRST, hang=True),
        endpoints=3,
    ),
    "death": Fault(
        "one of three endpoints dies under POSTs",
        lambda e, *_: replace(e, endpoints=_FIRST, down=True),
        endpoints=3,
        method=b"POST",
    ),
    "flaky-10": _flaky(0.1),
    "flaky-30": _flaky(0.3),
    "flaky-60": _flaky(0.6),
    "restart": Fault(
        "the only endpoint restarts under POSTs",
        lambda e, *_: replace(e, end=e.start + _RESTART, down=True),
        method=b"POST",
    ),
    "outage": Fault(
        "the only endpoint fails every call, then recovers",
        lambda e, rate, latency: replace(e, end=e.start + max(6.0, 600 / rate, 30 * latency), fail=1.0),
        hopeless=True,
    ),
    "slow": Fault(
        "3% of calls are very slow",
        lambda e, _, latency: replace(e, slow=0.03, delay=10 * latency + 2),
        endpoints=3,
        hedged=True,
    ),
    "overload": Fault(
        "capacity drops to 60% of the load",
        lambda e, rate, _: replace(e, capacity=0.6 * rate),
        limited=True,
    ),
}
