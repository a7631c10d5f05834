"""The connections that one listener has accepted. It is all that a server knows of its listener."""

import asyncio
from typing import Protocol

from proxy.http.frontend import Frontend
from proxy.http.idle_callers import Evictable
from proxy.messages import Handler
from proxy.timing import NEVER


class Served(Evictable, Protocol):
    """A caller's connection, in either version of HTTP."""

    @property
    def running_calls(self) -> int: ...

    def close_when_idle(self, deadline: float) -> None: ...

    @property
    def open_streams(self) -> int:
        """The running calls that may never end."""

    @property
    def is_websocket(self) -> bool: ...

    def busy_since(self) -> float:
        """When the oldest of the other calls began; NEVER if there is none."""

    def say_goodbye(self) -> None:
        """Asks the caller to close its WebSocket."""

    def cut(self) -> None: ...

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
    def open_streams(self) -> int:
        return sum(connection.open_streams for connection in self.served)

    def busy_since(self) -> float:
        return min([connection.busy_since() for connection in self.served], default=NEVER)

    @property
    def handler(self) -> Handler:
        return self.frontend.reject if self.rejecting else self.frontend.handler

    def add(self, connection: Served) -> None:
        self.served.add(connection)
        self.frontend.connections += 1
        self.frontend.idle.open.add(connection)

    def make_room(self) -> bool:
        """For the connection just added. False if it is one too many."""
        frontend = self.frontend
        if frontend.connections > frontend.limits.connections:
            return frontend.idle.close_longest_idle()
        return frontend.descriptors.make_room_for_caller(frontend.clock())

    def remove(self, connection: Served) -> None:
        if connection in self.served:
            self.served.remove(connection)
            self.frontend.connections -= 1
            self.frontend.idle.forget(connection)

    def serve_http2(self, transport: asyncio.Transport, received: bytes) -> None:
        """For a connection that has opened with the preface of HTTP/2."""
        raise NotImplementedError
