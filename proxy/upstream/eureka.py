"""Reads an application's instances from a Eureka registry."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from proxy.config.addresses import EndpointUrl, join_authority, parse_authority
from proxy.upstream.dns import ResolvedUrl, is_address
from proxy.upstream.eureka_peers import Peers, Unusable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Instance:
    id: str
    host: str
    ip: str  # Empty if the registry holds no valid one.
    port: int | None  # None unless it is enabled.
    secure_port: int | None
    status: str  # UP, DOWN, STARTING, OUT_OF_SERVICE or UNKNOWN.
    metadata: dict[str, str]

    def url(self, by_ip: bool) -> EndpointUrl | None:
        """Its secure port if it has one. `by_ip` spares the lookup of a name that DNS may not know."""
        scheme: Literal["http", "https"] = "https" if self.secure_port else "http"
        if (port := self.secure_port or self.port) is None:
            return None
        if by_ip and self.ip and not is_address(self.host):
            return ResolvedUrl(scheme, self.host, port, addresses=(self.ip,))
        return EndpointUrl(scheme, self.host, port)


async def find_instances(peers: Peers) -> list[Instance]:
    """Every instance, whatever its status. Raises LookupFailed.

    It is a failure too if there is none, since a registry that has restarted says that of every application.
    """
    return await peers.ask("GET", _read_application)


def _read_application(status: int, body: bytes) -> list[Instance]:
    if status == 404:
        raise Unusable("knows no such application (check `app`, and the path in `url`)")
    try:
        records = json.loads(body)["application"]["instance"]
    except ValueError, LookupError, TypeError, RecursionError:
        raise Unusable("answered with no application in Eureka's JSON") from None
    # Old servers write a list of one as that one alone.
    if instances := list(_read_instances(records if isinstance(records, list) else [records])):
        return instances
    raise Unusable("lists no valid instance")


def _read_instances(records: list[Any]) -> Iterator[Instance]:
    """Anyone may have registered, so one bad record must not hide the others."""
    for record in records:
        try:
            host, ip = _host(record["hostName"]), str(record.get("ipAddr"))
            metadata = record.get("metadata") or {}
            yield Instance(
                id=str(record.get("instanceId") or host),
                host=host,
                ip=ip if is_address(ip) and "%" not in ip else "",
                port=_port(record.get("port")),
                secure_port=_port(record.get("securePort")),
                status=str(record.get("status")).upper(),
                metadata={key: str(value) for key, value in metadata.items() if key != "@class"},
            )
        except ValueError, LookupError, TypeError, AttributeError, OverflowError:
            log.debug("skipped a malformed Eureka instance")


def _host(name: str) -> str:
    """Checked as a policy's would be, since it goes into the Host header."""
    if "%" in name:  # An IPv6 zone may be any text, and means nothing on another machine.
        raise ValueError
    return parse_authority(name if name.startswith("[") else join_authority(name, None))[0]


def _port(field: Any) -> int | None:
    if field is None or str(field.get("@enabled")).lower() != "true":
        return None
    port = int(field["$"])
    return port if 0 < port <= 65535 else None
