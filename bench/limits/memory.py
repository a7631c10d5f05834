"""What stalled callers and upstreams add to a proxy's memory, and what they do to a healthy call.

All the calls of a row are opened first. Then all their bodies begin at once, and are never read.
"""

import asyncio
import ssl
import time
from argparse import ArgumentParser
from dataclasses import dataclass

import aiohttp
import uvloop
import yaml

from bench.certificates import SERVER_NAME, Certificate
from bench.lab import HOST, Lab, Process
from bench.limits.rig import KIB, MIB, require
from bench.limits.stalling import HEALTHY_SIZE, Crowd, Http1End, Http2End, small_socket
from bench.peers import Peer, Service, add_peer_options, chosen_peers
from bench.report import machine, progress, table
from bench.watched import PATIENCE, Metrics

_TIMEOUT = 600
_AT_ONCE = 100
_MOST_MIB = 3072  # A proxy that takes more is stopped.


@dataclass(frozen=True)
class Path:
    streams: int = 0  # On each caller's connection, if that is HTTP/2.
    tls: bool = False
    upstream_http2: bool = False


PATHS = {
    "http1": Path(),
    "tls": Path(tls=True),
    "http2": Path(streams=100),
    "http2-apart": Path(streams=1),
    "http2-both": Path(streams=100, upstream_http2=True),
    "http2-upstream": Path(upstream_http2=True),
}


async def settled_mib(proxy: Process) -> float:
    """Its memory once it has no more work, or has taken too much."""
    deadline, busy = time.monotonic() + PATIENCE, 1.0
    while busy > 0.015 and time.monotonic() < deadline and proxy.resident_mib() < _MOST_MIB:
        cpu, own = proxy.cpu_seconds(), time.process_time()
        await asyncio.sleep(0.3)
        busy = proxy.cpu_seconds() - cpu + time.process_time() - own
    return proxy.resident_mib()


async def open_calls(crowd: Crowd, service: Service, path: Path, uploads: bool, count: int) -> None:
    loop, tls = asyncio.get_running_loop(), service.listener_tls
    context = ssl.create_default_context(cafile=tls.authority) if tls else None

    async def connect(calls: int) -> None:
        sock, end = small_socket(), Http2End(crowd, True) if path.streams else Http1End(crowd)
        await loop.sock_connect(sock, (HOST, service.port))
        await loop.create_connection(
            lambda: end, sock=sock, ssl=context, server_hostname=SERVER_NAME if tls else None
        )
        for _ in range(calls):
            end.ask(uploads)

    each = min(path.streams or 1, count)
    for opened in range(0, count, _AT_ONCE):
        batch = min(_AT_ONCE, count - opened)
        await asyncio.gather(*[connect(each) for _ in range(batch // each)])
        async with asyncio.timeout(PATIENCE):
            while crowd.arrived + crowd.lost < opened + batch:
                await asyncio.sleep(0.005)


async def healthy_call(service: Service) -> str:
    tls = service.listener_tls
    context = ssl.create_default_context(cafile=tls.authority) if tls else False
    url = f"http{'s' * bool(tls)}://{HOST}:{service.port}/healthy"
    began = time.perf_counter()
    try:
        async with (
            asyncio.timeout(10),
            aiohttp.ClientSession() as session,
            session.get(url, ssl=context) as answer,
        ):
            if answer.status != 200 or len(await answer.read()) != HEALTHY_SIZE:
                return f"gets {answer.status}"
    except TimeoutError, aiohttp.ClientError:
        return "fails"
    return f"{(time.perf_counter() - began) * 1000:.0f}"


async def gauge_mib(lab: Lab, service: Service) -> float:
    admin = yaml.safe_load((lab.folder / f"sidefuse-{service.port}.yaml").read_text())["admin"]["listen"]
    async with aiohttp.request("GET", f"http://{admin}/metrics") as answer:
        return Metrics(await answer.text()).total("buffered_bytes") / MIB


async def measure(lab: Lab, peer: Peer, path: Path, uploads: bool, count: int) -> list[str]:
    crowd, listening = Crowd(), small_socket()
    listening.bind((HOST, 0))
    origin = await asyncio.get_running_loop().create_server(
        lambda: Http2End(crowd, False) if path.upstream_http2 else Http1End(crowd),
        sock=listening,
        backlog=4096,
    )
    service = Service(
        lab.port(),
        (listening.getsockname()[1],),
        total_timeout=_TIMEOUT,
        connect_timeout=10,
        listener_tls=Certificate.issue(lab) if path.tls else None,
        upstream_http2=path.upstream_http2,
        route_policy={"timeout": {"total": f"{_TIMEOUT}s", "idle": f"{_TIMEOUT}s", "connect": "10s"}},
    )
    proxy = peer.start(lab, service)
    try:
        base = await settled_mib(proxy)
        await open_calls(crowd, service, path, uploads, count)
        opened = await settled_mib(proxy)
        require(not crowd.lost, f"{peer.name} lost {crowd.lost} calls before any body had begun")
        crowd.release()
        stalled = await settled_mib(proxy)
        figures = [f"{base:.0f}", f"{(opened - base) * KIB / count:.1f}"]
        if stalled >= _MOST_MIB:
            return [*figures, "", "", f"over {_MOST_MIB:,}", "", ""]
        gauge = f"{await gauge_mib(lab, service):.1f}" if peer.name == "sidefuse" else ""
        bodies = f"{stalled - opened:,.1f}"
        return [*figures, bodies, gauge, f"{stalled:,.0f}", str(crowd.lost), await healthy_call(service)]
    finally:
        proxy.stop()
        origin.close()
        crowd.close()


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.limits.memory", description=__doc__)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS, help="default: all")
    parser.add_argument("--stalls", nargs="+", choices=["readers", "uploads"], default=["readers", "uploads"])
    parser.add_argument(
        "--counts", nargs="+", type=int, default=[500, 5000], help="multiples of 100, or less"
    )
    add_peer_options(parser, ["sidefuse", "envoy"])
    options = parser.parse_args()

    rows = []
    for name in options.paths:
        for stall in options.stalls:
            for count in options.counts:
                for peer in chosen_peers(options):
                    with Lab() as lab:
                        figures = uvloop.run(measure(lab, peer, PATHS[name], stall == "uploads", count))
                    rows.append([name, f"{count:,} {stall}", peer.name, *figures])
                    progress(" | ".join(rows[-1]))
    head = [
        "path",
        "stalled",
        "proxy",
        "base, MiB",
        "each call, KiB",
        "bodies, MiB",
        "gauge, MiB",
        "in all, MiB",
    ]
    print(machine(), table([*head, "calls lost", "a healthy 1 MiB, ms"], rows, labels=3), sep="\n\n")


if __name__ == "__main__":
    main()
