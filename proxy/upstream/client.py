"""How an endpoint is reached. Connection pools implement this, and so do simulated endpoints."""

from collections.abc import Awaitable, Callable

from mypy_extensions import mypyc_attr

from proxy.config.addresses import EndpointUrl
from proxy.config.upstream import UpstreamSettings
from proxy.messages import Call, Failure, Outcome, Request
from proxy.messages.logins import Login


@mypyc_attr(allow_interpreted_subclasses=True)
class Client:
    def may_be_refused(self, call: Call) -> bool:
        """Whether the upstream may hand the request back unprocessed, after some of it has been sent."""
        return False

    def send(
        self, request: Request, call: Call, host: bytes, started: float, fresh: bool
    ) -> Awaitable[Outcome]:
        """One attempt, ending by `call.attempt_deadline(started)`. `fresh` rules out a pooled connection."""
        raise NotImplementedError

    def private_to(self, login: Login) -> Client:
        """One whose connections no other caller gets, and which end with the login."""
        return self

    async def reach(self, timeout: float) -> Failure | None:
        """Tries to connect, and sends nothing."""
        raise NotImplementedError

    def close(self) -> None:
        """Drops idle connections. Running calls finish, and theirs are dropped then."""


ClientFactory = Callable[[EndpointUrl, UpstreamSettings], Client]
