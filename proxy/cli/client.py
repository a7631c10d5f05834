"""How commands reach a running sidecar."""

import asyncio
from typing import Annotated, Any, NoReturn

import aiohttp
import typer
from aiohttp.typedefs import Query

from proxy.config.addresses import EndpointUrl, join_authority
from proxy.config.errors import PolicyError
from proxy.config.operations import AdminSettings
from proxy.telemetry.log_format import printable

AdminOption = Annotated[
    str | None,
    typer.Option(
        "--admin",
        metavar="URL",
        envvar="SIDEFUSE_ADMIN",
        help="The sidecar's admin port. Default: http://127.0.0.1:9901. The token comes from SIDEFUSE_TOKEN.",
    ),
]

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class AdminError(Exception):
    """Why a call to the admin port failed, in words for the user."""


def fail(message: object, code: int = 1) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(code)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.splitlines()))


class AdminClient:
    """With no address, it looks where a sidecar that shares its environment would listen."""

    def __init__(self, admin: str | None) -> None:
        try:
            defaults = AdminSettings()
            own = defaults.listen
            text = admin or (
                str(own) if own.socket else join_authority(_LOOPBACK_FOR.get(own.host, own.host), own.port)
            )
            self.url = EndpointUrl.parse(
                text if "://" in text or text.startswith("unix:") else f"http://{text}"
            )
        except PolicyError as error:
            fail(error, 2)
        except ValueError as error:
            fail(f"--admin: {error}", 2)
        token = defaults.token
        self._headers = {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}

    def call(self, method: str, path: str, params: Query = None) -> Any:
        """The answer's JSON. On any failure it says why, and ends the command with status 1."""
        try:
            return asyncio.run(self.request(method, path, params))
        except AdminError as error:
            fail(error)

    async def request(self, method: str, path: str, params: Query = None) -> Any:
        """Like `call`, but raises AdminError."""
        url = self.url
        connector = aiohttp.UnixConnector(url.socket) if url.socket else None
        target = ("http://localhost" if url.socket else str(url)) + path
        try:
            async with (
                aiohttp.ClientSession(
                    connector=connector, headers=self._headers, timeout=_TIMEOUT
                ) as session,
                session.request(method, target, params=params, allow_redirects=False) as response,
            ):
                answer = await response.json()
        except aiohttp.ClientConnectorError as error:
            cause = (
                "connection refused" if isinstance(error.os_error, ConnectionRefusedError) else error.strerror
            )
            raise AdminError(
                f"cannot reach {url}: {cause}; is that a sidecar's admin port (--admin)?"
            ) from None
        except TimeoutError:
            raise AdminError(f"{url} did not answer in time") from None
        except aiohttp.ClientError, ValueError:
            raise self.not_a_sidecar() from None
        if response.status < 300:
            return answer
        detail = answer.get("detail") if isinstance(answer, dict) else None
        hint = "; set SIDEFUSE_TOKEN" if response.status == 401 else ""
        raise AdminError(printable_lines(str(detail or f"{url} answered {response.status}")) + hint)

    def not_a_sidecar(self) -> AdminError:
        return AdminError(f"{self.url} did not answer as a sidecar's admin port does; check --admin")
