"""What a memory cache costs a healthy route, and how fast fallbacks answer."""

import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any, NamedTuple

import psutil

from bench.lab import Lab
from bench.origin import start_origin
from bench.peers import Peer, sidefuse_peer
from bench.report import machine, table
from bench.stores import Sidecar

_ROUTES: dict[str, dict[str, Any]] = {
    "plain": {},
    "cache": {"fallback": ["cache"]},
    "open, cache": {"fallback": ["cache"]},
    "open, static": {"fallback": [{"static": {"text": "x" * 1024}}]},
}


class Row(NamedTuple):
    title: str
    route: str
    path: str


_ROWS = {
    "cache": Row("with a memory cache", "cache", "/small"),
    "tagged": Row("the same, a new `ETag` on each answer", "cache", "/tagged"),
    "public": Row("the same, a `public` answer with `Vary`", "cache", "/public"),
    "open-cache": Row("open circuit, `cache` answers", "open, cache", "/small"),
    "open-static": Row("open circuit, `static` answers", "open, static", "/small"),
}


def measure(lab: Lab, peer: Peer, wanted: list[Row], rounds: int) -> list[list[str]]:
    """A row runs beside a plain route on the same core, so a machine's slow moments hit both alike."""
    origin = start_origin(lab)
    used = {"plain", *(row.route for row in wanted)}
    sidecars = {name: Sidecar(lab, peer, origin, _ROUTES[name]) for name in used}

    def rate(route: str, path: str) -> float:
        process = psutil.Process(sidecars[route].process.pid)
        before = sum(process.cpu_times()[:2])
        calls = sidecars[route].load(path, 2, answer=1024).calls
        return calls / (sum(process.cpu_times()[:2]) - before)

    for name, sidecar in sidecars.items():
        rate(name, "/small")
        if name.startswith("open"):
            sidecar.set_breaker("force-open")
    pairs: dict[Row, list[tuple[float, float]]] = {row: [] for row in wanted}
    for _ in range(rounds):
        for row in wanted:
            with ThreadPoolExecutor() as pool:
                plain = pool.submit(rate, "plain", row.path)
                time.sleep(0.1)  # Until it has read the script that the two runs share.
                own = rate(row.route, row.path)
            pairs[row].append((plain.result(), own))
    rows = [["plain", f"{median(plain for plain, _ in pairs[wanted[0]]):,.0f}", "", ""]]
    for row, each in pairs.items():
        shares = sorted(own / plain for plain, own in each)
        spread = f"{shares[0]:.0%} to {shares[-1]:.0%}"
        rows.append([row.title, f"{median(own for _, own in each):,.0f}", f"{median(shares):.0%}", spread])
    return rows


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.cache", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 100), default=5, metavar="N", help="default: 5"
    )
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS), help="default: all")
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    options = parser.parse_args()
    peer = sidefuse_peer(options.sidefuse)
    with Lab() as lab:
        rows = measure(lab, peer, [_ROWS[name] for name in options.rows], options.rounds)
    columns = ["route", "calls per CPU second", "share of plain", "range"]
    print(f"{peer.version()}; {machine()}", table(columns, rows), sep="\n\n")


if __name__ == "__main__":
    main()
