"""Builds a route's handler, from the inside out, of the stages that it uses and no others."""

from dataclasses import dataclass
from random import Random

from proxy.capacity.admission import Capacity
from proxy.config.route import RouteSettings
from proxy.messages import Allowance, Handler
from proxy.routing.instruments import Instruments
from proxy.stages.admit import Admit
from proxy.stages.breaker import Guard
from proxy.stages.concurrency import Concurrency
from proxy.stages.expect import Expect
from proxy.stages.forward import Forward
from proxy.stages.headers import EditRequest, EditResponse
from proxy.stages.hedge import Hedge
from proxy.stages.intake import Arrivals, Intake
from proxy.stages.meter import Meter
from proxy.stages.rate_limit import RateLimit
from proxy.stages.retry import Retry
from proxy.stages.rewrite import Rewrite
from proxy.stages.state import RouteState, Traffic
from proxy.stages.timeout import Timeout
from proxy.timing import Clock
from proxy.upstream.group import Upstream


@dataclass(frozen=True)
class Compiler:
    clock: Clock
    random: Random
    allowance: Allowance
    capacity: Capacity
    arrivals: Arrivals
    instruments: Instruments

    def guarded(self, route: RouteSettings, state: RouteState, upstream: Upstream) -> Handler:
        """The route's own try at its upstream: all that lies inside its fallbacks."""
        clock = self.clock
        expect = Expect(route.expect, clock, self.allowance) if route.expect else None
        handler: Handler = Forward(route, state, upstream, expect, self.capacity.lag, clock).handle
        handler = self.instruments.around_attempt(route.name, handler)
        if route.hedge:
            handler = Hedge(route.hedge, route.idempotent, state, handler, clock).handle
        if route.retry:
            handler = Retry(route.retry, route, state, upstream, handler, clock, self.random).handle
        if route.concurrency and state.permits:
            handler = Concurrency(route.concurrency, state.permits, handler, clock).handle
        if route.breaker and state.breaker:
            handler = Guard(route.breaker, state.breaker, state.breaker_changed, handler, clock).handle
        if route.rate_limit:
            handler = RateLimit(route.rate_limit, state.bucket, handler).handle
        if route.headers.request:
            handler = EditRequest(route.headers.request, handler).handle
        if Rewrite.is_needed(route):
            handler = Rewrite(route, handler).handle
        return Timeout(route.timeout, handler, clock).handle

    def admitted(self, state: RouteState, guarded: Handler) -> Handler:
        """For callers' calls. The queue's deliveries are never shed."""
        return Admit(self.capacity, state.traffic, guarded).handle

    def for_callers(self, route: RouteSettings, state: RouteState, with_fallbacks: Handler) -> Handler:
        """Adds what happens once per call, on the route that it matched."""
        handler: Handler = Intake(route.forwarded_headers, self.arrivals, with_fallbacks).handle
        handler = self.metered(route.name, state.traffic, handler)
        return self.with_response_edits(route, self.instruments.around_call(route.name, handler))

    def metered(self, name: str, traffic: Traffic, handler: Handler) -> Handler:
        instruments = self.instruments
        return Meter(
            name, traffic, self.capacity, instruments.report, instruments.report_all, handler, self.clock
        ).handle

    def with_response_edits(self, route: RouteSettings, handler: Handler) -> Handler:
        return EditResponse(route.headers.response, handler).handle if route.headers.response else handler
