"""A cell as `sidefuse simulate` plays it: the checkout's policy code, with no sockets and no waiting."""

import yaml

from bench.faults.results import SIMULATED, Result
from bench.faults.tuning import Tuning
from proxy.config.loader import parse_policy
from proxy.simulator.engine import play
from proxy.simulator.faults import FAULTS


def simulate(fault: str, rate: float, latency: float, seed: int) -> Result:
    route = {"name": fault, "upstream": "http://shop", **Tuning.of(FAULTS[fault], latency).route_policy()}
    policy = parse_policy(yaml.safe_dump({"routes": [route]}))
    record = play(fault, policy, policy.routes[0], FAULTS[fault].scenario(rate, latency), seed)
    return Result(SIMULATED, fault, rate, latency, record.score, record.faulty_load, seed)
