"""What all listeners share, and the part of serving a call that no HTTP version changes."""

import asyncio
import hashlib
import logging
from collections import Counter
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Final

from proxy.capacity.descriptors import unlimited
from proxy.http.idle_callers import IdleCallers
from proxy.messages import (
    Allowance,
    Call,
    Caller,
    Failure,
    Handler,
    Outcome,
    Replay,
    Request,
    Response,
    Stream,
    grpc,
)
from proxy.messages.problem import problem
from proxy.messages.reasons import SHUTTING_DOWN
from proxy.timing import Clock

log: Final = logging.getLogger(__name__)

Networks = tuple[IPv4Network | IPv6Network, ...]


class Limits:
    def __init__(
        self, header: int, header_timeout: float, connections: int, replay_body: int, streams: int = 256
    ) -> None:
        self.header = header
        self.header_timeout = header_timeout
        self.connections = connections
        self.replay_body = replay_body
        self.streams = streams


class Frontend:
    """A reload replaces `handler`, `limits` and `trusted_proxies`; the next call uses them."""

    def __init__(self, limits: Limits, allowance: Allowance, clock: Clock) -> None:
        self.handler: Handler = self.reject
        self.limits = limits
        self.trusted_proxies: Networks = ()
        self.allowance = allowance
        self.clock = clock
        self.draining = False  # Whether each response asks the caller to close its connection.
        self.connections = 0
        self.idle = IdleCallers(clock)
        self.descriptors = unlimited()
        self.refused: Counter[int] = Counter()  # Requests that never reached the handler, by status.
        self.failed_handshakes: Counter[str] = Counter()  # By `certificate`, `protocol` or `timeout`.
        self.http2_refusals: Counter[str] = Counter()  # By `streams`, `flood` or `protocol`.

    def identify(self, listener: str, transport: asyncio.BaseTransport) -> Caller:
        peer = transport.get_extra_info("peername")
        if isinstance(peer, tuple):
            address, trusted = _judge(peer[0], self.trusted_proxies)
        else:  # A unix socket, which only this host can reach, or a peer now gone.
            address, trusted = b"", peer is not None
        tls = transport.get_extra_info("ssl_object")
        if tls is None:
            return Caller(listener, address, trusted=trusted)
        certificate = tls.getpeercert(True)
        identity = hashlib.sha256(certificate).hexdigest().encode() if certificate else b""
        return Caller(listener, address, trusted=trusted, scheme=b"https", identity=identity)

    def evict_idle(self) -> bool:
        """Frees a descriptor, if any caller's connection has no use for its own."""
        return self.idle.close_any()

    def replay(self, upload: Stream) -> Replay:
        return Replay(upload, self.limits.replay_body, self.allowance, self.clock)

    def refuse(self, failure: Failure, caller: Caller, is_grpc: bool = False) -> Response:
        self.refused[failure.status] += 1
        log.debug("refused a request", extra={"status": failure.status, "detail": failure.detail})
        call = Call(caller, self.clock())
        call.is_grpc = is_grpc
        return problem(failure, call)

    async def reject(self, request: Request, call: Call) -> Outcome:
        """The handler of a listener that is shutting down."""
        failure = Failure(SHUTTING_DOWN, "The proxy is shutting down", retry_after=1.0)
        return self.refuse(failure, call.caller, grpc.is_call(request))


@lru_cache(maxsize=4096)
def _judge(host: str, trusted: Networks) -> tuple[bytes, bool]:
    address = ip_address(host.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return str(address).encode(), any(address in network for network in trusted)
