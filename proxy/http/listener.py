"""A socket that callers connect to, and the connections that it has accepted."""

import asyncio
import socket
from typing import Final

from proxy.http.backlog import close_listening, stop_handshakes
from proxy.http.callers import Callers, Served
from proxy.http.certificates import Certificates, TlsFiles, certificates_of
from proxy.http.channel import as_protocol
from proxy.http.frontend import Frontend
from proxy.http.handshakes import Arrival, Dropped, Handshakes
from proxy.http.idle_callers import IDLE_GRACE
from proxy.http.server import ServerConnection
from proxy.messages.bodies import internal_error
from proxy.timing import NEVER, poll_until

BACKLOG: Final = 4096

# libuv accepts one connection per descriptor in each turn of the loop, and under load a turn takes
# milliseconds. With one descriptor, a crowd of new callers would wait for seconds.
_ACCEPTS_PER_TURN: Final = 8

_HANDSHAKE_GRACE: Final = 1.0


class Listener(Callers):
    def __init__(
        self, name: str, sock: socket.socket, frontend: Frontend, tls: TlsFiles | None = None
    ) -> None:
        super().__init__(name, frontend)
        self.socket = sock
        self._servers: list[asyncio.Server] = []
        self._handshakes = Handshakes(name, self._new_connection, frontend)
        self._certificates: Certificates | None = None if tls is None else certificates_of(tls)
        self._idle_deadline = NEVER

    async def start(self) -> None:
        """Also ends `accept_slowly`."""
        loop = asyncio.get_running_loop()
        serve = loop.create_unix_server if self.socket.family == socket.AF_UNIX else loop.create_server
        # The loop closes the socket that it is given, and this one must outlive that: see `_stop_accepting`.
        while len(self._servers) < _ACCEPTS_PER_TURN and self.socket.fileno() >= 0:
            self._servers.append(await serve(self.new_protocol, sock=self.socket.dup(), backlog=BACKLOG))

    def accept_slowly(self, backlog: int) -> None:
        """Takes one connection in each turn of the loop, and lets only so many wait."""
        while len(self._servers) > 1:
            self._servers.pop().close()
        self.socket.listen(backlog)

    def set_tls(self, tls: TlsFiles | None) -> None:
        """For the connections that come next."""
        self._certificates = None if tls is None else certificates_of(tls)

    async def _stop_accepting(self) -> None:
        """Refuses new connections, and closes the others as they fall idle."""
        if not self._servers:
            return
        while self._servers:
            self._servers.pop().close()
        waiting = close_listening(self.socket)
        self._idle_deadline = self.frontend.clock() + IDLE_GRACE
        for connection in self.served:
            connection.close_when_idle(self._idle_deadline)
        loop = asyncio.get_running_loop()
        adopting = [loop.connect_accepted_socket(self.new_protocol, sock) for sock in waiting]
        await asyncio.gather(*adopting, return_exceptions=True)

    async def wind_down(self, deadline: float, streams_end: float, reject: bool) -> None:
        """Takes no new calls, and waits until the running ones have finished, or for the deadline.

        With `reject` it answers 503 meanwhile, and otherwise it refuses connections. Answers that may never
        end are waited for until `streams_end`, and WebSockets not at all.
        """
        clock = self.frontend.clock
        self.rejecting = reject

        def endless() -> int:
            return self.open_streams if clock() >= streams_end else self._websockets()

        if reject:
            await poll_until(lambda: self.running_calls <= endless(), deadline, clock)
        await stop_handshakes(self.socket)
        await self._stop_accepting()
        handshakes_end = clock() + _HANDSHAKE_GRACE

        def is_done() -> bool:
            if clock() < handshakes_end and self._handshakes.any_running:
                return False
            return all(each.running_calls for each in self.served) and self.running_calls <= endless()

        await poll_until(is_done, deadline, clock)

    async def close_websockets(self, deadline: float) -> None:
        for connection in self.served:
            connection.say_goodbye()
        await poll_until(lambda: not self._websockets(), deadline, self.frontend.clock)

    def _websockets(self) -> int:
        return sum([connection.is_websocket for connection in self.served])

    async def abort(self) -> int:
        """Closes every connection at once, and says how many calls that cut that would have ended."""
        await self._stop_accepting()
        self._handshakes.abort()
        cut = self.running_calls - self.open_streams
        for connection in list(self.served):
            if connection.running_calls:
                connection.cut()
            else:
                connection.abort()
        while self.served:
            await asyncio.sleep(0)
        return cut

    def add(self, connection: Served) -> None:
        if self._idle_deadline != NEVER:
            connection.close_when_idle(self.frontend.clock() + IDLE_GRACE)
        super().add(connection)

    def serve_http2(self, transport: asyncio.Transport, received: bytes) -> None:
        # Not `lazy import`, which mypyc takes for a plain one.
        from proxy.http.v2.server import ServerSession

        ServerSession(self).take_over(transport, received)

    def new_protocol(self) -> asyncio.Protocol:
        try:
            if self._certificates is None:
                return self._new_connection()
            return Arrival(self._handshakes, self._certificates)
        except Exception as error:  # The loop would stop listening.
            internal_error(error)
            return Dropped()

    def _new_connection(self) -> asyncio.Protocol:
        return as_protocol(ServerConnection(self))
