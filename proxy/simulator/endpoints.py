"""Modelled endpoints, in the place of the connection pools behind a policy's routes."""

import asyncio
from collections.abc import Callable, Mapping

from proxy.config.addresses import EndpointUrl
from proxy.config.fallback import ExpectSettings
from proxy.config.match import MatchSettings
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.config.upstream import UpstreamSettings
from proxy.messages import (
    NO_HEADERS,
    BrokenStream,
    Call,
    Caller,
    Failure,
    Headers,
    Outcome,
    Request,
    Response,
    Stream,
)
from proxy.messages.reasons import BAD_BODY, CONNECT, RESET, TIMEOUT
from proxy.simulator.model import GOOD_BODY, WRONG_BODY, EndpointModel, Reply
from proxy.simulator.scenario import Scenario
from proxy.simulator.traffic import Callers
from proxy.upstream.client import Client

_HEALTH_PATH = b"/simulated-health"
_EVENTS = Headers.of([(b"Content-Type", b"text/event-stream")])
_EXPECT = ExpectSettings.model_validate({"json": {"ok": True}})


class _Body(Stream):
    """A piece at every interval, until the reply ends or is cut."""

    def __init__(self, reply: Reply, every: float, call: Call) -> None:
        super().__init__(None)
        self._left = reply.lasts
        self._cut = reply.cut
        self._every = every
        self._call = call

    async def read(self) -> bytes:
        if self.broken is None and self._left > 0:
            gap, idle = min(self._every, self._left), self._call.timeouts.idle
            await asyncio.sleep(min(gap, idle))
            self._left -= gap
            if gap > idle:
                self.broken = BrokenStream(TIMEOUT, "Simulated")
            elif self._left > 0:
                return b":\n\n"
            elif self._cut:
                self.broken = BrokenStream(RESET, "Simulated")
        if self.broken is not None:
            raise self.broken
        self.finished = True
        return b""


class ModelledClient(Client):
    """`kinds` says which callers are behind each connection. A call from elsewhere is one of the first."""

    def __init__(
        self, model: EndpointModel, kinds: Mapping[Caller, Callers], on_request: Callable[[float], None]
    ) -> None:
        self._model = model
        self._kinds = kinds
        self._main = next(iter(kinds.values()))
        self._on_request = on_request
        self._clock = asyncio.get_running_loop().time

    async def send(self, request: Request, call: Call, host: bytes, started: float, fresh: bool) -> Outcome:
        now = self._clock()
        callers = self._kinds.get(call.caller, self._main)
        if request.target == _HEALTH_PATH:
            reply = self._model.health(now)
        else:
            reply = self._model.attempt(now, callers)
            if reply.reason != CONNECT:
                self._on_request(now)
        if reply.after > (left := call.attempt_deadline(started) - now):
            reply = Reply(TIMEOUT, left)
        await asyncio.sleep(reply.after)
        if reply.lasts:
            return Response(200, _EVENTS if callers.stream else NO_HEADERS, _Body(reply, callers.every, call))
        if reply.reason == BAD_BODY:
            return Response(200, NO_HEADERS, WRONG_BODY)
        if reply.reason.isdigit():
            return Response(int(reply.reason), NO_HEADERS, GOOD_BODY)
        return Failure(reply.reason, "Simulated", sent=reply.reason != CONNECT)

    async def reach(self, timeout: float) -> Failure | None:
        return Failure(CONNECT, "Simulated") if self._model.refuses(self._clock()) else None


class ModelledUpstreams:
    """A policy whose every call goes to one route, and whose every endpoint is a model.

    That route's upstream plays the scenario. Others, which only its fallbacks reach, stay healthy.
    A route that expects a body gets the one that it expects, unless a fault makes it wrong.
    """

    def __init__(
        self,
        policy: Policy,
        tried: RouteSettings,
        scenario: Scenario,
        seed: int,
        on_request: Callable[[float], None],
    ) -> None:
        self.models = scenario.models(seed)
        self._clients: dict[EndpointUrl, Client] = {}
        self.kinds = {Caller(): each for each in scenario.callers}
        healthy = Scenario(scenario.callers, scenario.duration)
        checks_bodies = any(episode.wrong for episode in scenario.episodes)
        upstreams: dict[str, UpstreamSettings] = {}
        routes = []
        for route in sorted(policy.routes, key=lambda route: route is not tried):
            name, settings = policy.upstream_of(route)
            if name not in upstreams:
                if route is tried:
                    urls = [self._add(ModelledClient(model, self.kinds, on_request)) for model in self.models]
                else:
                    urls = [self._add(ModelledClient(healthy.models(seed)[0], self.kinds, lambda now: None))]
                upstreams[name] = _offline(settings, urls)
            match = MatchSettings() if route is tried else None
            expect = _EXPECT if route.expect and checks_bodies else None
            routes.append(route.model_copy(update={"match": match, "upstream": name, "expect": expect}))
        self.policy = policy.model_copy(update={"routes": tuple(routes), "upstreams": upstreams})

    def client(self, url: EndpointUrl, settings: UpstreamSettings) -> Client:
        return self._clients[url]

    def _add(self, client: Client) -> EndpointUrl:
        url = EndpointUrl.parse(f"http://127.0.0.1:{len(self._clients) + 1}")
        self._clients[url] = client
        return url


def _offline(settings: UpstreamSettings, urls: list[EndpointUrl]) -> UpstreamSettings:
    """Keeps what shapes the choice of an endpoint, and nothing that needs a network."""
    asked = {"path": _HEALTH_PATH.decode(), "status": frozenset({"200"})}
    health = settings.health and settings.health.model_copy(update=asked)
    return UpstreamSettings(endpoints=tuple(urls), eject=settings.eject, health=health)
