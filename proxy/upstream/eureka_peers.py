"""Sends requests to the servers of one Eureka registry.

They fail over as in Netflix's client (RetryableEurekaHttpClient and SessionedEurekaHttpClient): a server
is kept while it works, one that failed is tried last, and the choice is made anew about every 20 minutes.
"""

import asyncio
import random
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pydantic import SecretStr
lazy import aiohttp

from proxy.config.eureka import EurekaApp
from proxy.http.certificates import certificates_of
from proxy.timing import NEVER, Clock
from proxy.upstream.dns import LookupFailed

_TIMEOUT = 5.0  # For each server.
_CONNECT_TIMEOUT = 2.0
_LARGEST_ANSWER = 16 * 2**20  # An instance takes about a kilobyte.
_SESSION = 20 * 60.0

# Keeps them from one request to the next.
_certificates = lru_cache(maxsize=32)(certificates_of)


class Unusable(Exception):
    """What one server did, in fixed words: an error's own may quote the URL with its password."""


class Peers:
    def __init__(self, app: EurekaApp, clock: Clock = time.monotonic) -> None:
        self._app = app
        self._clock = clock
        self._order: list[SecretStr] = []
        self._session_ends = -NEVER

    async def ask[T](
        self, method: str, read: Callable[[int, bytes], T], instance: str = "", record: object = None
    ) -> T:
        """`read` gets each 2xx or 404, and raises Unusable to try the next server. Raises LookupFailed."""
        if self._clock() >= self._session_ends:
            self._session_ends = self._clock() + _SESSION * random.uniform(0.5, 1.5)
            self._order = list(self._app.url)
        problems = []
        for server in list(self._order):
            try:
                return read(*await self._request(server, method, instance, record))
            except Unusable as problem:
                problems.append(str(problem))
                self._order.remove(server)
                self._order.append(server)
        raise _all_failed(problems)

    async def delete(self, instance: str) -> None:
        """At all servers at once, since an exit cannot wait for each to time out. Raises LookupFailed."""
        requests = [
            asyncio.create_task(self._request(server, "DELETE", instance)) for server in self._app.url
        ]
        problems = []
        try:
            for request in asyncio.as_completed(requests):
                try:
                    if (await request)[0] != 404:
                        return  # It tells the others.
                except Unusable as problem:
                    problems.append(str(problem))
        finally:
            for each in requests:
                each.cancel()
            await asyncio.gather(*requests, return_exceptions=True)
        if len(problems) == len(requests):
            raise _all_failed(problems)

    async def _request(
        self, server: SecretStr, method: str, instance: str, record: object = None
    ) -> tuple[int, bytes]:
        app = self._app
        path = "/".join(quote(part, safe=":") for part in ("apps", app.app.upper(), instance) if part)
        url = f"{server.get_secret_value().rstrip('/')}/{path}"
        secure: dict[str, Any] = {}
        if url.lower().startswith("https:"):
            if (context := _certificates(app.tls).current()) is None:
                raise Unusable("was not asked, as the certificate files cannot be read")
            secure = {"ssl": context, "server_hostname": app.tls.server_name}
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT, sock_connect=_CONNECT_TIMEOUT)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers={"Accept": "application/json"}) as session,
                session.request(method, url, json=record, allow_redirects=False, **secure) as answer,
            ):
                if not (200 <= answer.status < 300 or answer.status == 404):
                    raise Unusable(f"answered {answer.status}")
                body = bytearray()
                async for piece in answer.content.iter_any():
                    body += piece
                    if len(body) > _LARGEST_ANSWER:
                        raise Unusable("answered with more than 16MiB")
                return answer.status, body.take_bytes()
        except TimeoutError:
            raise Unusable("did not answer in time") from None
        except aiohttp.ClientSSLError:
            raise Unusable("failed the TLS handshake") from None
        except aiohttp.ClientError, OSError, ValueError:
            raise Unusable("could not be reached") from None


def _all_failed(problems: list[str]) -> LookupFailed:
    return LookupFailed(f"the registry {', and the next '.join(problems)}")
