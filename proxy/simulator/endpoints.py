"""Modelled endpoints, in the place of the connection pools behind a policy's routes."""

import asyncio
from collections.abc import Callable

from proxy.config.addresses import EndpointUrl
from proxy.config.match import MatchSettings
from proxy.config.policy import Policy
from proxy.config.route import RouteSettings
from proxy.config.upstream import UpstreamSettings
from proxy.messages import NO_HEADERS, Call, Failure, Outcome, Request, Response
from proxy.messages.reasons import CONNECT, TIMEOUT
from proxy.simulator.scenario import EndpointModel, Scenario
from proxy.upstream.client import Client

_HEALTH_PATH = b"/simulated-health"


class ModelledClient(Client):
    def __init__(self, model: EndpointModel, on_request: Callable[[float], None]) -> None:
        self._model = model
        self._on_request = on_request
        self._clock = asyncio.get_running_loop().time

    async def send(self, request: Request, call: Call, host: bytes, started: float, fresh: bool) -> Outcome:
        now = self._clock()
        if request.target == _HEALTH_PATH:
            reason, after = self._model.health(now)
        else:
            reason, after = self._model.attempt(now)
            if reason != CONNECT:
                self._on_request(now)
        if after > (left := call.attempt_deadline(started) - now):
            reason, after = TIMEOUT, left
        await asyncio.sleep(after)
        if reason.isdigit():
            return Response(int(reason), NO_HEADERS, b"{}")
        return Failure(reason, "Simulated", sent=reason != CONNECT)

    async def reach(self, timeout: float) -> Failure | None:
        return Failure(CONNECT, "Simulated") if self._model.refuses(self._clock()) else None


class ModelledUpstreams:
    """A policy whose every call goes to one route, and whose every endpoint is a model.

    That route's upstream plays the scenario. Others, which only its fallbacks reach, stay healthy.
    Every body counts as the one that its route expects.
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
        healthy = Scenario(scenario.rate, scenario.latency, scenario.duration)
        upstreams: dict[str, UpstreamSettings] = {}
        routes = []
        for route in sorted(policy.routes, key=lambda route: route is not tried):
            name, settings = policy.upstream_of(route)
            if name not in upstreams:
                if route is tried:
                    urls = [self._add(ModelledClient(model, on_request)) for model in self.models]
                else:
                    urls = [self._add(ModelledClient(healthy.models(seed)[0], lambda now: None))]
                upstreams[name] = _offline(settings, urls)
            match = MatchSettings() if route is tried else None
            routes.append(route.model_copy(update={"match": match, "upstream": name, "expect": None}))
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
