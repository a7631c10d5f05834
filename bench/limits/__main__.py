"""Takes sidefuse to each of its limits, and exits 1 if it does not refuse, keep serving and recover."""

import asyncio
from argparse import ArgumentParser
from collections.abc import Callable

import uvloop

from bench.lab import Lab
from bench.limits import connections, sizes
from bench.limits.connections import Rows
from bench.limits.rig import Bench
from bench.peers import sidefuse_peer
from bench.report import machine, progress, table

TRIALS: dict[str, Callable[[Bench], Rows]] = {
    trial.__name__: trial
    for trial in (
        connections.idle,
        connections.idle_tls,
        connections.descriptors,
        connections.dead_endpoints,
        sizes.heads,
        sizes.slow_heads,
        sizes.buffers,
        sizes.stalled_readers,
        sizes.stores,
        sizes.policies,
    )
}

_LONGEST_TRIAL = 100


async def rows_of(trial: Rows) -> list[tuple[str, str]]:
    async with asyncio.timeout(_LONGEST_TRIAL):
        return [row async for row in trial]


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.limits", description=__doc__)
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=TRIALS, help="default: all")
    parser.add_argument("--quick", action="store_true", help="with a twentieth of the counts and limits")
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    options = parser.parse_args()

    peer, rows = sidefuse_peer(options.sidefuse), []
    for name in options.trials:
        progress(name)
        with Lab() as lab:
            rows += uvloop.run(rows_of(TRIALS[name](Bench(lab, peer, 0.05 if options.quick else 1))))
    print(f"{peer.version()} on {machine()}", table(["trial", "result"], rows, labels=2), sep="\n\n")


if __name__ == "__main__":
    main()
