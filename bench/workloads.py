"""The rows of the speed benchmark. Each differs from the first in one way."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bench.certificates import Certificate
from bench.lab import HOST, Lab
from bench.origin import SIZES, start_origin
from bench.peers import NAMES, Service
from bench.streams import Kind
from bench.wrk import HEADERS


@dataclass(frozen=True)
class Workload:
    title: str
    path: str = "/small"
    connections: int = 64
    headers: Mapping[str, str] = field(default_factory=lambda: HEADERS)
    upload: int = 0
    stream: Kind | None = None
    listener_tls: bool = False
    upstream_tls: bool = False
    http2_in: bool = False  # Then `connections` counts the streams, 16 on each connection.
    http2_out: bool = False
    open_circuit: bool = False
    every_policy: bool = False
    access_log: bool = False
    routes: int = 1
    route_policy: Mapping[str, object] = field(default_factory=dict)  # For sidefuse alone.
    peers: tuple[str, ...] = NAMES

    @property
    def answer(self) -> int:
        """The fewest bytes that each call must bring."""
        return 0 if self.open_circuit else SIZES.get(self.path, SIZES["/small"])

    def origin(self, lab: Lab, tls: Certificate) -> int:
        """Starts the origin if the row has one that outlasts a burst of load, and returns its port."""
        if self.stream or self.open_circuit:
            return lab.port()
        return start_origin(lab, tls if self.upstream_tls else None, self.http2_out)

    def service(self, port: int, origin: int, tls: Certificate) -> Service:
        return Service(
            port,
            (origin,),
            listener_tls=tls if self.listener_tls else None,
            upstream_tls=tls if self.upstream_tls else None,
            upstream_http2=self.http2_out,
            streaming=self.stream is not None,
            access_log=self.access_log,
            stays_open=self.open_circuit,
            every_policy=self.every_policy,
            routes=self.routes,
            route_policy=self.route_policy,
        )

    def url(self, port: int) -> str:
        return f"{'https' if self.listener_tls else 'http'}://{HOST}:{port}{self.path}"


_THIRTY_HEADERS = HEADERS | {
    f"X-Context-{n}": f"value-{n}-of-a-typical-length" for n in range(30 - len(HEADERS))
}

_WITH_HTTP2 = ("sidefuse", "envoy")

WORKLOADS = {
    "small": Workload("64 connections, 1 KiB answers"),
    "one-connection": Workload("1 connection", connections=1),
    "many-connections": Workload("1,000 connections", connections=1000),
    "new-connections": Workload("a new connection per call", headers=HEADERS | {"Connection": "close"}),
    "post": Workload("POST of 1 KiB", "/upload", upload=2**10),
    "large-post": Workload("POST of 1 MiB", "/upload", upload=2**20, connections=16),
    "large": Workload("1 MiB answers", "/large", connections=16),
    "chunked": Workload("16 KiB chunked answers", "/chunked"),
    "headers": Workload("30 request headers", headers=_THIRTY_HEADERS),
    "tls-in": Workload("TLS from the caller", listener_tls=True),
    "tls-out": Workload("TLS to the upstream", upstream_tls=True),
    "http2-in": Workload("HTTP/2 from the caller", http2_in=True, peers=_WITH_HTTP2),
    "http2-out": Workload("HTTP/2 to the upstream", http2_out=True, peers=_WITH_HTTP2),
    "http2": Workload("HTTP/2 on both sides", http2_in=True, http2_out=True, peers=_WITH_HTTP2),
    "http2-large": Workload(
        "the same, 1 MiB answers", "/large", connections=16, http2_in=True, http2_out=True, peers=_WITH_HTTP2
    ),
    "events": Workload("server-sent events", stream="events"),
    "websocket": Workload("WebSocket echoes", stream="websocket"),
    "open-circuit": Workload("an open circuit", open_circuit=True),
    "every-policy": Workload("every policy on", every_policy=True, peers=("sidefuse", "envoy")),
    "memory-cache": Workload(
        "a cache in memory", route_policy={"fallback": [{"cache": {"max_age": "10m"}}]}, peers=("sidefuse",)
    ),
    "access-log": Workload("access log on", access_log=True),
    "routes": Workload("5,000 routes", "/api/3777/items", routes=5000, peers=("sidefuse",)),
}
