"""Opens connections to an endpoint, and names what went wrong if it cannot."""

import asyncio
import errno
import socket
import ssl
from typing import cast

import aiohappyeyeballs

from proxy.capacity.admission import CPU, DESCRIPTORS, Capacity
from proxy.config.addresses import EndpointUrl
from proxy.config.tls import UpstreamTlsSettings
from proxy.http.certificates import certificates_of
from proxy.http.tls import TlsLayer
from proxy.messages import Failure
from proxy.messages.reasons import CONNECT, PROTOCOL, TIMEOUT
from proxy.timing import NEVER, Clock, TimeLimit
from proxy.upstream.dns import addresses_of

# What TLS offers by ALPN.
ONLY_HTTP1 = ("http/1.1",)
EITHER = ("h2", "http/1.1")

NO_HTTP2 = Failure(PROTOCOL, "The upstream does not offer HTTP/2")
OUT_OF_TIME = Failure(TIMEOUT, "The time ran out while connecting to the upstream")

_HEAD_START = 0.25  # Of one address over the next (RFC 8305, section 5).
_LONGEST = 86400.0

# By OpenSSL's X509_V_ERR codes.
_UNTRUSTED = {
    9: "is not valid yet",
    10: "has expired",
    62: "is for another name",
    64: "is for another address",
}

_REFUSED = "The upstream refused the proxy's certificate, or the lack of one", "tls_alert_received"
_REFUSALS = {
    "BAD_CERTIFICATE",
    "CERTIFICATE_EXPIRED",
    "CERTIFICATE_REQUIRED",
    "CERTIFICATE_REVOKED",
    "CERTIFICATE_UNKNOWN",
    "DECRYPT_ERROR",  # A certificate whose signature does not hold.
    "UNKNOWN_CA",
    "UNSUPPORTED_CERTIFICATE",
}


class Dialer:
    def __init__(
        self, url: EndpointUrl, tls: UpstreamTlsSettings | None, capacity: Capacity, clock: Clock
    ) -> None:
        self._url = url
        self._capacity = capacity
        self._clock = clock
        self._addresses = list(addresses_of(url))  # The last that worked comes first.
        self._tls = (tls or UpstreamTlsSettings()) if url.scheme == "https" else None
        self._certificates = None if self._tls is None else certificates_of(self._tls)
        self.is_secure = self._tls is not None

    async def dial(
        self, protocol: asyncio.Protocol, timeout: float, offer: tuple[str, ...] = ONLY_HTTP1
    ) -> Failure | None:
        """On success, the protocol is connected. A failure that is the proxy's own is `overloaded`."""
        loop, capacity, began = asyncio.get_running_loop(), self._capacity, self._clock()
        shaking_hands = False
        try:
            async with TimeLimit(min(timeout, _LONGEST)):
                if self._url.scheme == "unix":
                    await loop.create_unix_connection(lambda: protocol, self._url.socket)
                elif self._tls is None or self._certificates is None:
                    await loop.create_connection(lambda: protocol, sock=await self._connect())
                elif (context := self._certificates.current()) is None:
                    detail = "The proxy's certificate files cannot be read"
                    return Failure(CONNECT, detail, error="proxy_configuration_error")
                else:
                    sock = await self._connect()
                    shaking_hands = True
                    name = (self._tls.server_name or self._url.host).removesuffix(".")
                    await _shake_hands(sock, protocol, context, name, offer)
        except OSError as error:
            if isinstance(error, TimeoutError) and capacity.lag.explains(began, self._clock()):
                return capacity.shed(CPU)
            if self._is_shortage(error):
                capacity.descriptors.close_idle(NEVER)
                return capacity.shed(DESCRIPTORS)
            detail, token = _explain_handshake(error) if shaking_hands else _explain(error)
            return Failure(CONNECT, detail, error=token)
        return None

    def _is_shortage(self, error: OSError) -> bool:
        if error.errno == errno.EADDRNOTAVAIL:  # Out of ports; but a host without IPv6 says the same.
            return not any(":" in address for address in self._addresses)
        return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

    async def _connect(self) -> socket.socket:
        port = self._url.port
        choices: list[aiohappyeyeballs.AddrInfoType] = [
            (socket.AF_INET6, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port, 0, 0))
            if ":" in address
            else (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port))
            for address in self._addresses
        ]
        sock = await aiohappyeyeballs.start_connection(choices, happy_eyeballs_delay=_HEAD_START)
        self._addresses.sort(key=lambda address: (":" in address) != (sock.family == socket.AF_INET6))
        return sock


async def _shake_hands(
    sock: socket.socket,
    protocol: asyncio.Protocol,
    context: ssl.SSLContext,
    name: str,
    offer: tuple[str, ...],
) -> None:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Exception | None] = loop.create_future()

    def conclude(layer: TlsLayer, error: Exception | None) -> None:
        if not ended.done():
            ended.set_result(error)

    # A connection copies the offer from its context, which is large, and shared with clients of HTTP/1.1.
    context.set_alpn_protocols(offer)
    try:
        layer = TlsLayer(context, name, lambda layer: protocol, conclude)
    finally:
        context.set_alpn_protocols(ONLY_HTTP1)
    await loop.create_connection(lambda: cast(asyncio.Protocol, layer), sock=sock)
    try:
        if error := await ended:
            raise error
    except BaseException:
        layer.abort()
        raise


def agreed_on_http2(transport: object) -> bool:
    return (
        isinstance(transport, TlsLayer)
        and transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
    )


def refusal_on(transport: object) -> Failure | None:
    """Whether a connection ended because the upstream refused the proxy's certificate.

    Under TLS 1.3 a client's handshake is over before the server has judged its certificate (RFC 8446,
    section 4.4.2.4), so the refusal arrives as an alert after the request has left. The server has then
    read none of that request, and even a write may go elsewhere. One that closes with no alert proves
    nothing.
    """
    if isinstance(transport, TlsLayer) and not transport.heard and _is_refusal(transport.error):
        return Failure(CONNECT, _REFUSED[0], error=_REFUSED[1])
    return None


def _is_refusal(error: Exception | None) -> bool:
    return isinstance(error, ssl.SSLError) and (error.reason or "").partition("_ALERT_")[2] in _REFUSALS


def _explain(error: OSError) -> tuple[str, str]:
    """Fixed words, since the error's own name the address."""
    if isinstance(error, TimeoutError):
        return "The upstream did not accept the connection in time", "connection_timeout"
    if error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL):
        return "There is no route to the upstream", "destination_ip_unroutable"
    if error.errno == errno.ENOENT:
        return "The upstream's socket does not exist", "connection_refused"
    if error.errno in (errno.EACCES, errno.EPERM):
        return "The proxy is not permitted to connect to the upstream", "connection_refused"
    return "The upstream refused the connection", "connection_refused"


def _explain_handshake(error: OSError) -> tuple[str, str]:
    if isinstance(error, TimeoutError):
        return "The upstream did not finish the TLS handshake in time", "connection_timeout"
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = _UNTRUSTED.get(error.verify_code, "is not trusted")
        return f"The upstream's certificate {cause}", "tls_certificate_error"
    if _is_refusal(error):
        return _REFUSED
    if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "The upstream does not speak TLS", "tls_protocol_error"
    return (
        "The TLS handshake with the upstream failed; an old one may need `tls.ciphers`",
        "tls_protocol_error",
    )
