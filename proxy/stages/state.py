"""What a route remembers between calls. It is kept by the route's name, and outlives reloads."""

from collections.abc import Callable

from proxy.config.resilience import RetrySettings
from proxy.config.route import RouteSettings
from proxy.policy.breaker import Breaker, Transition
from proxy.policy.budget import Budget
from proxy.policy.histogram import Histogram
from proxy.policy.latency import Latency
from proxy.policy.rate import TokenBucket
from proxy.stages.permits import Permits
from proxy.timing import Clock, Signal

TransitionListener = Callable[[str, Transition], None]


class Traffic:
    """Counts since the start, in plain integers. Telemetry reads them when it is asked."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.latency = Histogram()  # Until the head of the answer.
        # Answers by status, one table for each source. A caller that left counts as the proxy's 499.
        self.from_upstream: dict[int, int] = {}
        self.from_fallback: dict[int, int] = {}
        self.from_proxy: dict[int, int] = {}
        self.failures: dict[str, int] = {}  # Calls that got no good answer from the upstream, by reason.
        self.fallbacks: dict[str, int] = {}  # By kind.
        self.retries: dict[str, int] = {}  # By the reason of the attempt before.
        self.grpc: dict[str, int] = {}  # Ended gRPC calls by the status that the caller got: `grpc_ok`.
        self.hedges = 0
        self.hedges_won = 0
        self.broken_bodies = 0


class RouteState:
    def __init__(self, settings: RouteSettings, on_transition: TransitionListener, clock: Clock) -> None:
        self.name = settings.name
        self.settings = settings
        self.upstream = ""
        self.traffic = Traffic()
        self.budget = Budget()
        self.breaker: Breaker | None = None
        self.breaker_changed = Signal(clock)
        self.bucket = TokenBucket()
        self.permits: Permits | None = None
        self.latency = Latency()  # Of attempts that succeeded.
        self._on_transition = on_transition
        self._clock = clock

    def configure(self, settings: RouteSettings, upstream: str) -> None:
        self.settings = settings
        self.upstream = upstream
        self.budget.configure(settings.retry or RetrySettings())
        if settings.breaker is None:
            self.breaker = None
        elif self.breaker is None:
            self.breaker = Breaker(settings.breaker, self.latency, self._announce)
        else:
            self.breaker.configure(settings.breaker)
        if settings.concurrency is None:
            self.permits = None
        elif self.permits is None:
            self.permits = Permits(settings.concurrency, self._clock)
        else:
            self.permits.configure(settings.concurrency)

    def allows_retry(self) -> bool:
        return self.breaker is None or self.breaker.allows_retry()

    @property
    def is_congested(self) -> bool:
        """Whether calls queue upstream, so that a second attempt of a slow one would only join the queue."""
        adaptive = None if self.permits is None else self.permits.adaptive
        return adaptive is not None and adaptive.is_queueing

    def count_retry(self, reason: str) -> None:
        self.traffic.retries[reason] = self.traffic.retries.get(reason, 0) + 1

    def _announce(self, transition: Transition) -> None:
        self.breaker_changed.notify()
        self._on_transition(self.name, transition)
