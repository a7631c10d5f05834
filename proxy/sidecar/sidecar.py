"""Wires a policy to listeners, routes and upstreams."""

import asyncio
import logging
import time
from functools import partial
from random import Random

from pydantic import SecretStr

from proxy.capacity.admission import CPU, Capacity
from proxy.capacity.backlog import Backlog
from proxy.capacity.descriptors import Descriptors, allowed_for_calls
from proxy.config.addresses import EndpointUrl, ListenAddress
from proxy.config.policy import Policy
from proxy.config.upstream import UpstreamSettings
from proxy.http.frontend import Frontend, Limits
from proxy.http.listener import Listener
from proxy.messages import Allowance
from proxy.routing.table import Routes
from proxy.sidecar.restart import listener_key
from proxy.sidecar.shutdown import close_in_turn
from proxy.sidecar.sockets import StartError, bind, bound_address
from proxy.sidecar.stores import OwnedStores
from proxy.store_errors import StoreError
from proxy.telemetry.logs import log_transition
from proxy.telemetry.reloads import Reloads
from proxy.telemetry.telemetry import Telemetry
from proxy.timing import Clock
from proxy.upstream.client import Client
from proxy.upstream.pool import Pool
from proxy.upstream.registration import Registrations

log = logging.getLogger(__name__)


class Sidecar:
    def __init__(
        self,
        policy: Policy,
        telemetry: Telemetry | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        self.policy = policy
        self.clock = clock
        self.listeners: list[Listener] = []
        self.addresses: dict[str, ListenAddress] = {}  # As bound, by listener.
        self.telemetry = telemetry or Telemetry()
        self.reloads = Reloads()
        self.registrations = Registrations()
        self.admin_port: int | None = None  # As bound. Registrations name it, for the fleet view.
        self.token: SecretStr | None = None
        self.stop_wanted = asyncio.Event()  # Whoever started the sidecar then shuts it down.
        allowance = Allowance(policy.limits.buffers)
        self.frontend = Frontend(_limits(policy), allowance, clock)
        self.stores = OwnedStores(clock)
        descriptors = Descriptors(
            allowed_for_calls(len(policy.listen)), lambda: self.frontend.connections, self.frontend.evict_idle
        )
        self.frontend.descriptors = descriptors
        self.capacity = Capacity(allowance, clock, descriptors)
        self.routes = Routes(
            self._client, self.stores, allowance, log_transition, clock, Random(), capacity=self.capacity
        )

    @property
    def is_ready(self) -> bool:
        """Never depends on upstreams: a sidecar that is out of service could serve no fallback."""
        return bool(self.listeners) and not self.frontend.draining

    @property
    def running_calls(self) -> int:
        return sum(listener.running_calls for listener in self.listeners)

    @property
    def open_streams(self) -> int:
        """The running calls that may never end."""
        return sum(listener.open_streams for listener in self.listeners)

    async def start(self) -> None:
        """Raises StartError."""
        listeners = []
        try:
            for name, settings in self.policy.listen.items():
                key = listener_key(self.policy, name)
                listeners.append(Listener(name, bind(settings.address, key), self.frontend, settings.tls))
            await self.apply(self.policy)
        except (StartError, StoreError) as error:
            for listener in listeners:
                listener.socket.close()
            raise StartError(str(error)) from None
        for listener in listeners:
            self.addresses[listener.name] = bound_address(listener.socket)
            await listener.start()
        self.listeners = listeners
        on_overload = partial(self.capacity.note_shortage, CPU)
        self.capacity.lag.start([Backlog(each, on_overload).tend for each in listeners])
        self.registrations.apply(self.policy.listen, self.addresses, self.admin_port)

    async def apply(self, policy: Policy) -> None:
        """Puts a policy in force for the calls that come next. Raises StoreError, having changed nothing."""
        router = await self.stores.load(policy, self.routes, self.telemetry.instruments(policy.log))
        self.policy = policy
        self.frontend.handler = router.handle
        self.frontend.limits = _limits(policy)
        self.frontend.trusted_proxies = policy.trusted_proxies
        self.frontend.allowance.limit = policy.limits.buffers
        self.telemetry.configure(policy.log)
        if policy.admin is not None:  # The port stays open until a restart, and must stay guarded.
            self.token = policy.admin.token
        for listener in self.listeners:
            listener.set_tls(policy.listen[listener.name].tls)
        if self.listeners:
            self.registrations.apply(policy.listen, self.addresses, self.admin_port)

    def drain(self) -> None:
        """Tells load balancers and callers to go elsewhere, and goes on serving."""
        if not self.frontend.draining:
            self.frontend.draining = True
            self.registrations.withdraw()
            log.info("draining")

    async def wind_down(self) -> None:
        """Lets running calls finish, as the policy says. What is left is for `cut_calls`."""
        settings = self.policy.shutdown
        self.drain()
        await asyncio.sleep(settings.delay)
        loopback = [each for each in self.listeners if self.addresses[each.name].is_loopback]
        outer = [each for each in self.listeners if each not in loopback]
        await close_in_turn(outer, loopback, settings, self.clock)

    async def cut_calls(self) -> int:
        """Closes every connection at once, and says how many calls that cut, less the open streams."""
        return sum([await listener.abort() for listener in self.listeners])

    async def abort(self) -> None:
        await self.cut_calls()
        await self.registrations.close()
        await self.stores.close()
        self.routes.close()
        self.capacity.lag.stop()

    def _client(self, url: EndpointUrl, settings: UpstreamSettings) -> Client:
        return Pool(url, settings, lambda: self.frontend.limits.header, self.capacity, self.clock)


def _limits(policy: Policy) -> Limits:
    limits = policy.limits
    return Limits(
        limits.header, limits.header_timeout, limits.connections, limits.replay_body, limits.streams
    )
