"""A cell as `sidefuse simulate` plays it: the checkout's policy code, with no sockets and no waiting."""

from collections.abc import Mapping
from typing import Any

import yaml

from bench.faults.cases import Case
from bench.faults.results import NO_PROXY, SIMULATED, Result
from proxy.config.loader import parse_policy
from proxy.simulator.engine import play, play_without_proxy


def simulate(case: Case, seed: int, more: Mapping[str, Any] = frozendict()) -> Result:
    """`more` are further keys of the route."""
    route = {"name": "shop", "upstream": "http://shop", **case.tuning.route_policy(), **more}
    policy = parse_policy(yaml.safe_dump({"routes": [route]}))
    record = play(case.name, policy, policy.routes[0], case.scenario, seed)
    return Result(SIMULATED, case.name, seed, record.score, record.faulty_load)


def simulate_no_proxy(case: Case, seed: int) -> Result:
    record = play_without_proxy(case.scenario, seed)
    return Result(NO_PROXY, case.name, seed, record.score, record.faulty_load)


def play_case(case: Case, seed: int, more: Mapping[str, Any] = frozendict()) -> tuple[Result, Result]:
    """With the policy and with no proxy, which is what a figure takes."""
    return simulate(case, seed, more), simulate_no_proxy(case, seed)
