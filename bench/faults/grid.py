"""Runs many cells at once, since most of a cell's time is spent waiting.

Each proxy is started once, before any load, with a listener and an upstream for each of its cells.
"""

import asyncio
import gc
from collections.abc import Callable, Collection, Sequence

import psutil

from bench.faults.cell import Cell
from bench.faults.results import NO_PROXY, Result
from bench.lab import PROXY_CORE, Lab
from bench.peers import Peer

# What a call costs the two cores, relative to one through Envoy.
_COST = {NO_PROXY: 0.6, "haproxy": 0.8, "nginx": 0.8, "traefik": 2.0}
_MOST_CONNECTIONS = 6000  # Well within a proxy's own limit, at which one cell would fail another's calls.


def _cost(cell: Cell) -> float:
    """Calls that get stuck cost far more, since each attempt takes a new connection."""
    return cell.scenario.main.rate * _COST.get(cell.peer, 1.0) * (1 + 3 * _stuck_share(cell))


def _stuck_share(cell: Cell) -> float:
    scenario, [episode] = cell.scenario, cell.scenario.episodes
    return 1 / scenario.endpoints if episode.hang else max(0, 1 - episode.capacity / scenario.main.rate)


def _connections(cell: Cell) -> float:
    """About the most calls that will be running at once. Retries and their waits can triple a call's time."""
    scenario, [episode] = cell.scenario, cell.scenario.episodes
    longest = min(cell.service.total_timeout, episode.end - episode.start)
    return scenario.main.rate * (3 * scenario.main.latency + _stuck_share(cell) * longest)


def _fit(cells: Sequence[Cell], budget: float) -> bool:
    return sum(map(_cost, cells)) <= budget and sum(map(_connections, cells)) <= _MOST_CONNECTIONS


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
        if services := [cell.service for cell in cells if cell.peer == peer.name]:
            # In a thread, so that health checks are answered meanwhile.
            await asyncio.to_thread(peer.start, lab, *services)
            versions[peer.name] = await asyncio.to_thread(peer.version)

    gc.disable()  # A full collection would stall every cell.
    waiting = sorted(cells, key=lambda cell: (-cell.scenario.duration, -_connections(cell)))
    running: dict[asyncio.Task[Result], Cell] = {}
    watcher = asyncio.create_task(_watch_proxy_core(running.values()))
    while waiting or running:
        for cell in waiting:
            if not running or _fit([*running.values(), cell], budget):
                waiting.remove(cell)
                running[asyncio.create_task(cell.run(versions[cell.peer]))] = cell
                break
        # One start at a time, so that the faults of like cells do not strike together.
        await asyncio.sleep(0.1)
        for task in [task for task in running if task.done()]:
            del running[task]
            keep(task.result())
    watcher.cancel()
    gc.enable()
