"""Overloads sidefuse and Envoy under the same caps: a tenth of a core, and 1,024 descriptors."""

import asyncio
import statistics
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvloop
import yaml

from bench.lab import HOST, Lab, Process
from bench.limits.crowd import Crowd
from bench.limits.quota import cpu_quota
from bench.limits.rig import Origin
from bench.origin import start_origin
from bench.peers import Peer, Service, add_peer_options, chosen_peers
from bench.report import machine, progress, table
from bench.wrk import run_wrk

_CORES = 0.1
_DESCRIPTORS = 1024
_CONNECTIONS = 2000
_PATIENCE = 1.0
_SETTLING = 2.0

# How long callers wait for an answer, and whether all their connections are open beforehand.
_CALLERS = ((10.0, True), (_PATIENCE, True), (_PATIENCE, False))


class Subject:
    """A running proxy, and what its admin port says."""

    def __init__(self, lab: Lab, peer: Peer, *services: Service, wrapper: tuple[str, ...] = ()) -> None:
        arguments = peer.configure(lab, services)
        self.process: Process = lab.start(peer.name, [*wrapper, *peer.program, *arguments], services[-1].port)
        admin = yaml.safe_load(Path(arguments[1]).read_text())["admin"]
        if peer.name == "sidefuse":
            self._port, self._path = int(admin["listen"].rpartition(":")[2]), "/healthz"
        else:
            self._port, self._path = admin["address"]["socket_address"]["port_value"], "/ready"
        self.process.wait_for(self._port)

    @asynccontextmanager
    async def probed(self) -> AsyncIterator[list[str]]:
        """Asks for its health on new connections, as a kubelet does. The list gets a verdict at the end."""
        times: list[float] = []
        verdict: list[str] = []

        async def probe() -> None:
            while True:
                times.append(await _time_one_call(self._port, self._path))
                await asyncio.sleep(0.23)

        probing = asyncio.create_task(probe())
        try:
            yield verdict
        finally:
            probing.cancel()
        failed = times.count(float("inf"))
        verdict.append(f"{failed} of {len(times)} failed" if failed else f"{max(times) * 1000:.0f} ms")

    def circuits_opened(self) -> int:
        return self.process.log.read_text().count('"circuit open"')


async def _time_one_call(port: int, path: str) -> float:
    """On a new connection. Infinite unless it gets a 200 within 3 s."""
    began = time.monotonic()
    try:
        async with asyncio.timeout(3):
            reader, writer = await asyncio.open_connection(HOST, port)
            try:
                writer.write(f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
                is_good = b" 200 " in await reader.readline()
            finally:
                writer.close()
    except OSError:
        is_good = False
    return time.monotonic() - began if is_good else float("inf")


def _listed(outcomes: Counter[str], seconds: float) -> str:
    return ", ".join(f"{count / seconds:,.0f} {name}" for name, count in outcomes.most_common() if count)


async def _overload(
    subject: Subject,
    port: int,
    peak: float,
    times: float,
    seconds: float,
    patience: float,
    is_connected: bool,
) -> list[str]:
    crowd = Crowd(port, "/small", patience, _CONNECTIONS)
    if is_connected:
        await asyncio.wait_for(crowd.connect_all(), 30)
    opened = subject.circuits_opened()
    await crowd.send(peak / 2, _SETTLING / 2)
    async with subject.probed() as health:
        await crowd.send(peak * times, _SETTLING)
        await crowd.send(peak * times, seconds)
    good, outcomes = crowd.good.copy(), crowd.outcomes.copy()
    del outcomes["200"]
    ended = time.monotonic()
    finishing = asyncio.create_task(crowd.finish())
    while await _time_one_call(port, "/small") > 0.2 and time.monotonic() < ended + 10:
        pass
    normal = time.monotonic() - ended
    finishing.cancel()
    crowd.leave()
    return [
        f"{'connected' if is_connected else 'connecting'}, {patience:g} s",
        f"{times:g}x",
        f"{len(good) / seconds / peak:.0%}",
        f"{statistics.median(good) * 1000:.0f} ms" if good else "-",
        _listed(outcomes, seconds) or "none",
        str(subject.circuits_opened() - opened),
        *health,
        f"{normal:.1f} s" if normal < 10 else "over 10 s",
    ]


def short_of_cpu(peer: Peer, loads: list[float], seconds: float) -> list[list[str]]:
    with Lab() as lab:
        service = Service(lab.port(), (start_origin(lab),))
        subject = Subject(lab, peer, service)
        url = f"http://{HOST}:{service.port}/small"
        run_wrk(lab, url, 1)
        with cpu_quota(subject.process, _CORES):
            load = run_wrk(lab, url, 4)
            peak = load.calls / load.seconds
            rows = [
                uvloop.run(_overload(subject, service.port, peak, times, seconds, patience, is_connected))
                for patience, is_connected in _CALLERS
                for times in loads
            ]
    return [[peer.name, f"{peak:,.0f}/s", *row] for row in rows]


async def one_route_hung(lab: Lab, peer: Peer, seconds: float) -> list[str]:
    servers = [await asyncio.start_server(Origin().serve, HOST, 0, backlog=4096) for _ in range(2)]
    hung, well = [Service(lab.port(), (each.sockets[0].getsockname()[1],)) for each in servers]
    subject = Subject(lab, peer, hung, well, wrapper=("prlimit", f"--nofile={_DESCRIPTORS}"))
    stuck = Crowd(hung.port, "/hang", 60, _CONNECTIONS)
    others = Crowd(well.port, "/slow", _PATIENCE, _CONNECTIONS)
    newcomers: list[float] = []

    async def call_others() -> None:
        """Their load doubles halfway, so that they need new connections when there are few to be had."""
        await others.send(200, seconds / 2)
        before = others.outcomes
        await others.send(400, seconds / 2)
        await others.finish()
        others.outcomes += before

    async with subject.probed() as health:
        calling = asyncio.gather(stuck.send(1000, seconds), call_others())
        while not calling.done():
            newcomers.append(await _time_one_call(well.port, "/slow"))
    outcomes = others.outcomes + Counter(["200" if each <= _PATIENCE else "failed" for each in newcomers])
    refused = _listed(stuck.outcomes, 1)
    for crowd in (stuck, others):
        crowd.leave()
    for server in servers:
        server.close()
    total = outcomes.total()
    del outcomes["200"]
    lost = f"{_listed(outcomes, 1) or 'none'}, of {total:,}"
    return [peer.name, lost, refused or "none", str(subject.circuits_opened()), *health]


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.limits.overload", description=__doc__)
    parser.add_argument("--caps", nargs="+", choices=("cpu", "descriptors"), default=("cpu", "descriptors"))
    parser.add_argument("--loads", nargs="+", type=float, default=[3, 10], help="times the peer's own peak")
    parser.add_argument("--seconds", type=float, default=10, help="of each load")
    add_peer_options(parser, ("sidefuse", "envoy"))
    options = parser.parse_args()

    peers, cpu, descriptors = chosen_peers(options), [], []
    for peer in peers:
        progress(peer.name)
        if "cpu" in options.caps:
            cpu += short_of_cpu(peer, options.loads, options.seconds)
        if "descriptors" in options.caps:
            with Lab() as lab:
                descriptors.append(uvloop.run(one_route_hung(lab, peer, options.seconds)))
    print(f"{', '.join(peer.version() for peer in peers)} on {machine()}")
    if cpu:
        head = ["proxy", "peak", "callers", "load", "good answers", "their median", "the rest, each second"]
        print(f"\n{table([*head, 'circuits opened', 'slowest probe', 'normal after'], cpu)}")
    if descriptors:
        head = [
            "proxy",
            "other route's calls lost",
            "hung route's answers",
            "circuits opened",
            "slowest probe",
        ]
        print(f"\n{table(head, descriptors)}")


if __name__ == "__main__":
    main()
