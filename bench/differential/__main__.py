"""Whatever three of the other proxies pass, sidefuse passes too, or there is a reason why not.

Exits with 1 if a difference has no reason.
"""

import sys
import time
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from bench.differential.reasons import OF_ANSWERS, OF_REQUESTS
from bench.differential.trial import Origin
from bench.differential.variations import Variation, variations
from bench.lab import Lab, Spoiled
from bench.peers import Peer, Service, add_peer_options, chosen_peers
from bench.report import progress, table

_MOST = 3
_GOOD_CALLS = 3  # After each refused answer, so that no breaker opens.


def passed_by(peer: Peer, origin: Origin, port: int, tried: list[Variation]) -> set[Variation]:
    deadline = time.monotonic() + 30
    while not origin.is_served(port) and time.monotonic() < deadline:  # Traefik loads its routes late.
        time.sleep(0.1)
    for _ in range(20):
        origin.is_served(port)
    passed = set()
    for variation in tried:
        if origin.passes(port, variation):
            passed.add(variation)
        elif not all(origin.is_served(port) for _ in range(1 if variation.is_request else _GOOD_CALLS)):
            raise Spoiled(f"{peer.name} failed a good call after {variation.data!r}")
    progress(f"{peer.version()} passed {len(passed):,} of {len(tried):,}")
    return passed


def run(peers: list[Peer], tried: list[Variation]) -> dict[str, set[Variation]]:
    with Lab() as lab, ThreadPoolExecutor(len(peers)) as threads:
        results = {}
        for peer in peers:
            origin, port = Origin(lab), lab.port()
            peer.start(lab, Service(port, (origin.port,), route_policy={"breaker": "off", "retry": "off"}))
            results[peer.name] = threads.submit(passed_by, peer, origin, port, tried)
        return {name: result.result() for name, result in results.items()}


def reason_for(variation: Variation) -> tuple[str, str] | None:
    reasons = OF_REQUESTS if variation.is_request else OF_ANSWERS
    kinds = (" with ".join(variation.kinds), *variation.kinds)
    return next(((kind, reasons[kind]) for kind in kinds if kind in reasons), None)


def report(tried: list[Variation], passed: dict[str, set[Variation]]) -> bool:
    ours = passed["sidefuse"]
    others = [each for name, each in passed.items() if name != "sidefuse"]
    common = {each for each in tried if sum(each in other for other in others) >= _MOST}
    rows, differences, unexplained = [], Counter[tuple[str, str, str]](), []
    for side, is_request in (("answers", False), ("requests", True)):
        these = {each for each in tried if each.is_request == is_request}
        columns = [these, *(these & each for each in passed.values()), these & common, these & common & ours]
        rows.append([side, *(f"{len(column):,}" for column in columns)])
        for variation in sorted(these & common - ours, key=lambda each: (len(each.kinds), each.kinds)):
            if (reason := reason_for(variation)) is None:
                unexplained.append(variation)
            else:
                differences[side, *reason] += 1
    print(table(["", "tried", *passed, "three of the others", "and sidefuse too"], rows), end="\n\n")
    listed = [[*difference, str(count)] for difference, count in differences.items()]
    print(table(["refused", "with", "because", "variations"], listed, labels=3))
    for variation in unexplained:
        print(f"NO REASON: {' with '.join(variation.kinds)}: {variation.data!r}")
    return not unexplained


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.differential", description=__doc__)
    add_peer_options(parser)
    parser.add_argument("--alone", action="store_true", help="try each form alone, and no pairs")
    parser.add_argument("--each", action="store_true", help="also say who passed each variation")
    options = parser.parse_args()
    peers = chosen_peers(options)
    if len(peers) <= _MOST or peers[0].name != "sidefuse":
        parser.error(f"needs sidefuse and {_MOST} other proxies")
    tried = [each for each in variations() if len(each.kinds) == 1 or not options.alone]
    passed = run(peers, tried)
    if options.each:
        for variation in tried:
            names = [name if variation in each else "-" * len(name) for name, each in passed.items()]
            print(*names, repr(variation.data))
    sys.exit(not report(tried, passed))


if __name__ == "__main__":
    main()
