"""Builds each route's fallback stages. From the outside in: Evict, Enqueue, Chain, LastGood, Overtake."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from proxy.cache.keys import Keys
from proxy.cache.memory import MemoryCache
from proxy.cache.responses import Responses
from proxy.cache.step import Evict, LastGood
from proxy.cache.store import Cache
from proxy.config.fallback import PublishSettings
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.messages import Allowance, Handler
from proxy.queue.delivery import Courier, ToBroker, ToUpstream
from proxy.queue.direct_writes import Observe, Overtake
from proxy.queue.outbox import Outbox
from proxy.queue.relay import Plan
from proxy.queue.resources import Resources
from proxy.queue.step import Enqueue
from proxy.queue.writes import WAITING
from proxy.stages.fallback.chain import Answer, Chain, Step
from proxy.stages.fallback.counts import Counts
from proxy.stages.fallback.other_route import Detour
from proxy.stages.fallback.static import Static
from proxy.timing import Clock


class Stores:
    """Where fallbacks keep things. The sidecar opens and closes them."""

    def __init__(self) -> None:
        self.cache = Cache(MemoryCache(0))
        self.outbox: Outbox | None = None
        self.brokers: dict[PublishSettings, ToBroker] = {}
        self.counts: defaultdict[str, Counts] = defaultdict(Counts)  # By route.


class _Survey:
    """What one route's stages need to know of the others."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.upstreams = {route.name: policy.upstream_of(route)[0] for route in policy.routes}
        self.cached = {route.name for route in policy.routes for step in route.fallback if step.cache}
        self.queued = {
            route.name: step.queue for route in policy.routes for step in route.fallback if step.queue
        }
        self.resources: dict[str, Resources] = {}  # Filled in as the routes are built.
        # Reads may be cached on another route or another sidecar, so every route's writes evict.
        self.evicts = bool(self.cached) or policy.stores.cache.is_shared


class Fallbacks:
    def __init__(self, stores: Stores, clock: Clock, allowance: Allowance) -> None:
        self.stores = stores
        self.cached_routes: list[str] = []
        self.queued_routes: list[str] = []
        self._clock = clock
        self._allowance = allowance
        self._survey: _Survey | None = None

    def wrap(
        self, route: RouteSettings, policy: Policy, guarded: Handler, find: Callable[[str], Handler]
    ) -> Handler:
        """`find` gives another route's handler, and is called only once all routes are built."""
        survey = self._survey_of(policy)
        upstream = survey.upstreams[route.name]
        cache, outbox = self.stores.cache, self.stores.outbox
        clock, allowance = self._clock, self._allowance
        handler = guarded
        if outbox is not None:
            resources = survey.resources[route.name] = Resources(route, upstream, guarded)
            handler = Overtake(route, resources, outbox, handler, clock).handle
            if (queued := survey.queued.get(route.name)) and queued.publish is None:
                handler = Observe(outbox.evidence[route.name], outbox, handler).handle

        steps = []
        enqueue = None
        for step in route.fallback:
            answer: Answer
            if step.static:
                answer = Static(step.static).answer
            elif step.route is not None:
                is_same_upstream = survey.upstreams[step.route] == upstream
                answer = Detour(step, find, route.idempotent, is_same_upstream, clock).answer
            elif step.cache:
                keys = Keys(step.cache, route, upstream)
                responses = Responses(step.cache, keys, cache, self.stores.counts[route.name], clock)
                last_good = LastGood(step, policy, responses, handler, clock, allowance)
                answer, handler = last_good.answer, last_good.handle
            else:
                assert outbox is not None, "the policy was not prepared"
                largest, counts = policy.limits.replay_body, self.stores.counts[route.name]
                enqueue = Enqueue(step, route, resources, largest, outbox, counts, clock, allowance)
                answer = enqueue.answer
            steps.append(Step(step, answer))

        if steps:
            handler = Chain(steps, handler).handle
        if enqueue is not None:
            handler = enqueue.around(handler)
        return Evict(cache, handler).handle if survey.evicts else handler

    def activate(self, policy: Policy, guarded: Mapping[str, Handler]) -> None:
        """Starts the deliveries of queued writes. `guarded` holds each route's handler less its fallbacks."""
        survey = self._survey_of(policy)
        stores = self.stores
        self.cached_routes, self.queued_routes = sorted(survey.cached), sorted(survey.queued)
        plans = {}
        for route, settings in survey.queued.items():
            courier: Courier
            if settings.publish is not None:
                courier = stores.brokers[settings.publish]
            else:
                handler = Evict(stores.cache, guarded[route]).handle if survey.evicts else guarded[route]
                courier = ToUpstream(handler, self._clock)
            plans[route] = Plan(settings, courier, survey.resources[route])
        if stores.outbox is not None:
            stores.outbox.follow(plans, survey.resources)

    def queue_depth(self, route: str) -> int:
        """How many of the route's writes wait to be delivered."""
        outbox = self.stores.outbox
        tally = None if outbox is None else outbox.queue.tallies.get((route, WAITING))
        return 0 if tally is None else tally.writes

    def _survey_of(self, policy: Policy) -> _Survey:
        if self._survey is None or self._survey.policy is not policy:
            self._survey = _Survey(policy)
        return self._survey
