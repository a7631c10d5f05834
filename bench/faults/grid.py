"""Runs many cells at once, since most of a cell's time is spent waiting.

Each proxy is started once for each seed, before any load, with a listener, a route and an upstream
for each sidecar of its cells.
"""

import asyncio
import gc
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from bench.faults.caller import Caller
from bench.faults.cell import Cell
from bench.faults.origin import Origin
from bench.faults.results import Result
from bench.faults.timetable import timetable
from bench.lab import Lab
from bench.peers import Peer, Service
from bench.report import progress
from proxy.simulator.model import EndpointModel

_PULSE = 0.1


async def _take_pulse(port: int, cells: Sequence[Cell]) -> None:
    """Calls an idle route of their proxy. When that is slow, one cell's load is delaying the others."""

    def note(sent: float, succeeded: bool, began: float) -> None:
        for cell in cells:
            cell.note_delay(began - sent)

    caller = Caller(port)
    try:
        while True:
            caller.call(b"GET /health HTTP/1.1\r\nHost: shop\r\n\r\n", 1, partial(note, time.monotonic()))
            await asyncio.sleep(_PULSE)
    finally:
        await caller.close()


async def run_grid(
    lab: Lab, cells: Sequence[Cell], peers: Sequence[Peer], budget: float, keep: Callable[[Result], None]
) -> None:
    """`budget` is the work of all running cells together, in calls a second through Envoy."""
    if not (starts := timetable(cells, budget)):
        return
    progress(
        f"{len(cells)} cells, in about {max(starts[each] + each.scenario.duration for each in cells):.0f} s"
    )
    idle = Origin(lab.port(), EndpointModel((), 0, 0), {}, time.monotonic, Counter())
    for origin in [idle, *(origin for cell in cells for origin in cell.origins)]:
        await origin.listen()
    by_process = defaultdict(list)
    for cell in cells:
        by_process[cell.peer, cell.seed].append(cell)
    versions, pulses = {}, {}
    for peer in peers:
        for own in (each for (name, _), each in by_process.items() if name == peer.name):
            pulse = Service(lab.port(), (idle.port,))
            # In a thread, so that health checks are answered meanwhile.
            await asyncio.to_thread(peer.start, lab, pulse, *(each for cell in own for each in cell.services))
            pulses[pulse.port] = own
        versions[peer.name] = await asyncio.to_thread(peer.version)

    async def run(cell: Cell) -> None:
        await asyncio.sleep(starts[cell])
        keep(await cell.run(versions.get(cell.peer, "")))

    gc.disable()  # A full collection would stall every cell.
    async with asyncio.TaskGroup() as watching:
        watchers = [watching.create_task(_take_pulse(port, own)) for port, own in pulses.items()]
        await asyncio.gather(*map(run, cells))
        for watcher in watchers:
            watcher.cancel()
    await idle.close()
    gc.enable()
