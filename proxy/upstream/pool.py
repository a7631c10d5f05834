"""The connections to one endpoint. Those of HTTP/1 are reused while that is safe; see `Multiplex` for HTTP/2.

A request sent just as the upstream closes an idle connection is lost, and a write cannot be sent
again. So a connection is used only while it is well short of the upstream's idle limit. That limit
comes from `Keep-Alive: timeout`, or is learned: a close seen after some idle time lowers it, and a
connection seen to outlive it raises it again, as after a restart that closed everything at once.

Some upstreams send a body after a HEAD, and it could pass for the next answer. So for a moment such a
connection is only for the caller that sent the HEAD, which would run the same risk with no proxy.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Final

from proxy.capacity.admission import CPU, DESCRIPTORS, Capacity
from proxy.capacity.descriptors import Descriptors
from proxy.capacity.turns import DIAL
from proxy.config.addresses import EndpointUrl
from proxy.config.upstream import UpstreamSettings
from proxy.http.channel import as_protocol
from proxy.http.client import ClientConnection
from proxy.messages import Call, Failure, Outcome, Request
from proxy.messages.logins import Login
from proxy.timing import NEVER, Clock
from proxy.upstream.client import Client
from proxy.upstream.dial import EITHER, NO_HTTP2, ONLY_HTTP1, OUT_OF_TIME, Dialer, agreed_on_http2, refusal_on
from proxy.upstream.sweeper import Sweeper

if TYPE_CHECKING:
    from proxy.upstream.multiplex import Multiplex

_MOST_IDLE: Final = 4096
_REFUSAL_WAIT: Final = 0.1
_LATE_BODY_WAIT: Final = 1.0
_LONGEST_PRIVATE_IDLE: Final = 3600.0


class _Counted(ClientConnection):
    """Counts as a descriptor in use from its dial until it closes."""

    _descriptors: Descriptors | None = None

    def count(self, descriptors: Descriptors) -> None:
        self._descriptors = descriptors
        descriptors.upstream += 1

    def uncount(self) -> None:
        if self._descriptors is not None:
            self._descriptors.upstream -= 1
            self._descriptors = None

    def connection_lost(self, error: Exception | None) -> None:
        self.uncount()
        super().connection_lost(error)


class Pool(Client):
    def __init__(
        self,
        url: EndpointUrl,
        settings: UpstreamSettings,
        header_limit: Callable[[], int],
        capacity: Capacity,
        clock: Clock,
    ) -> None:
        self._url = url
        self._dialer = Dialer(url, settings.tls, capacity, clock)
        self._capacity = capacity
        self._header_limit = header_limit
        self._clock = clock
        self._max_age = NEVER if settings.pool.max_age is None else settings.pool.max_age
        self._learned_limit = NEVER
        self._idle: list[ClientConnection] = []  # The longest idle first.
        self._sweeper = Sweeper(settings.pool.idle, clock)
        self._was_refused = False  # Whether the last new connection ended in a refusal of our certificate.
        self._closed = False
        self._settings = settings
        self._negotiates = settings.protocol == "auto" and self._dialer.is_secure
        self._speaks_http2 = settings.protocol == "http2"  # Or whether the latest handshake chose it.
        self._grpc_speaks_http2 = settings.protocol == "auto" and not self._dialer.is_secure
        self._has_connected = False
        self._keeps_to_http1 = False  # For all but gRPC, which cannot.
        self._multiplex: Multiplex | None = None
        self._private: dict[Login, Pool] = {}

    def may_be_refused(self, call: Call) -> bool:
        return self._uses_http2(call) or (self._negotiates and not self._has_connected)

    def private_to(self, login: Login) -> Client:
        pool = self._private.get(login)
        if pool is None:
            pool = _Private(self._url, self._settings, self._header_limit, self._capacity, self._clock)
            self._private[login] = pool
            login.on_end(partial(self._end_private, login))
            if self._closed:
                pool.close()
        return pool

    def send(
        self, request: Request, call: Call, host: bytes, started: float, fresh: bool
    ) -> Awaitable[Outcome]:
        if self._uses_http2(call) and not request.wants_tunnel:
            if self._negotiates:
                return self._send_negotiated(request, call, host, started)
            return self._http2().send(request, call, host, started)
        connection = None if fresh else self._take(started, request, call)
        if connection is None:
            return self._connect_and_send(request, call, host, started, fresh)
        return connection.exchange(request, call, host, started)

    async def reach(self, timeout: float) -> Failure | None:
        began = self._clock()
        connection = self._new_connection()
        failure = await self._dial(
            connection, timeout, EITHER if self._speaks_http2 or self._negotiates else ONLY_HTTP1
        )
        if failure is not None:
            return failure
        try:
            if self._was_refused:  # A refusal comes one round trip after the handshake, which took two.
                await connection.waiter.wait(self._clock() + _REFUSAL_WAIT + (self._clock() - began))
            return refusal_on(connection.transport)
        finally:
            # Not kept: a server with one worker would wait on it, and serve nobody else.
            connection.transport.close()

    def close(self) -> None:
        self._closed = True
        self._sweeper.stop()
        while self._idle:
            self._drop(self._idle.pop())
        self._capacity.descriptors.idlers.discard(self)
        if self._multiplex is not None:
            self._multiplex.close()
        for pool in self._private.values():
            pool.close()

    def idle_since(self) -> float:
        return self._idle[0].idle_since if self._idle else NEVER

    def close_longest_idle(self) -> None:
        self._drop(self._idle.pop(0))

    def _end_private(self, login: Login) -> None:
        self._private.pop(login).close()

    def _uses_http2(self, call: Call) -> bool:
        if call.is_grpc:
            return self._speaks_http2 or self._grpc_speaks_http2
        return self._speaks_http2 and not self._keeps_to_http1

    def _fall_back(self) -> None:
        self._keeps_to_http1 = True

    def _http2(self) -> Multiplex:
        if self._multiplex is None:
            from proxy.upstream.multiplex import Multiplex

            self._multiplex = Multiplex(
                self._dialer,
                self._settings.pool,
                self._header_limit,
                self._capacity.allowance,
                self._clock,
                self._fall_back,
            )
            if self._closed:
                self._multiplex.close()
        return self._multiplex

    async def _send_negotiated(self, request: Request, call: Call, host: bytes, started: float) -> Outcome:
        outcome = await self._http2().send(request, call, host, started)
        if outcome is not NO_HTTP2:
            return outcome
        self._speaks_http2 = False
        return await self._connect_and_send(request, call, host, started, True)

    async def _connect_and_send(
        self, request: Request, call: Call, host: bytes, started: float, fresh: bool
    ) -> Outcome:
        turns = self._capacity.turns
        if not turns.take(DIAL):
            await turns.wait_to_dial()
            now = self._clock()
            if now >= call.attempt_deadline(started):
                return self._capacity.shed(CPU)
            if not fresh and (freed := self._take(now, request, call)) is not None:
                return await freed.exchange(request, call, host, started)
        left = call.attempt_deadline(started) - self._clock()
        connection = self._new_connection()
        takes_http1 = request.wants_tunnel or (self._keeps_to_http1 and not call.is_grpc)
        offer = EITHER if self._negotiates and not takes_http1 else ONLY_HTTP1
        failure = await self._dial(connection, min(call.timeouts.connect, left), offer)
        if failure is not None:
            if left < call.timeouts.connect and failure.error == "connection_timeout":
                return OUT_OF_TIME
            return failure
        self._has_connected = True
        if agreed_on_http2(connection.transport):
            self._speaks_http2 = True
            connection.uncount()
            self._http2().adopt(connection, call.timeouts.connect)
            return await self._http2().send(request, call, host, started)
        outcome = await connection.exchange(request, call, host, started)
        refusal = refusal_on(connection.transport)
        self._was_refused = refusal is not None
        return outcome if refusal is None else refusal

    async def _dial(self, connection: _Counted, timeout: float, offer: tuple[str, ...]) -> Failure | None:
        descriptors = self._capacity.descriptors
        if not descriptors.make_room_to_dial():
            return self._capacity.shed(DESCRIPTORS)
        connection.count(descriptors)
        try:
            failure = await self._dialer.dial(as_protocol(connection), timeout, offer)
        except BaseException:
            connection.uncount()
            raise
        if failure is not None:
            connection.uncount()
        return failure

    def _new_connection(self) -> _Counted:
        return _Counted(self._clock, self._header_limit(), self._put, self._lost, self._capacity.allowance)

    def _take(self, now: float, request: Request, call: Call) -> ClientConnection | None:
        idle = self._idle
        at = len(idle)
        while at:
            at -= 1
            connection = idle[at]
            asker = connection.owes_body_to
            if (
                asker is not None
                and asker is not call.caller
                and now - connection.idle_since < _LATE_BODY_WAIT
            ):
                continue
            self._learned_limit = max(self._learned_limit, now - idle[0].idle_since)
            limit = min(self._learned_limit, connection.announced_timeout)
            if now - connection.idle_since > limit - min(limit / 4, 1.0):
                return None  # It stays, to show what the upstream does with it.
            idle.pop(at)
            connection.is_pooled = False
            if connection.is_closing(request.is_write):
                self._lost(connection)
            elif now - connection.opened_at < self._max_age:
                return connection
            self._drop(connection)
        return None

    def _put(self, connection: ClientConnection) -> None:
        connection.idle_since = self._clock()
        if self._closed or connection.idle_since - connection.opened_at >= self._max_age:
            self._drop(connection)
            return
        connection.is_pooled = connection.was_pooled = True
        self._idle.append(connection)
        if len(self._idle) > _MOST_IDLE:
            self._drop(self._idle.pop(0))
        if self._sweeper.timer is None:
            self._capacity.descriptors.idlers.add(self)
            self._sweeper.sweep(self)

    def _lost(self, connection: ClientConnection) -> None:
        seconds = self._clock() - connection.idle_since
        if connection.is_pooled:
            connection.is_pooled = False
            self._idle.remove(connection)
            self._learned_limit = seconds
        else:  # Part of that time it was at work, which shows nothing of how long it may idle.
            self._learned_limit = min(self._learned_limit, seconds)

    def _drop(self, connection: ClientConnection) -> None:
        connection.is_pooled = False
        if isinstance(connection, _Counted):
            connection.uncount()
        connection.transport.close()


class _Private(Pool):
    """For one caller's login, which is lost with the connection: so only the upstream ends that early."""

    def __init__(
        self,
        url: EndpointUrl,
        settings: UpstreamSettings,
        header_limit: Callable[[], int],
        capacity: Capacity,
        clock: Clock,
    ) -> None:
        super().__init__(url, settings, header_limit, capacity, clock)
        self._max_age = NEVER
        self._sweeper.limit = _LONGEST_PRIVATE_IDLE
        self._keeps_to_http1 = settings.protocol == "auto"  # Few servers can log in a connection of HTTP/2.

    def _lost(self, connection: ClientConnection) -> None:
        super()._lost(connection)
        self._learned_limit = NEVER
