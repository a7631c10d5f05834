"""Where members are to be found: in a list, in DNS or in Eureka."""

import logging
from dataclasses import dataclass, replace
from typing import Final

from pydantic import TypeAdapter

from proxy.config.addresses import EndpointUrl
from proxy.config.fleet import MemberAccess, RegistrySettings
from proxy.config.units import Name
from proxy.upstream.dns import addresses_of, resolve, spread
from proxy.upstream.eureka import Instance, find_instances
from proxy.upstream.eureka_peers import Peers
from proxy.upstream.registration import ADMIN_PORT_KEY

log = logging.getLogger(__name__)

_MANAGEMENT_PORT_KEY: Final = "management.port"  # Spring Cloud's, for the actuator.

NAME: Final[TypeAdapter[str]] = TypeAdapter(Name)


@dataclass(frozen=True)
class Target:
    cluster: str
    url: EndpointUrl
    access: MemberAccess
    address: str = ""  # Where to connect, if the URL's host has been resolved.

    @property
    def is_hystrix(self) -> bool:
        return self.url.path.endswith(".stream")

    @property
    def dialled(self) -> EndpointUrl:
        return replace(self.url, host=self.address or self.url.host)

    @property
    def name(self) -> str:
        return self.dialled.authority + self.url.path


async def in_dns(named: Target) -> frozenset[Target]:
    """Raises LookupFailed."""
    hosts = spread(named.url, await resolve(named.url.host))
    return frozenset(replace(named, address=addresses_of(host)[0]) for host in hosts)


async def in_eureka(settings: RegistrySettings, peers: Peers) -> frozenset[Target]:
    """Whatever their status: an instance that takes no calls may still make them. Raises LookupFailed."""
    targets = set()
    for instance in await find_instances(peers):
        try:
            cluster = NAME.validate_python(
                instance.metadata.get(settings.cluster_key) or settings.app.lower()
            )
            address = instance.ip if settings.connect_to == "ip" else ""
            targets.add(Target(cluster, _url_of(instance, settings), settings, address))
        except ValueError:
            log.warning("instance skipped: its cluster or port is not valid", extra={"instance": instance.id})
    return frozenset(targets)


def _url_of(instance: Instance, settings: RegistrySettings) -> EndpointUrl:
    metadata = instance.metadata
    if ADMIN_PORT_KEY in metadata or settings.hystrix_path is None:
        return EndpointUrl("http", instance.host, _port(metadata.get(ADMIN_PORT_KEY, settings.admin_port)))
    if (own := instance.url(by_ip=False)) is None:
        raise ValueError
    return replace(own, port=_port(metadata.get(_MANAGEMENT_PORT_KEY, own.port)), path=settings.hystrix_path)


def _port(written: str | int) -> int:
    if not 0 < (port := int(written)) <= 65535:
        raise ValueError
    return port
