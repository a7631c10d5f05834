"""Publishes queued writes to RabbitMQ. A write counts as delivered once a queue there has confirmed it."""

import asyncio
import contextlib
import logging
import re
from hashlib import sha256
from typing import Any, Final
from weakref import WeakValueDictionary

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, DeliveryError, PublishError
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from yarl import URL

from proxy.config.fallback import PublishSettings
from proxy.messages.harmless import MASK
from proxy.messages.reasons import CONNECT, RESET
from proxy.queue.writes import TOO_LARGE, Write
from proxy.timing import TimeLimit

log = logging.getLogger(__name__)

# The libraries log each failed connection with a traceback; one line is logged here in their place.
for library in ("aio_pika", "aiormq"):
    logging.getLogger(library).setLevel(logging.CRITICAL)

BLOCKED: Final = "blocked"

_CONNECT_TIMEOUT: Final = 10.0
_OVERDUE_AFTER: Final = 2.0
_HEARTBEAT: Final = 10  # A connection that is silent for three of these is given up.
_SHORT_STRING: Final = 255  # The longest property that AMQP can carry.
_SIZE_LIMIT: Final = re.compile(r"message size \d+ is larger than (?:configured )?max size (\d+)")
_FAULTS: Final = (AMQPError, ChannelInvalidStateError, OSError, EOFError, RuntimeError)


class _Socket(TransportFactory):
    """Takes whatever is written, or the library would give up on a broker that reads nothing for a while.

    It holds no more than the deliveries under way.
    """

    writer: asyncio.StreamWriter | None = None

    async def create(self, url: URL, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **options)
        writer.transport.set_write_buffer_limits(1 << 30)
        self.writer = writer
        return reader, writer

    def abort(self) -> None:
        if self.writer is not None:
            self.writer.transport.abort()


class Broker:
    """Waits for a confirmation for as long as the connection lives.

    A broker that is short of memory or disk stops reading, and takes what was sent once that is over.
    To give up on the message or the connection would only send it a second copy.
    """

    def __init__(self, settings: PublishSettings) -> None:
        self._settings = settings
        self._connection: tuple[AbstractConnection, _Socket] | None = None
        self._channel: AbstractChannel | None = None
        self._connecting = asyncio.Lock()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._overdue: set[int] = set()
        self._fault = ""
        self._closed = False

    async def publish(self, write: Write) -> str | None:
        """None if the broker confirmed the message, or else the reason why not."""
        if self._overdue:
            return BLOCKED
        channel = None
        # The library tells which message came back unrouted by its id, so two with one key take turns.
        turn = self._turns.setdefault(write.key, asyncio.Lock())
        try:
            async with turn:
                async with TimeLimit(_CONNECT_TIMEOUT):
                    channel = await self._open_channel()
                await self._send(channel, write)
        except PublishError:
            return self._failed("unroutable", "no queue is bound to that exchange and routing key")
        except DeliveryError:
            return self._failed("refused", "the broker refused the message; its queue may be full")
        except (*_FAULTS, asyncio.CancelledError) as error:
            # The library also cancels what is waiting on a connection that it loses.
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            if channel is self._channel:
                self._channel = None
            # One message over the limit closes the channel, and all that wait on it get that error.
            if (limit := _SIZE_LIMIT.search(str(error))) and write.request.length > int(limit[1]):
                return TOO_LARGE
            return self._failed(RESET if channel else CONNECT, str(error) or type(error).__name__)
        self._fault = ""
        return None

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _send(self, channel: AbstractChannel, write: Write) -> None:
        timer = asyncio.get_running_loop().call_later(_OVERDUE_AFTER, self._note_overdue, write.id)
        try:
            exchange = await channel.get_exchange(self._settings.exchange, ensure=False)
            await exchange.publish(self._message(write), self._settings.routing_key, mandatory=True)
        finally:
            timer.cancel()
            self._overdue.discard(write.id)

    def _note_overdue(self, write_id: int) -> None:
        self._overdue.add(write_id)
        self._failed(BLOCKED, "the broker confirms nothing; it may have a memory or disk alarm")

    async def _disconnect(self) -> None:
        if self._connection is None:
            return
        (connection, socket), self._connection, self._channel = self._connection, None, None
        cut = asyncio.get_running_loop().call_later(1, socket.abort)  # A blocked broker says no goodbye.
        try:
            with contextlib.suppress(*_FAULTS):
                await connection.close()
        finally:
            cut.cancel()
            socket.abort()

    async def _open_channel(self) -> AbstractChannel:
        async with self._connecting:
            if self._channel is None or self._channel.is_closed:
                await self._disconnect()
                url = URL(self._settings.url.get_secret_value())
                url = url.update_query(heartbeat=url.query.get("heartbeat", _HEARTBEAT))
                connection, socket = aio_pika.Connection(url), _Socket()
                connection.kwargs["transport_factory"] = socket
                # Held from before it connects, so that one that fails is closed too.
                self._connection = connection, socket
                await connection.connect()
                if self._closed:  # By a reload, while this delivery was under way.
                    await connection.close()
                    raise ConnectionAbortedError("the policy no longer publishes there")
                self._channel = await connection.channel(publisher_confirms=True, on_return_raises=True)
            return self._channel

    def _message(self, write: Write) -> aio_pika.Message:
        request = write.request
        shown = write.shown_headers(self._settings.headers)
        headers: dict[str, Any] = {name: value for name, value in shown.items() if value != MASK}
        target = write.shown_target(self._settings.parameters)
        headers |= {"method": request.method.decode(), "target": target, "route": write.route}
        assert isinstance(request.body, bytes)
        return aio_pika.Message(
            request.body,
            headers=headers,
            content_type=_if_short(shown.get("content-type")),
            content_encoding=_if_short(shown.get("content-encoding")),
            message_id=_if_short(write.key) or sha256(write.key.encode()).hexdigest(),
            timestamp=write.accepted,
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
        )

    def _failed(self, reason: str, cause: str) -> str:
        if reason != self._fault:
            self._fault = reason
            where = {"exchange": self._settings.exchange, "routing_key": self._settings.routing_key}
            log.warning("cannot publish; the writes stay queued", extra=where | {"cause": cause})
        return reason


def _if_short(text: str | None) -> str | None:
    return text if text and len(text.encode()) <= _SHORT_STRING else None
