"""Plays each case behind each proxy, and counts the calls that it saved, lost or added."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import uvloop

from bench.faults.cases import Case
from bench.faults.cell import Cell
from bench.faults.choice import add_case_options, chosen_cases
from bench.faults.grid import run_grid
from bench.faults.results import NO_PROXY, PEERS, SIMULATED, Result, latest, read
from bench.faults.simulated import simulate
from bench.faults.tables import render
from bench.lab import Lab
from bench.peers import add_peer_options, chosen_peers
from bench.report import progress

_LONGEST = 600  # Seconds. A longer case is only simulated.


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m bench.faults", description=__doc__)
    add_case_options(parser, "report")
    add = parser.add_argument
    add("--budget", type=float, default=3000, help="calls a second of all cells together (default: 3000)")
    add("--save", type=Path, metavar="FILE", help="append each result to this file")
    add("--as", dest="label", default="sidefuse", metavar="NAME", help="the column of this build of sidefuse")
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
    return parser


def measure(options: Namespace, cases: list[Case], seeds: range, saved: list[Result]) -> list[Result]:
    peers = chosen_peers(options)
    names = [peer.name for peer in peers] + [name for name in (NO_PROXY, SIMULATED) if name in options.peers]
    labels = {name: options.label if name == "sidefuse" else name for name in names}
    known = {each.cell for each in saved if options.resume and not each.lagged}
    wanted = [
        (name, case, seed)
        for case, seed, name in product(cases, seeds, names)
        if (labels[name], case.name, seed) not in known
        and (name == SIMULATED or case.scenario.duration <= _LONGEST)
    ]
    results = []

    def keep(result: Result) -> None:
        results.append(replace(result, peer=labels[result.peer]))
        if options.save:
            results[-1].save(options.save)
        if len(results) % 50 == 0:
            progress(f"{len(results)} of {len(wanted)} cells")

    with Lab() as lab:
        cells = [Cell(lab, *cell) for cell in wanted if cell[0] != SIMULATED]
        uvloop.run(run_grid(lab, cells, peers, options.budget, keep))
    for name, case, seed in wanted:
        if name == SIMULATED:
            keep(simulate(case, seed))
    return results


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    cases, seeds = chosen_cases(parser, options)
    names = {case.name for case in cases}
    saved = [each for each in latest(read(options.saved)) if each.case in names and each.seed in seeds]
    results = latest(saved + ([] if options.no_run else measure(options, cases, seeds, saved)))
    if not results:
        parser.error("there is no result of these cases, in this set, for these peers")
    print(json.dumps(results, default=asdict, indent=2) if options.json else render(results))


if __name__ == "__main__":
    main()
