"""The connections that one listener has accepted. It is all that a server knows of its listener."""

import asyncio
from typing import Protocol

from proxy.http.frontend import Frontend
from proxy.messages import Handler


class Served(Protocol):
    """A caller's connection, in either version of HTTP."""

    @property
    def running_calls(self) -> int: ...

    def close_when_idle(self, deadline: float) -> None: ...

    def reset(self) -> None: ...

    def abort(self) -> None: ...


class Callers:
    def __init__(self, name: str, frontend: Frontend) -> None:
        self.name = name
        self.frontend = frontend
        self.rejecting = False  # Whether new requests are answered 503.
        self.served: set[Served] = set()

    @property
    def connections(self) -> int:
        return len(self.served)

    @property
    def running_calls(self) -> int:
        return sum(connection.running_calls for connection in self.served)

    @property
    def handler(self) -> Handler:
        return self.frontend.reject if self.rejecting else self.frontend.handler

    def add(self, connection: Served) -> bool:
        """False if the connection is one too many."""
        self.served.add(connection)
        self.frontend.connections += 1
        return self.frontend.connections <= self.frontend.limits.connections

    def remove(self, connection: Served) -> None:
        if connection in self.served:
            self.served.remove(connection)
            self.frontend.connections -= 1

    def serve_http2(self, transport: asyncio.Transport, received: bytes) -> None:
        """For a connection that has opened with the preface of HTTP/2."""
        raise NotImplementedError
