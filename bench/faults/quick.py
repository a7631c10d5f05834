"""Plays the cases in virtual time, with the checkout's policy code, and prints each figure over the seeds."""

from argparse import ArgumentParser

import yaml

from bench.faults.choice import add_case_options, chosen_cases
from bench.faults.simulated import play_case
from bench.faults.tables import render


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.faults.quick", description=__doc__)
    add_case_options(parser, "tune")
    parser.add_argument(
        "--route", type=yaml.safe_load, default={}, metavar="YAML", help="more keys for the route"
    )
    options = parser.parse_args()
    cases, seeds = chosen_cases(parser, options)
    print(render([each for case in cases for seed in seeds for each in play_case(case, seed, options.route)]))


if __name__ == "__main__":
    main()
