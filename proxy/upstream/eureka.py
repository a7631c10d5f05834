"""Talks to a Eureka registry, over its REST interface."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import quote

lazy import aiohttp

from proxy.config.addresses import EndpointUrl, join_authority, parse_authority
from proxy.config.eureka import EurekaApp
from proxy.http.certificates import certificates_of
from proxy.upstream.dns import LookupFailed, ResolvedUrl, is_address

log = logging.getLogger(__name__)

_TIMEOUT = 5.0  # For each server.
_CONNECT_TIMEOUT = 2.0
_LARGEST_ANSWER = 16 * 2**20  # An instance takes about a kilobyte.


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


async def find_instances(app: EurekaApp) -> list[Instance]:
    """Every instance, whatever its status. Raises LookupFailed.

    It is a failure too if there is none, since a registry that has restarted says that of every application.
    """
    status, body = await ask(app, "GET")
    if status == 404:
        raise LookupFailed("the registry knows no such application; check `app`, and the path in `url`")
    try:
        records = json.loads(body)["application"]["instance"]
    except ValueError, LookupError, TypeError, RecursionError:
        raise LookupFailed("the answer is not an application in Eureka's JSON") from None
    # Old servers write a list of one as that one alone.
    if instances := list(_read_instances(records if isinstance(records, list) else [records])):
        return instances
    raise LookupFailed("the registry lists no valid instance")


async def ask(app: EurekaApp, method: str, instance: str = "", record: object = None) -> tuple[int, bytes]:
    """The first 2xx or 404 that one of the servers gives. Raises LookupFailed."""
    path = "/".join(quote(part, safe=":") for part in ("apps", app.app.upper(), instance) if part)
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT, sock_connect=_CONNECT_TIMEOUT)
    problems = []
    async with aiohttp.ClientSession(timeout=timeout, headers={"Accept": "application/json"}) as session:
        for server in app.url:
            url = f"{server.get_secret_value().rstrip('/')}/{path}"
            secure: dict[str, Any] = {}
            if url.lower().startswith("https:"):
                secure = {"ssl": _context(app), "server_hostname": app.tls.server_name}
            try:
                async with session.request(
                    method, url, json=record, allow_redirects=False, **secure
                ) as answer:
                    if not (200 <= answer.status < 300 or answer.status == 404):
                        problems.append(f"answered {answer.status}")
                        continue
                    body = bytearray()
                    async for piece in answer.content.iter_any():
                        body += piece
                        if len(body) > _LARGEST_ANSWER:
                            raise LookupFailed("the registry's answer is larger than 16MiB")
                    return answer.status, body.take_bytes()
            # In fixed words, since the errors' own may quote the URL with its password.
            except TimeoutError:
                problems.append("did not answer in time")
            except aiohttp.ClientSSLError:
                problems.append("failed the TLS handshake")
            except aiohttp.ClientError, OSError, ValueError:
                problems.append("could not be reached")
    raise LookupFailed(f"the registry {', and the next '.join(problems)}")


# Keeps them from one request to the next.
_certificates = lru_cache(maxsize=32)(certificates_of)


def _context(app: EurekaApp) -> object:
    context = _certificates(app.tls).current()
    if context is None:
        raise LookupFailed("the certificate files cannot be read")
    return context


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
