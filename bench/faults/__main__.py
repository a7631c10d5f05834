"""Plays each fault behind each proxy, and counts the calls that did not get a 200 promptly."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import product
from pathlib import Path

import uvloop

from bench.faults.cell import Cell
from bench.faults.grid import run_grid
from bench.faults.results import NO_PROXY, PEERS, SIMULATED, Result, latest, read
from bench.faults.simulated import simulate
from bench.faults.tables import render
from bench.lab import Lab
from bench.peers import add_peer_options, chosen_peers
from bench.report import progress
from proxy.simulator.faults import FAULTS


def parse_options() -> Namespace:
    parser = ArgumentParser(prog="python -m bench.faults", description=__doc__)
    add = parser.add_argument
    add("--faults", nargs="+", choices=FAULTS, default=list(FAULTS), help="default: all")
    add("--rates", nargs="+", type=float, default=[200], help="calls a second (default: 200)")
    add("--latencies", nargs="+", type=float, default=[2, 20, 200, 2000], help="ms (default: 2 20 200 2000)")
    add("--seed", type=int, default=1)
    add("--budget", type=float, default=7000, help="calls a second of all cells together (default: 7000)")
    add("--save", type=Path, metavar="FILE", help="append each result to this file")
    add(
        "--with",
        dest="saved",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="show saved results too",
    )
    add("--resume", action="store_true", help="run only the cells that --with lacks, or that lagged")
    add("--no-run", action="store_true", help="only show the saved results")
    add("--json", action="store_true", help="print JSON in place of tables")
    add_peer_options(parser, PEERS)
    parser.set_defaults(peers=[name for name in PEERS if name != SIMULATED])
    return parser.parse_args()


def measure(options: Namespace, saved: list[Result]) -> list[Result]:
    peers = chosen_peers(options)
    names = [peer.name for peer in peers] + [name for name in (NO_PROXY, SIMULATED) if name in options.peers]
    known = {each.cell for each in saved if options.resume and not each.lagged}
    grid = product(options.faults, options.rates, options.latencies, names)
    wanted = [cell for fault, rate, ms, name in grid if (cell := (name, fault, rate, ms / 1000)) not in known]
    results = []

    def keep(result: Result) -> None:
        results.append(result)
        if options.save:
            result.save(options.save)
        if len(results) % 20 == 0:
            progress(f"{len(results)} of {len(wanted)} cells")

    with Lab() as lab:
        cells = [Cell(lab, *cell, options.seed) for cell in wanted if cell[0] != SIMULATED]
        uvloop.run(run_grid(lab, cells, peers, options.budget, keep))
    for name, fault, rate, latency in wanted:
        if name == SIMULATED:
            keep(simulate(fault, rate, latency, options.seed))
    return results


def main() -> None:
    options = parse_options()
    saved = [
        each
        for each in latest(read(options.saved))
        if each.fault in options.faults
        and each.rate in options.rates
        and round(each.latency * 1000, 3) in options.latencies
    ]
    results = latest(saved + ([] if options.no_run else measure(options, saved)))
    print(json.dumps(results, default=asdict, indent=2) if options.json else render(results))


if __name__ == "__main__":
    main()
