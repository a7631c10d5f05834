"""sidefuse's peak memory with a full cache, when 600 uploads of 900 KB arrive at once and get no answer."""

import asyncio
from argparse import ArgumentParser

import uvloop

from bench.lab import Lab
from bench.limits.rig import KIB, MIB, Bench, request, require
from bench.peers import sidefuse_peer
from bench.report import machine, table
from bench.watched import eventually

_UPLOADS = 600

# Small answers fill the cache's bookkeeping, and large ones its room for bodies.
_CACHED = [(25_000, 100), (600, 60 * KIB)]


async def measure(bench: Bench) -> list[str]:
    async with bench.rig(route={"fallback": [{"cache": {}}]}) as rig:
        base, streams = rig.proxy.process.resident_mib(), await rig.connect()
        for count, size in _CACHED:
            for number in range(count):
                await rig.ask(request(path=f"/{size}?{number}"), streams)
        cached, upload = rig.proxy.process.resident_mib(), request("PUT", "/hang", 900_000)
        for _, writer in [await rig.connect() for _ in range(_UPLOADS)]:
            writer.write(upload)
            await asyncio.sleep(0)

        async def missing() -> list[str]:
            return ["uploads"] * (_UPLOADS - rig.origin.hanging)

        require(not (lost := await eventually(missing)), f"{len(lost)} uploads were not passed on")
        held = (await rig.proxy.metrics()).total("buffered_bytes") / MIB
        return [f"{mib:.0f}" for mib in (base, cached, held, rig.proxy.peak_mib())]


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.limits.container", description=__doc__)
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    with Lab() as lab:
        row = uvloop.run(measure(Bench(lab, sidefuse_peer(parser.parse_args().sidefuse), 1)))
    head = ["at start, MiB", "with a full cache", "the gauge, with the uploads", "peak"]
    print(machine(), table(head, [row], labels=0), sep="\n\n")


if __name__ == "__main__":
    main()
