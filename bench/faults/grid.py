"""Runs many cells at once, since most of a cell's time is spent waiting.

Each proxy is started once for each seed, before any load, with a listener, a route and an upstream
for each sidecar of its cells.
"""

import asyncio
import gc
from collections.abc import Callable, Collection, Sequence
from functools import cache

import psutil

from bench.faults.cell import Cell
from bench.faults.results import NO_PROXY, Result
from bench.lab import PROXY_CORE, Lab
from bench.peers import Peer

# What a call costs the two cores, relative to one through Envoy.
_COST = {NO_PROXY: 0.6, "haproxy": 0.8, "nginx": 0.8, "traefik": 2.0}
_MOST_CONNECTIONS = 4000  # Well within a proxy's own limit, at which one cell would fail another's calls.


@cache
def _cost(cell: Cell) -> float:
    """Calls that get stuck cost far more, since each attempt takes a new connection."""
    return _rate(cell) * _COST.get(cell.peer, 1.0) * (1 + 3 * _stuck_share(cell))


def _rate(cell: Cell) -> float:
    return cell.scenario.size / cell.scenario.duration


def _stuck_share(cell: Cell) -> float:
    shares = [
        1 / cell.scenario.endpoints if episode.hang else 1 - episode.capacity / _rate(cell)
        for episode in cell.scenario.episodes
    ]
    return max([0, *shares])


@cache
def _connections(cell: Cell) -> float:
    """About the most that will be open at once. Retries and their waits can triple a call's time."""
    scenario = cell.scenario
    longest = min(cell.timeout, scenario.recovery - scenario.onset)
    running = sum(
        scenario.mean_rate(each) * (3 * each.mean_latency + each.stream) for each in scenario.callers
    )
    return len(cell.services) + running + _rate(cell) * _stuck_share(cell) * longest


def _next(waiting: Sequence[Cell], running: Collection[Cell], budget: float) -> Cell | None:
    """The first that fits beside those that run."""
    calls, connections = (
        budget - sum(map(_cost, running)),
        _MOST_CONNECTIONS - sum(map(_connections, running)),
    )
    fitting = (
        each
        for each in waiting
        if not running or (_cost(each) <= calls and _connections(each) <= connections)
    )
    return next(fitting, None)


async def _watch_proxy_core(running: Collection[Cell]) -> None:
    """When that core is full, one cell's fault fails the calls of the others."""
    psutil.cpu_percent(percpu=True)  # Each call reports the time since the one before.
    while True:
        await asyncio.sleep(0.5)
        if psutil.cpu_percent(percpu=True)[PROXY_CORE] > 97 and len(running) > 1:
            for cell in running:
                cell.crowded = True


async def run_grid(
    lab: Lab, cells: Sequence[Cell], peers: Sequence[Peer], budget: float, keep: Callable[[Result], None]
) -> None:
    """`budget` is the calls a second of all running cells together."""
    for cell in cells:
        for origin in cell.origins:
            await origin.listen()
    versions = {NO_PROXY: ""}
    for peer in peers:
        for seed in {cell.seed for cell in cells if cell.peer == peer.name}:
            own = [
                each
                for cell in cells
                if (cell.peer, cell.seed) == (peer.name, seed)
                for each in cell.services
            ]
            # In a thread, so that health checks are answered meanwhile.
            await asyncio.to_thread(peer.start, lab, *own)
        versions[peer.name] = await asyncio.to_thread(peer.version)

    gc.disable()  # A full collection would stall every cell.
    waiting = sorted(cells, key=lambda cell: (-cell.scenario.duration, -_connections(cell)))
    running: dict[asyncio.Task[Result], Cell] = {}
    watcher = asyncio.create_task(_watch_proxy_core(running.values()))
    while waiting or running:
        if cell := _next(waiting, running.values(), budget):
            waiting.remove(cell)
            running[asyncio.create_task(cell.run(versions[cell.peer]))] = cell
        # One start at a time, so that the faults of like cells do not strike together.
        await asyncio.sleep(0.1)
        for task in [task for task in running if task.done()]:
            del running[task]
            keep(task.result())
    watcher.cancel()
    gc.enable()
