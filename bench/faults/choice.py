"""The options that choose cases and seeds."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import product

from bench.faults.cases import SETS, Case, cases


def add_case_options(parser: ArgumentParser, default_set: str) -> None:
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], help="names, families or patterns (default: all)")
    add("--set", choices=SETS, default=default_set, help=f"default: {default_set}")
    add("--seeds", type=int, default=3, metavar="N", help="how many (default: 3)")
    add("--rates", nargs="+", type=float, help="calls a second of the busy sidecar (default: the set's)")
    add("--latencies", nargs="+", type=float, metavar="MS", help="its latencies (default: the set's)")


def chosen_cases(parser: ArgumentParser, options: Namespace) -> tuple[list[Case], range]:
    """And the seeds."""
    shape = SETS[options.set]
    if not 1 <= options.seeds <= len(shape.seeds):
        parser.error(f"--seeds: a set has 1 to {len(shape.seeds)}")
    if options.rates or options.latencies:
        rates = options.rates or sorted({rate for rate, _ in shape.points})
        latencies = [ms / 1000 for ms in options.latencies or ()] or sorted({at for _, at in shape.points})
        if min(*rates, *latencies) <= 0:
            parser.error("rates and latencies must be more than 0")
        shape = replace(shape, points=tuple(product(rates, latencies)))
    try:
        return cases(shape, options.cases), shape.seeds[: options.seeds]
    except ValueError as error:
        parser.error(str(error))
