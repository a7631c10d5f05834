"""A listener's TLS handshakes, bounded in time and in number."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from typing import cast

from proxy.http.certificates import Certificates
from proxy.http.channel import as_protocol
from proxy.http.frontend import Frontend
from proxy.http.tls import TlsLayer
from proxy.messages.bodies import internal_error

log = logging.getLogger(__name__)

_LINGER = 1.0  # For a caller that was refused to read why.
_LOG_EVERY = 10.0


class Handshakes:
    def __init__(self, listener: str, protocol: Callable[[], asyncio.Protocol], frontend: Frontend) -> None:
        self._listener = listener
        self._protocol = protocol
        self._frontend = frontend
        self._unfinished: dict[TlsLayer, asyncio.TimerHandle] = {}  # The oldest first.
        self._next_log = 0.0

    @property
    def any_running(self) -> bool:
        return any(layer.error is None for layer in self._unfinished)

    def begin(self, transport: asyncio.Transport, certificates: Certificates) -> None:
        context, limits = certificates.current(), self._frontend.limits
        if context is None:
            transport.abort()
            return
        # The oldest makes room, so that silent peers cannot keep callers out.
        if len(self._unfinished) >= limits.connections:
            self._expire(next(iter(self._unfinished)))
        layer = TlsLayer(context, None, lambda layer: self._protocol(), self._conclude)
        layer.connection_made(transport)
        transport.set_protocol(as_protocol(layer))
        self._allow(layer, limits.header_timeout)

    def abort(self) -> None:
        while self._unfinished:
            layer, timer = self._unfinished.popitem()
            timer.cancel()
            layer.abort()

    def _allow(self, layer: TlsLayer, seconds: float) -> None:
        self._unfinished[layer] = asyncio.get_running_loop().call_later(seconds, self._expire, layer)

    def _expire(self, layer: TlsLayer) -> None:
        self._unfinished.pop(layer).cancel()
        if layer.error is None:
            self._note("timeout", "it did not finish in time")
        layer.abort()

    def _conclude(self, layer: TlsLayer, error: Exception | None) -> None:
        if (timer := self._unfinished.pop(layer, None)) is not None:
            timer.cancel()
        # Any other error is a caller that left, as a load balancer's TCP check does.
        if isinstance(error, ssl.SSLError):
            reason = error.reason or "UNKNOWN"
            about_certificates = "CERTIFICATE" in reason or reason.endswith("UNKNOWN_CA")
            detail = getattr(error, "verify_message", None) or reason.lower().replace("_", " ")
            self._note("certificate" if about_certificates else "protocol", detail)
            self._allow(layer, _LINGER)

    def _note(self, reason: str, detail: str) -> None:
        self._frontend.failed_handshakes[reason] += 1
        now = self._frontend.clock()
        if now >= self._next_log:
            self._next_log = now + _LOG_EVERY
            log.warning("TLS handshake failed", extra={"listener": self._listener, "detail": detail})


class Arrival(asyncio.Protocol):
    """The protocol of an accepted socket, until its transport exists and the handshake can begin."""

    def __init__(self, handshakes: Handshakes, certificates: Certificates) -> None:
        self._handshakes = handshakes
        self._certificates = certificates

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        accepted = cast(asyncio.Transport, transport)
        try:
            self._handshakes.begin(accepted, self._certificates)
        except Exception as error:
            internal_error(error)
            accepted.abort()


class Dropped(asyncio.Protocol):
    """The protocol of an accepted socket for which no other could be made."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
