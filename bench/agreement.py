"""Simulates each cell that the real sidefuse has run, and says how far the two are apart.

Exits with 1 if in some case the share of good calls differs by over 2 points, or the load by over 10%,
and the seeds do not explain that.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from bench.faults.figures import spread
from bench.faults.results import latest, read
from bench.faults.sheet import Sheet
from bench.faults.simulated import simulate
from bench.report import table


def agree(real: Sequence[float], simulated: Sequence[float], tolerance: float) -> bool:
    overlap = max(min(real), min(simulated)) <= min(max(real), max(simulated))
    return overlap or abs(mean(real) - mean(simulated)) <= tolerance


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.agreement", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="saved by bench.faults, from this checkout")
    reals = [each for each in latest(read(parser.parse_args().results)) if each.peer == "sidefuse"]
    if not reals:
        parser.error("these files hold no result of sidefuse")
    try:
        sheet = Sheet(reals)
    except ValueError as error:
        parser.error(str(error))
    rows = []
    for case in sheet.cases:
        real = sheet.runs(case, "sidefuse")
        both = real.values(), [simulate(case, seed) for seed in real]
        good = [[each.score.good_share for each in results] for results in both]
        load = [[each.load for each in results if each.load is not None] for results in both]
        # Where an endpoint gets only a handful of requests, one more is over 10%, but under 0.01x.
        agrees = agree(*good, 0.02) and (not load[0] or agree(*load, max(0.1 * mean(load[0]), 0.01)))
        figures = [*(spread("{:.1%}", each) for each in good), *(spread("{:.2f}x", each) for each in load)]
        rows.append([case.name, *figures, "" if agrees else "DIFFERS"])
    print(table(["case", "good", "simulated", "load", "simulated", ""], rows))
    agreed = sum(not row[-1] for row in rows)
    print(f"\n{agreed} of {len(rows)} cases agree")
    sys.exit(agreed < len(rows))


if __name__ == "__main__":
    main()
