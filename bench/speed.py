"""Calls per second, CPU per call, latency and memory of each proxy on one core."""

import json
import statistics
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass

from bench.certificates import Certificate
from bench.h2load import run_h2load
from bench.lab import Lab, Spoiled
from bench.peers import Peer, add_peer_options, chosen_peers
from bench.report import machine, progress, table
from bench.streams import run_streams
from bench.workloads import WORKLOADS, Workload
from bench.wrk import Load, run_wrk


@dataclass(frozen=True)
class Figures:
    calls_per_second: float
    cpu_us_per_call: float
    p50_ms: float
    p99_ms: float
    resident_mib: float
    busy: float  # The share of its core that the proxy used. Well under 1, the load was the limit.


class Contender:
    """One proxy, running and ready for one workload."""

    def __init__(self, lab: Lab, peer: Peer, workload: Workload, origin: int, tls: Certificate) -> None:
        self.name = peer.name
        self.rounds: list[Figures] = []
        self._lab = lab
        self._workload = workload
        self._service = workload.service(lab.port(), origin, tls)
        self._url = workload.url(self._service.port)
        self._process = peer.start(lab, self._service)

    def warm_up(self) -> None:
        self._load(1)

    def measure(self, seconds: int) -> None:
        before = self._process.cpu_seconds()
        load = self._load(seconds)
        cpu = self._process.cpu_seconds() - before
        self.rounds.append(
            Figures(
                calls_per_second=load.calls / load.seconds,
                cpu_us_per_call=cpu / load.calls * 1e6,
                p50_ms=load.p50 * 1e3,
                p99_ms=load.p99 * 1e3,
                resident_mib=self._process.resident_mib(),
                busy=cpu / load.seconds,
            )
        )

    def medians(self) -> Figures:
        return Figures(*map(statistics.median, zip(*map(astuple, self.rounds), strict=True)))

    def _load(self, seconds: int) -> Load:
        workload, service = self._workload, self._service
        try:
            if workload.stream:
                return run_streams(
                    workload.stream, service.port, service.endpoints[0], workload.connections, seconds
                )
            if workload.http2_in:
                return run_h2load(
                    self._lab,
                    self._url,
                    seconds,
                    workload.connections,
                    workload.headers,
                    workload.answer,
                )
            return run_wrk(
                self._lab,
                self._url,
                seconds,
                connections=workload.connections,
                headers=workload.headers,
                upload=workload.upload,
                answer=workload.answer,
                refused=workload.open_circuit,
            )
        except Spoiled:
            progress(f"{self.name} failed at {workload.title!r}. Its log ends:\n{self._process.last_words()}")
            raise


def run_row(workload: Workload, peers: Sequence[Peer], rounds: int, seconds: int) -> dict[str, Figures]:
    with Lab() as lab:
        tls = Certificate.issue(lab)
        origin = workload.origin(lab, tls)
        contenders = [Contender(lab, peer, workload, origin, tls) for peer in peers]
        for contender in contenders:
            contender.warm_up()
        # Taking turns spreads the machine's good and bad moments over all of them.
        for _ in range(rounds):
            for contender in contenders:
                contender.measure(seconds)
        return {contender.name: contender.medians() for contender in contenders}


def render(results: dict[str, dict[str, Figures]]) -> str:
    head = ["workload", "proxy", "calls/s", "to Envoy", "CPU µs", "p50 ms", "p99 ms", "MiB", "busy"]
    rows = [
        [
            WORKLOADS[row].title if at == 0 else "",
            name,
            f"{each.calls_per_second:,.0f}",
            f"{each.calls_per_second / peers['envoy'].calls_per_second:.2f}x" if "envoy" in peers else "",
            f"{each.cpu_us_per_call:.1f}",
            f"{each.p50_ms:.2f}",
            f"{each.p99_ms:.2f}",
            f"{each.resident_mib:.0f}",
            f"{each.busy:.0%}",
        ]
        for row, peers in results.items()
        for at, (name, each) in enumerate(peers.items())
    ]
    text = table(head, rows, labels=2)
    many, one = (results.get(row, {}).get("sidefuse") for row in ("routes", "small"))
    if many and one:
        text += (
            f"\n\n5,000 routes keep {many.calls_per_second / one.calls_per_second:.0%} of the speed of one."
        )
    return text


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", choices=[*WORKLOADS, "all"], default=["small"], help="default: small"
    )
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--seconds", type=int, default=2, help="of each round (default: 2)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    add_peer_options(parser)
    options = parser.parse_args()

    peers = chosen_peers(options)
    results = {}
    for row in WORKLOADS if "all" in options.rows else options.rows:
        workload = WORKLOADS[row]
        if able := [peer for peer in peers if peer.name in workload.peers]:
            results[row] = run_row(workload, able, options.rounds, options.seconds)
            progress(
                f"{row}: " + ", ".join(f"{n} {f.calls_per_second:,.0f}/s" for n, f in results[row].items())
            )

    versions = [peer.version() for peer in peers]
    if options.json:
        print(
            json.dumps(
                {"machine": machine(), "versions": versions, "rows": results}, default=asdict, indent=2
            )
        )
    else:
        print(f"{machine()}; medians of {options.rounds} rounds of {options.seconds} s")
        print("; ".join(versions), render(results), sep="\n\n")


if __name__ == "__main__":
    main()
