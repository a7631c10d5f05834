"""Plays the cases in virtual time, with the checkout's policy code, and prints each figure over the seeds."""

from argparse import ArgumentParser
from typing import Any, NamedTuple

import yaml

from bench.faults.cases import SETS, Case, cases
from bench.report import table
from proxy.config.loader import parse_policy
from proxy.simulator.engine import play, play_without_proxy
from proxy.simulator.score import Score


class Played(NamedTuple):
    score: Score
    load: float | None


def play_case(case: Case, seed: int, more: dict[str, Any]) -> tuple[Played, Played]:
    route = {"name": "shop", "upstream": "http://shop", **case.tuning.route_policy(), **more}
    policy = parse_policy(yaml.safe_dump({"routes": [route]}))
    own = play(case.name, policy, policy.routes[0], case.scenario, seed)
    none = play_without_proxy(case.scenario, seed)
    return Played(own.score, own.faulty_load), Played(none.score, none.faulty_load)


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.faults.quick", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], help="names, families or patterns (default: all)")
    add("--set", choices=SETS, default="tune")
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--route", type=yaml.safe_load, default={}, metavar="YAML", help="more keys for the route")
    options = parser.parse_args()
    shape = SETS[options.set]
    try:
        chosen = cases(shape, options.cases)
    except ValueError as error:
        parser.error(str(error))
    rows, bad = [], 0
    for case in chosen:
        pairs = [play_case(case, shape.first_seed + at, options.route) for at in range(options.seeds)]
        if case.name.startswith("busy/"):
            bad += sum(
                own.score.bad_after + (0 if case.hopeless else own.score.bad_during) for own, _ in pairs
            )
        for figure in case.figures:
            own, none = ([figure.of(pair[at], pair[1]) for pair in pairs] for at in (0, 1))
            name = case.name if figure is case.figures[0] else ""
            rows.append([name, figure.title, figure.spread(own), figure.spread(none)])
    print(table(["case", "", "simulated", "no proxy"], rows, labels=2))
    if bad:
        print(f"\nBad calls of the busy sidecar, for each seed: {bad / options.seeds:,.0f}")


if __name__ == "__main__":
    main()
