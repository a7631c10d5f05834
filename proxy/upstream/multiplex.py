"""HTTP/2 connections to one endpoint. Calls share one until it is full, and then another is opened."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

from proxy.config.upstream import PoolSettings
from proxy.http.channel import as_protocol
from proxy.http.client import ClientConnection
from proxy.http.v2.client import ClientSession
from proxy.messages import Allowance, Call, Failure, Outcome, Request
from proxy.messages.bodies import internal_error
from proxy.messages.reasons import CONNECT, INTERNAL, PROTOCOL, RESET
from proxy.timing import NEVER, Clock, Signal
from proxy.upstream.dial import EITHER, NO_HTTP2, OUT_OF_TIME, Dialer, agreed_on_http2, refusal_on
from proxy.upstream.sweeper import Sweeper

_LONGEST_OPENING: Final = 30.0  # Later calls join an opening, so it ends even if `connect` is off.
_SHORTEST_IDLE: Final = 0.05


class _Opening:
    def __init__(self, clock: Clock) -> None:
        self.over = Signal(clock)
        self.failure: Failure | None = None
        self.task: asyncio.Task[None] | None = None


class Multiplex:
    """No request is sent before the upstream's settings have come, which prove that it speaks HTTP/2.

    `on_http1_required` is called when the upstream turns calls away for their version.
    """

    def __init__(
        self,
        dialer: Dialer,
        settings: PoolSettings,
        header_limit: Callable[[], int],
        allowance: Allowance,
        clock: Clock,
        on_http1_required: Callable[[], None],
    ) -> None:
        self._on_http1_required = on_http1_required
        self._allowance = allowance
        self._dialer = dialer
        self._header_limit = header_limit
        self._clock = clock
        self._max_age = NEVER if settings.max_age is None else settings.max_age
        self._sessions: list[ClientSession] = []  # Those that take calls, the oldest first.
        self._opening: _Opening | None = None
        self._sweeper = Sweeper(max(settings.idle, _SHORTEST_IDLE), clock)

    def send(self, request: Request, call: Call, host: bytes, started: float) -> Awaitable[Outcome]:
        session = self._with_room(started)
        if session is None:
            return self._open_and_send(request, call, host, started)
        return session.exchange(request, call, host, started)

    def adopt(self, connection: ClientConnection, timeout: float) -> None:
        """Takes a new connection on which TLS has chosen HTTP/2, unless there is no need for it."""
        if self._opening is None and self._with_room(self._clock()) is None:
            self._begin_opening(connection, timeout)
        else:
            connection.transport.close()

    def close(self) -> None:
        """Calls that still come get connections that do not linger."""
        self._sweeper.limit = _SHORTEST_IDLE
        for session in list(self._sessions):
            session.retire()
        self._sweeper.stop()

    def idle_since(self) -> float:
        """One that is at work could fall idle at once."""
        now = self._clock()
        return min(
            [now if session.streams else session.idle_since for session in self._sessions], default=NEVER
        )

    def close_longest_idle(self) -> None:
        idle = [session for session in self._sessions if not session.streams]
        min(idle, key=lambda session: session.idle_since).retire()

    def _with_room(self, now: float) -> ClientSession | None:
        sessions = self._sessions
        while sessions and sessions[0].last_id and now - sessions[0].opened_at >= self._max_age:
            sessions[0].retire()
        for session in sessions:
            if session.has_room:
                return session
        return None

    async def _open_and_send(self, request: Request, call: Call, host: bytes, started: float) -> Outcome:
        while (session := self._with_room(self._clock())) is None:
            opening = self._opening or self._begin_opening(None, call.timeouts.connect)
            if not await opening.over.wait(call.attempt_deadline(started)):
                return OUT_OF_TIME
            if opening.failure is not None:
                return opening.failure
            if not self._sessions:
                return Failure(RESET, "The upstream closed the connection at once")
        return await session.exchange(request, call, host, started)

    def _begin_opening(self, connection: ClientConnection | None, timeout: float) -> _Opening:
        opening = self._opening = _Opening(self._clock)
        opening.task = asyncio.create_task(self._open(opening, connection, min(timeout, _LONGEST_OPENING)))
        return opening

    async def _open(self, opening: _Opening, connection: ClientConnection | None, timeout: float) -> None:
        deadline = self._clock() + timeout
        try:
            if connection is None:  # It holds what arrives, until the version is known.
                connection = ClientConnection(
                    self._clock, self._header_limit(), _ignore, _ignore, self._allowance
                )
                opening.failure = await self._dialer.dial(as_protocol(connection), timeout, EITHER)
            if opening.failure is None:
                opening.failure = await self._greet(connection, deadline)
        except Exception as error:
            opening.failure = Failure(INTERNAL, internal_error(error).detail)
        finally:
            self._opening = None
            opening.over.notify()

    async def _greet(self, connection: ClientConnection, deadline: float) -> Failure | None:
        transport = connection.transport
        try:
            if self._dialer.is_secure and not agreed_on_http2(transport):
                transport.close()
                return NO_HTTP2
            scheme = b"https" if self._dialer.is_secure else b"http"
            session = ClientSession(self._clock, self._header_limit(), scheme, self._drop, self._allowance)
            in_time = True
            if not connection.ended and not transport.is_closing():
                session.take_over(transport, connection.hand_over())
                in_time = session.greeted or session.is_retired or await session.waiter.wait(deadline)
                session.waiter.close()
                if session.greeted and not session.is_retired and session.has_room:
                    self._sessions.append(session)
                    self._sweeper.sweep(self)
                    return None
                session.retire()
        except Exception:
            transport.abort()
            raise
        if (fault := session.fault or connection.fault) is not None:
            raise fault
        if not in_time:
            detail = "The upstream did not begin to speak HTTP/2 in time"
            return Failure(CONNECT, detail, error="connection_timeout")
        if session.requires_http1:
            return Failure(PROTOCOL, "The upstream takes calls only over HTTP/1.1", stale=True)
        if session.violation is not None:
            return Failure(PROTOCOL, "The upstream does not speak HTTP/2")
        return refusal_on(transport) or Failure(RESET, "The upstream takes no calls on a new connection")

    def _drop(self, session: ClientSession) -> None:
        if session.requires_http1:
            self._on_http1_required()
        if session in self._sessions:
            self._sessions.remove(session)


def _ignore(connection: ClientConnection) -> None:
    """The connection runs no call of HTTP/1, so it is never pooled."""
