"""Publishes queued writes to RabbitMQ. A write counts as delivered once a queue there has confirmed it."""

import asyncio
import contextlib
import logging
from hashlib import sha256
from typing import Any, Final
from weakref import WeakValueDictionary

import aio_pika
from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, DeliveryError, PublishError
from yarl import URL

from proxy.config.fallback import PublishSettings
from proxy.messages.harmless import MASK
from proxy.messages.reasons import CONNECT, RESET, TIMEOUT
from proxy.queue.writes import Write

log = logging.getLogger(__name__)

# The libraries log each failed connection with a traceback; one line is logged here in their place.
for library in ("aio_pika", "aiormq"):
    logging.getLogger(library).setLevel(logging.CRITICAL)

_TIMEOUT: Final = 10.0
_SHORT_STRING: Final = 255  # The longest property that AMQP can carry.
_FAULTS: Final = (AMQPError, ChannelInvalidStateError, OSError, EOFError, RuntimeError)


class Broker:
    def __init__(self, settings: PublishSettings) -> None:
        self._settings = settings
        self._connection: AbstractConnection | None = None
        self._channel: AbstractChannel | None = None
        self._connecting = asyncio.Lock()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._fault = ""
        self._closed = False

    async def publish(self, write: Write) -> str | None:
        """None if the broker confirmed the message, or else the reason why not."""
        channel = None
        # The library tells which message came back unrouted by its id, so two with one key take turns.
        turn = self._turns.setdefault(write.key, asyncio.Lock())
        try:
            async with asyncio.timeout(_TIMEOUT), turn:
                channel = await self._open_channel()
                exchange = await channel.get_exchange(self._settings.exchange, ensure=False)
                await exchange.publish(self._message(write), self._settings.routing_key, mandatory=True)
        except PublishError:
            return self._failed("unroutable", "no queue is bound to that exchange and routing key")
        except DeliveryError:
            return self._failed("refused", "the broker refused the message; its queue may be full")
        except TimeoutError:
            if channel is self._channel:
                self._channel = None
            return self._failed(TIMEOUT if channel else CONNECT, "the broker did not answer in time")
        except (*_FAULTS, asyncio.CancelledError) as error:
            # The library also cancels what is waiting on a connection that it loses.
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            if channel is self._channel:
                self._channel = None
            return self._failed(RESET if channel else CONNECT, str(error) or type(error).__name__)
        self._fault = ""
        return None

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _disconnect(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if connection is not None:
            with contextlib.suppress(*_FAULTS):
                async with asyncio.timeout(1):
                    await connection.close()

    async def _open_channel(self) -> AbstractChannel:
        async with self._connecting:
            if self._channel is None or self._channel.is_closed:
                await self._disconnect()
                # Held from before it connects, so that one that fails is closed too.
                connection = self._connection = aio_pika.Connection(
                    URL(self._settings.url.get_secret_value())
                )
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
