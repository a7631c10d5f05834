"""Requests to one member. Whatever goes wrong becomes a Trouble, in fixed words that hold no secret."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

import aiohttp
from aiohttp.typedefs import Query

from proxy.fleet.targets import Target
from proxy.http.certificates import certificates_of

UNREACHABLE: Final = "unreachable"
SILENT: Final = "silent"
REFUSED: Final = "refused"
GARBLED: Final = "garbled"

PATIENCE: Final = 5.0
_LARGEST_ANSWER: Final = 16 * 2**20  # A busy route takes one or two kilobytes.


class Trouble(Exception):
    def __init__(self, state: str, detail: str) -> None:
        self.state = state
        self.detail = detail


def new_session() -> aiohttp.ClientSession:
    """With no limit on connections, since members that hang must not take the others' turn."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
        auto_decompress=False,
    )


class MemberClient:
    def __init__(self, target: Target, session: aiohttp.ClientSession) -> None:
        access = target.access
        self._session = session
        self._url = str(target.dialled)
        self._headers = {"Host": target.url.authority}
        scheme, secret = (
            ("", access.hystrix_authorization) if target.is_hystrix else ("Bearer ", access.token)
        )
        if secret:
            self._headers["Authorization"] = scheme + secret.get_secret_value()
        self._certificates = certificates_of(access.member_tls) if target.url.scheme == "https" else None
        self._server_name = access.member_tls.server_name or target.url.host
        # A stream has no end, so only its silences are limited.
        self._timeout = (
            aiohttp.ClientTimeout(connect=PATIENCE, sock_read=PATIENCE)
            if target.is_hystrix
            else aiohttp.ClientTimeout(total=PATIENCE, ceil_threshold=2 * PATIENCE)
        )

    @asynccontextmanager
    async def open(
        self, method: str, path: str, query: Query = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """It follows no redirect, which could lead anywhere."""
        options: dict[str, Any] = {"params": query, "headers": self._headers, "timeout": self._timeout}
        if self._certificates is not None:
            if (context := self._certificates.current()) is None:
                raise Trouble(UNREACHABLE, "the certificate files cannot be read")
            options |= {"ssl": context, "server_hostname": self._server_name}
        try:
            async with self._session.request(
                method, self._url + path, allow_redirects=False, **options
            ) as response:
                if response.status == 401:
                    sent = "Authorization" in self._headers
                    raise Trouble(REFUSED, "it refuses the token" if sent else "it asks for a token")
                yield response
        except TimeoutError:
            raise Trouble(SILENT, f"no answer within {PATIENCE:g}s") from None
        except aiohttp.ClientSSLError:
            raise Trouble(UNREACHABLE, "the TLS handshake failed") from None
        except aiohttp.ClientConnectorDNSError:
            raise Trouble(UNREACHABLE, "its name does not resolve") from None
        except aiohttp.ClientConnectorError as error:
            cause = os.strerror(error.errno).lower() if error.errno else "it cannot be connected to"
            raise Trouble(UNREACHABLE, cause) from None
        except aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, OSError:
            raise Trouble(UNREACHABLE, "the connection broke") from None
        except aiohttp.ClientError, aiohttp.http.HttpProcessingError:
            raise Trouble(GARBLED, "its answer is not HTTP") from None


def expect(response: aiohttp.ClientResponse, content_type: str) -> None:
    if response.status != 200:
        raise Trouble(REFUSED if response.status == 403 else GARBLED, f"it answered {response.status}")
    if response.content_type != content_type:
        raise Trouble(GARBLED, f"its answer is not {content_type}")


async def read_body(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > _LARGEST_ANSWER:
            raise Trouble(GARBLED, f"its answer is larger than {_LARGEST_ANSWER >> 20}MiB")
    return body
