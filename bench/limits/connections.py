"""Trials of many connections, and of too few descriptors. Each yields rows of the report."""

import asyncio
import time
from collections.abc import AsyncIterator

from bench.lab import HOST
from bench.limits.rig import KIB, MEMORY_CAP, Bench, request, require
from bench.soak.callers import Streams, read_answer

Rows = AsyncIterator[tuple[str, str]]

_MOST_KIB_WHEN_IDLE = 40
_AT_ONCE = 50
_DESCRIPTORS = 128
_STARVED_FOR = 3.0
_MOST_LINES = 100


async def idle(bench: Bench, tls: bool = False) -> Rows:
    count = bench.scaled(10_000)
    async with bench.rig(MEMORY_CAP, tls=tls, limits={"connections": count}) as rig:

        async def used_once() -> Streams:
            streams = await rig.connect()
            answer = await rig.ask(request("POST", f"/{16 * KIB}", 16 * KIB), streams)
            require(answer.status == 200, f"a connection within the limit got {answer.outcome}")
            return streams

        held = await asyncio.gather(*[used_once() for _ in range(_AT_ONCE)])
        before = rig.proxy.process.resident_mib()
        while len(held) < count:
            held += await asyncio.gather(*[used_once() for _ in range(min(_AT_ONCE, count - len(held)))])
        after = rig.proxy.process.resident_mib()
        kept = (await rig.proxy.census()).held
        require(not kept.keys() & {"Call", "Replay"}, f"idle connections hold their calls: {kept}")

        await asyncio.sleep(0.5)  # Only after a moment does a connection count as idle.
        began = time.monotonic()
        extra = await rig.ask(request())
        took = time.monotonic() - began
        require(extra.status == 200, f"one connection too many got {extra.outcome}")
        for streams in held[_AT_ONCE :: _AT_ONCE + 1]:
            require((await rig.ask(request(), streams)).status == 200, "an idle connection stopped working")
    each = (after - before) * KIB / (count - _AT_ONCE)
    require(each <= _MOST_KIB_WHEN_IDLE, f"an idle connection takes {each:.0f} KiB")
    yield (
        f"{count:,} idle {'TLS ' * tls}connections",
        f"{each:.1f} KiB each, {after:.0f} MiB in all; one more is served in {took * 1000:.1f} ms",
    )


def idle_tls(bench: Bench) -> Rows:
    return idle(bench, tls=True)


async def descriptors(bench: Bench) -> Rows:
    """Busy callers and the admin port keep being served, while more connect than there are descriptors."""
    async with bench.rig(MEMORY_CAP, f"--nofile={_DESCRIPTORS}", limits={"header_timeout": "5m"}) as rig:
        regulars = [await rig.connect() for _ in range(8)]
        process, lines = rig.proxy.process, len(rig.proxy.log_lines())
        began, cpu = time.monotonic(), process.cpu_seconds()
        outcomes: list[str] = []

        async def keep_calling(streams: Streams) -> None:
            while time.monotonic() < began + _STARVED_FOR * max(bench.scale, 0.3):
                streams[1].write(request(path="/slow"))
                outcomes.append((await read_answer(streams[0])).outcome)

        async def crowd_in() -> None:
            for _ in range(2 * _DESCRIPTORS):
                await rig.connect()
            require((await rig.proxy.metrics()).total("connections") < _DESCRIPTORS, "too many are open")

        await asyncio.gather(*[rig.ask(request(path="/slow"), each) for each in regulars[:4]])
        await asyncio.gather(*map(keep_calling, regulars), crowd_in())
        share = (process.cpu_seconds() - cpu) / (time.monotonic() - began)
        lines = len(rig.proxy.log_lines()) - lines
        served = outcomes.count("200")
        require(
            served > len(outcomes) / 2, f"only {served} of {len(outcomes)} calls were served: {set(outcomes)}"
        )
        require(share < 0.5, f"it spins, at {share:.0%} of a core")
        require(lines <= _MOST_LINES, f"it floods the log, with {lines} lines")
        began = time.monotonic()
    yield (
        f"out of descriptors, with {_DESCRIPTORS}",
        f"{served} of {len(outcomes)} calls on open connections served, at {share:.0%} of a core and with "
        f"{lines} lines of log; recovers in {time.monotonic() - began:.2f} s",
    )


async def dead_endpoints(bench: Bench) -> Rows:
    count, seconds = bench.scaled(100), 10 * bench.scale
    upstreams = {"dead": {"endpoints": [f"http://{HOST}:{bench.lab.port()}" for _ in range(count)]}}
    dead = {"name": "dead", "match": {"path": "/dead"}, "upstream": "dead", "breaker": "off", "retry": "off"}
    async with bench.rig(MEMORY_CAP, others=[dead], upstreams=upstreams) as rig:
        streams, process = await rig.connect(), rig.proxy.process
        for _ in range(count):
            await rig.ask(request(path="/dead"), streams)
        require(not (await rig.proxy.metrics()).total("endpoint_up", upstream="dead"), "one is taken for up")
        shares = []
        for pause in (0, 4 * seconds):
            await asyncio.sleep(pause)
            cpu = process.cpu_seconds()
            await asyncio.sleep(seconds)
            shares.append((process.cpu_seconds() - cpu) / seconds)
    yield (
        f"{count} dead endpoints",
        f"{shares[0]:.1%} of a core at first, {shares[1]:.1%} after {5 * seconds:g} s",
    )
