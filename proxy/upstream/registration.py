"""Lists listeners in Eureka, renews their leases, and withdraws them."""

import asyncio
import contextlib
import logging
import math
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from proxy.config.addresses import ListenAddress
from proxy.config.eureka import RegistrationSettings
from proxy.config.listeners import ListenerSettings
from proxy.upstream.dns import LookupFailed, is_address, resolve
from proxy.upstream.eureka_peers import Peers, Unusable

log = logging.getLogger(__name__)

ADMIN_PORT_KEY = "sidefuse.admin_port"  # In the metadata, for the fleet view.

_RETRY = 2.0
_WITHDRAWAL_TIME = 2.0  # That an exit waits for.


@dataclass(frozen=True)
class _Listing:
    settings: RegistrationSettings
    address: ListenAddress  # As bound.
    secure: bool
    admin_port: int | None


@dataclass(frozen=True)
class _Entry:
    """What the registry may hold."""

    listing: _Listing
    id: str
    peers: Peers


class Registrations:
    """None of this can hold up traffic: a registry that is down is tried again in the background."""

    def __init__(self) -> None:
        self._leases: dict[str, _Lease] = {}
        self._withdrawn = False

    @property
    def listed(self) -> dict[str, bool]:
        """For each listener that is to be in the registry, whether its last heartbeat was taken."""
        return {name: lease.is_listed for name, lease in self._leases.items() if lease.wanted is not None}

    def apply(
        self,
        listeners: Mapping[str, ListenerSettings],
        addresses: Mapping[str, ListenAddress],
        admin_port: int | None = None,
    ) -> None:
        """To be called once the listeners accept connections, and after each reload."""
        if self._withdrawn:
            return
        wanted = {
            name: _Listing(listener.eureka, addresses[name], listener.tls is not None, admin_port)
            for name, listener in listeners.items()
            if listener.eureka is not None and name in addresses
        }
        self._leases = {name: lease for name, lease in self._leases.items() if not lease.task.done()}
        for name in wanted.keys() - self._leases.keys():
            self._leases[name] = _Lease(name)
        for name, lease in self._leases.items():
            lease.want(wanted.get(name))

    def withdraw(self) -> None:
        """For good. It returns at once."""
        self.apply({}, {})
        self._withdrawn = True

    async def close(self) -> None:
        """Withdraws, and waits a little for the registry to hear of it."""
        self.withdraw()
        if tasks := [lease.task for lease in self._leases.values()]:
            await asyncio.wait(tasks, timeout=_WITHDRAWAL_TIME)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


class _Lease:
    """One task makes every request in turn, so that a withdrawal cannot overtake a registration."""

    def __init__(self, listener: str) -> None:
        self.wanted: _Listing | None = None
        self.is_listed = False
        self._about = {"listener": listener}
        self._sent: _Entry | None = None
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def want(self, listing: _Listing | None) -> None:
        if listing != self.wanted:
            self.wanted = listing
            self._changed.set()

    async def _run(self) -> None:
        failing = False
        while self.wanted is not None or self._sent is not None:
            self._changed.clear()
            wanted = self.wanted
            try:
                await (self._withdraw() if wanted is None else self._renew(wanted))
                failing = False
            except LookupFailed as error:
                if not failing:
                    log.warning("Eureka not updated", extra={**self._about, "detail": str(error)})
                failing, self.is_listed = True, False
            pause = min(_RETRY if failing else math.inf, wanted.settings.every if wanted else math.inf)
            if pause != math.inf:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), pause)

    async def _renew(self, listing: _Listing) -> None:
        sent, settings = self._sent, listing.settings
        is_current = sent is not None and sent.listing == listing
        if sent and is_current and self.is_listed and await self._beat(sent):
            return
        instance_id, record = await _describe(listing)
        if sent and (sent.listing.settings.url, sent.id) != (settings.url, instance_id):
            with contextlib.suppress(LookupFailed):  # A registry that is gone must not block the new one.
                await self._withdraw()
        peers = sent.peers if sent and is_current else Peers(settings)
        self._sent = _Entry(listing, instance_id, peers)
        await peers.ask("POST", _require_success, record={"instance": record})
        self.is_listed = True
        log.info("registered in Eureka", extra={**self._about, "instance": instance_id})

    async def _beat(self, entry: _Entry) -> bool:
        """False if the server has forgotten the instance. A server that hangs holds up no withdrawal."""
        beat = asyncio.create_task(entry.peers.ask("PUT", lambda status, _: status != 404, entry.id))
        change = asyncio.create_task(self._changed.wait())
        try:
            await asyncio.wait([beat, change], return_when=asyncio.FIRST_COMPLETED)
            return not beat.done() or beat.result()
        finally:
            beat.cancel()
            change.cancel()

    async def _withdraw(self) -> None:
        if (sent := self._sent) is not None:
            self.is_listed = False
            await sent.peers.delete(sent.id)
            self._sent = None
            log.info("withdrawn from Eureka", extra={**self._about, "instance": sent.id})


def _require_success(status: int, _body: bytes) -> None:
    if status == 404:
        raise Unusable("answered 404 (check the path in `url`)")


async def _describe(listing: _Listing) -> tuple[str, dict[str, object]]:
    """The instance's id, and its record."""
    settings = listing.settings
    ip = await _own_address(listing)
    host, port = settings.host or ip, settings.port or listing.address.port
    instance_id = f"{host}:{settings.app.lower()}:{port}"
    admin = {} if listing.admin_port is None else {ADMIN_PORT_KEY: str(listing.admin_port)}
    return instance_id, {
        "instanceId": instance_id,
        "app": settings.app.upper(),
        "hostName": host,
        "ipAddr": ip,
        "status": "UP",
        "port": {"$": port, "@enabled": str(not listing.secure).lower()},
        "securePort": {"$": port, "@enabled": str(listing.secure).lower()},
        # Spring Cloud finds a service by these.
        "vipAddress": settings.app,
        "secureVipAddress": settings.app,
        "dataCenterInfo": {
            "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo",
            "name": "MyOwn",
        },
        "leaseInfo": {
            "renewalIntervalInSecs": math.ceil(settings.every),
            "durationInSecs": 3 * math.ceil(settings.every),
        },
        "metadata": admin | settings.metadata,
        "lastDirtyTimestamp": str(int(time.time() * 1000)),
    }


async def _own_address(listing: _Listing) -> str:
    """For a listener on every address, the one from which this host reaches the registry."""
    for host in (listing.settings.host or "", listing.address.host):
        if is_address(host) and not ip_address(host).is_unspecified:
            return host
    for server in listing.settings.url:
        with contextlib.suppress(LookupFailed):
            addresses = await resolve(urlsplit(server.get_secret_value()).hostname or "")
            for address in sorted(addresses, key=lambda address: ":" in address):
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
                    probe.connect((address, 1))  # Picks a route, and sends nothing.
                    return str(probe.getsockname()[0])
    raise LookupFailed("the registry could not be reached")
