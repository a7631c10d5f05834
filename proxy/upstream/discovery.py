"""Keeps an upstream's endpoints current: the policy or Eureka gives URLs, and DNS their addresses.

Nothing here is on a call's path, and a lookup that fails leaves the last known endpoints in place.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from proxy.config.addresses import EndpointUrl
from proxy.config.eureka import EurekaSettings
from proxy.config.upstream import UpstreamSettings
from proxy.messages import Failure
from proxy.messages.reasons import CONNECT
from proxy.timing import Clock, Signal
from proxy.upstream.dns import LookupFailed, Resolver, needs_lookup, spread
from proxy.upstream.eureka import find_instances
from proxy.upstream.eureka_peers import Peers
from proxy.upstream.watch import Watch

log = logging.getLogger(__name__)


class Discovery:
    def __init__(
        self,
        upstream: str,
        resolver: Resolver,
        on_endpoints: Callable[[Sequence[EndpointUrl]], None],
        clock: Clock,
    ) -> None:
        self.authorities: frozenset[bytes] = frozenset()  # Of every URL, resolved or not.
        self.is_pending = False  # Whether there is no endpoint yet, and a first lookup may still bring one.
        self.failures = 0  # Lookups that failed.
        self._upstream = upstream
        self._resolver = resolver
        self._on_endpoints = on_endpoints
        self._decided = Signal(clock)
        self._settings: UpstreamSettings | None = None
        self._registry: Watch[EndpointUrl] | None = None
        self._names: dict[str, Watch[str]] = {}
        self._endpoints: list[EndpointUrl] = []

    @property
    def is_failing(self) -> bool:
        """Whether some endpoints are only the last known, or missing."""
        return any(watch.is_failing for watch in self._watches())

    def configure(self, settings: UpstreamSettings) -> None:
        """What is known of the names and the application that stay is kept, as DNS or Eureka may be down."""
        old, self._settings = self._settings, settings
        if old is None or (old.eureka, old.tls is None) != (settings.eureka, settings.tls is None):
            self._watch_registry(old, settings)
        self._update()

    async def wait_for_first_answer(self, deadline: float) -> None:
        if self.is_pending:
            await self._decided.wait(deadline)

    def hurry(self) -> None:
        for watch in self._watches():
            watch.hurry()

    def explain_none(self) -> Failure:
        """Why there is no endpoint."""
        if not self._names:
            return Failure(CONNECT, "The upstream has no endpoints", error="destination_not_found")
        if self.is_pending:
            return Failure(CONNECT, "The upstream's name did not resolve in time", error="dns_timeout")
        return Failure(CONNECT, "The upstream's name did not resolve", error="dns_error")

    def close(self) -> None:
        for watch in self._watches():
            watch.close()
        self.is_pending = False
        self._decided.notify()

    def _watches(self) -> list[Watch[str] | Watch[EndpointUrl]]:
        return [*self._names.values(), *([self._registry] if self._registry else [])]

    def _watch_registry(self, old: UpstreamSettings | None, settings: UpstreamSettings) -> None:
        before, self._registry = self._registry, None
        if before is not None:
            before.close()
        if (eureka := settings.eureka) is None:
            return
        tls_only = settings.tls is not None
        about = {"upstream": self._upstream, "eureka_app": eureka.app}
        look_up = partial(_registered_urls, eureka, Peers(eureka), tls_only)
        self._registry = Watch(look_up, eureka.every, self._update, self._count_failure, about)
        if before and before.answer and old and old.eureka and old.eureka.app == eureka.app:
            self._registry.answer = frozenset(
                url for url in before.answer if url.scheme == "https" or not tls_only
            )

    def _update(self) -> None:
        assert self._settings is not None
        urls = sorted(self._registry.answer or (), key=str) if self._registry else self._settings.endpoints
        self._watch_names({url.host for url in urls if needs_lookup(url)}, self._settings.dns.every)
        endpoints: list[EndpointUrl] = []
        for url in urls:
            endpoints += spread(url, self._names[url.host].answer or ()) if needs_lookup(url) else [url]
        if self._endpoints and self._watches() and set(endpoints) != set(self._endpoints):
            log.info("endpoints changed", extra={"upstream": self._upstream, "endpoints": len(endpoints)})
        self._endpoints = endpoints
        self.authorities = frozenset(url.authority.encode() for url in urls)
        self.is_pending = not endpoints and any(watch.is_pending for watch in self._watches())
        self._on_endpoints(endpoints)
        if not self.is_pending:
            self._decided.notify()

    def _watch_names(self, names: set[str], every: float) -> None:
        for name in self._names.keys() - names:
            self._names.pop(name).close()
        for name in names - self._names.keys():
            about = {"upstream": self._upstream, "host": name}
            self._names[name] = Watch(
                partial(self._resolve, name), every, self._update, self._count_failure, about
            )
        for watch in self._names.values():
            if watch.every != every:
                watch.every = every
                watch.hurry()

    async def _resolve(self, name: str) -> frozenset[str]:
        if addresses := await self._resolver(name):
            return frozenset(addresses)
        raise LookupFailed("the name has no address")

    def _count_failure(self) -> None:
        self.failures += 1


async def _registered_urls(settings: EurekaSettings, peers: Peers, tls_only: bool) -> frozenset[EndpointUrl]:
    """If every instance is listed as down there are none: that is knowledge, and no failure."""
    serving = [instance for instance in await find_instances(peers) if instance.status == "UP"]
    urls = [instance.url(by_ip=settings.connect_to == "ip") for instance in serving]
    usable = frozenset(url for url in urls if url is not None and (url.scheme == "https" or not tls_only))
    if serving and not usable:
        raise LookupFailed(f"no instance has {'a secure' if tls_only else 'an enabled'} port")
    return usable
