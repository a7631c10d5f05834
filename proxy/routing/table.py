"""The routes in force, and the state that they keep from one policy to the next."""

import asyncio
from functools import partial
from random import Random

from proxy.capacity.admission import Capacity
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.messages import Allowance, Call, Failure, Handler, Outcome, Request
from proxy.routing.compile import Compiler
from proxy.routing.fallbacks import Fallbacks, Stores
from proxy.routing.instruments import Instruments
from proxy.routing.router import Route, Router
from proxy.stages.intake import Arrivals
from proxy.stages.state import RouteState, Traffic, TransitionListener
from proxy.timing import Clock
from proxy.upstream.client import ClientFactory
from proxy.upstream.dns import Resolver, resolve
from proxy.upstream.group import Upstream

_ROUTES_PER_TURN = 100  # Compiled in about 3ms, after which traffic gets a turn.


class Routes:
    """`clients` decides what an endpoint is. Itself it uses the network only for host names and `eureka`."""

    def __init__(
        self,
        clients: ClientFactory,
        stores: Stores,
        allowance: Allowance,
        on_transition: TransitionListener,
        clock: Clock,
        random: Random,
        resolver: Resolver = resolve,
        capacity: Capacity | None = None,
    ) -> None:
        self.states: dict[str, RouteState] = {}
        self.upstreams: dict[str, Upstream] = {}
        self.guarded: dict[str, Handler] = {}  # Each route's handler, less its fallbacks.
        self.unrouted = Traffic()
        self.fallbacks = Fallbacks(stores, clock, allowance)
        self.resolver = resolver
        self.capacity = capacity or Capacity(allowance, clock)
        self._clients = clients
        self._allowance = allowance
        self._on_transition = on_transition
        self._clock = clock
        self._random = random
        self._arrivals = Arrivals()

    async def load(self, policy: Policy, instruments: Instruments) -> Router:
        """The stores that the policy needs must be open."""
        self.capacity.configure(policy.limits.most_calls, len(policy.routes))
        compiler = Compiler(
            self._clock, self._random, self._allowance, self.capacity, self._arrivals, instruments
        )
        router = Router(lambda failure: compiler.metered("", self.unrouted, partial(_answer, failure)))
        states: dict[str, RouteState] = {}
        upstreams: dict[str, Upstream] = {}
        guarded: dict[str, Handler] = {}
        as_fallback: dict[str, Handler] = {}
        # Each route sees only those that it falls back on. A table of all would tie every handler into one
        # cycle, which only a long pause of the garbage collector could free after a reload.
        detours: dict[str, dict[str, Handler]] = {route.name: {} for route in policy.routes}

        for count, route in enumerate(policy.routes, 1):
            name = route.name
            upstream = self._upstream(policy, route, upstreams)
            state = states[name] = self.states.get(name) or RouteState(
                route, self._on_transition, self._clock
            )
            state.configure(route, upstream.name)
            guarded[name] = compiler.guarded(route, state, upstream)
            admitted = compiler.admitted(state, guarded[name])
            chain = self.fallbacks.wrap(route, policy, admitted, detours[name].__getitem__)
            as_fallback[name] = compiler.with_response_edits(route, chain)
            if route.match is not None:
                router.add(
                    Route(name, route.match, upstream.has_endpoint, compiler.for_callers(route, state, chain))
                )
            if count % _ROUTES_PER_TURN == 0:
                await asyncio.sleep(0)

        for route in policy.routes:
            detours[route.name] |= {
                step.route: as_fallback[step.route] for step in route.fallback if step.route
            }
        for name in self.upstreams.keys() - upstreams.keys():
            self.upstreams[name].close()
        self.states, self.upstreams, self.guarded = states, upstreams, guarded
        return router

    def close(self) -> None:
        for upstream in self.upstreams.values():
            upstream.close()

    def _upstream(self, policy: Policy, route: RouteSettings, loaded: dict[str, Upstream]) -> Upstream:
        name, settings = policy.upstream_of(route)
        if name not in loaded:
            known = self.upstreams.get(name)
            loaded[name] = known or Upstream(
                name, settings, self._clients, self._clock, self._random, self.resolver
            )
            loaded[name].configure(settings)
        return loaded[name]


async def _answer(failure: Failure, request: Request, call: Call) -> Outcome:
    return failure
