"""What the queue costs: synced writes, a draining backlog, and a start with a million writes waiting."""

import os
import sqlite3
import time
import urllib.request
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from prometheus_client.parser import text_string_to_metric_families

from bench.lab import HOST, Lab, Spoiled
from bench.origin import start_origin
from bench.peers import Peer, sidefuse_peer
from bench.report import machine, progress, table
from bench.wrk import Load, run_wrk

_BACKLOG = 100_000
_WAITING = 1_000_000
_TOKEN = "benchmark"

Rows = Iterator[tuple[str, str]]


class Sidecar:
    """One route, `main`, with the given policy; and a plain one on /other."""

    def __init__(self, lab: Lab, peer: Peer, origin: int, route: dict[str, Any]) -> None:
        self._lab = lab
        self._port, self._admin = lab.port(), lab.port()
        self.queue_file = lab.folder / f"queue-{self._port}.db"
        upstream = {"upstream": f"http://{HOST}:{origin}"}
        policy = {
            "listen": f"{HOST}:{self._port}",
            "admin": {"listen": f"{HOST}:{self._admin}", "token": _TOKEN},
            "log": {"access": "off"},
            "stores": {"queue": {"path": self.queue_file.name}} if "idempotent" in route else {},
            "routes": [
                {"name": "main"} | upstream | route,
                {"name": "other", "match": {"path": "/other"}} | upstream,
            ],
        }
        file = lab.write(f"policy-{self._port}.yaml", yaml.safe_dump(policy))
        self._command = [*peer.program, "run", file]
        self.start()

    def start(self) -> None:
        self.process = self._lab.start(f"sidefuse-{self._port}", self._command, self._port)
        self.process.wait_for(self._admin)

    def queue_one(self, method: str) -> None:
        with closing(HTTPConnection(HOST, self._port, timeout=60)) as connection:
            connection.request(method, "/upload", b"x" * 64)
            if (status := connection.getresponse().status) != 202:
                raise Spoiled(f"a write got {status}")

    def load(self, path: str, seconds: int, **options: Any) -> Load:
        return run_wrk(self._lab, f"http://{HOST}:{self._port}{path}", seconds, **options)

    def write(self, seconds: int, connections: int = 64) -> Load:
        return self.load("/upload", seconds, upload=1024, connections=connections)

    def set_breaker(self, action: str) -> None:
        self._ask(f"/api/breakers/main/{action}", b"")

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self._ask("/metrics"))
        samples = [sample for family in families for sample in family.samples]
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )

    def _ask(self, path: str, body: bytes | None = None) -> str:
        request = urllib.request.Request(f"http://{HOST}:{self._admin}{path}", body)
        request.add_header("Authorization", f"Bearer {_TOKEN}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return str(response.read().decode())


def _rate(load: Load) -> float:
    return load.calls / load.seconds


def _times(load: Load) -> str:
    return f"p50 {load.p50 * 1000:.2f} ms, p99 {load.p99 * 1000:.2f} ms"


def _sync_time(lab: Lab) -> float:
    times = []
    with (lab.folder / "sync").open("wb", buffering=0) as file:
        for _ in range(100):
            started = time.perf_counter()
            file.write(bytes(4096))
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    return median(times)


def writes(lab: Lab, peer: Peer, origin: int) -> Rows:
    sidecar = Sidecar(lab, peer, origin, {"idempotent": "key", "fallback": ["queue"]})
    sidecar.set_breaker("force-open")
    yield "one sync of this disk", f"{_sync_time(lab) * 1000:.2f} ms"
    loads = {connections: sidecar.write(3, connections) for connections in (1, 64)}
    for connections, load in loads.items():
        yield f"synced 1 KiB writes, {connections} at a time", f"{_rate(load):,.0f}/s, {_times(load)}"
    if sidecar.metric("sidefuse_queue_depth") < sum(load.calls for load in loads.values()):
        raise Spoiled("the queue holds fewer writes than it accepted")

    yield "another route, alone", _times(sidecar.load("/other", 2, connections=1))
    for beside, start in (
        ("those writes", lambda: sidecar.write(3)),
        ("64 connections of plain calls", lambda: sidecar.load("/other", 3)),
    ):
        with ThreadPoolExecutor() as pool:
            background = pool.submit(start)
            time.sleep(0.5)  # Until it has read the script that the two runs share.
            yield f"another route, beside {beside}", _times(sidecar.load("/other", 2, connections=1))
            background.result()


def puts(lab: Lab, peer: Peer, origin: int) -> Rows:
    """Unlike a POST, each must find out whether another write is ahead of it."""
    sidecar = Sidecar(lab, peer, origin, {"idempotent": "key", "fallback": ["queue"]})
    sidecar.set_breaker("force-open")
    for connections in (1, 64):
        load = sidecar.load(f"/{connections}", 3, upload=1024, puts=True, connections=connections)
        yield f"synced 1 KiB PUTs, {connections} at a time", f"{_rate(load):,.0f}/s, {_times(load)}"


def backlog(lab: Lab, peer: Peer, origin: int) -> Rows:
    sidecar = Sidecar(lab, peer, origin, {"idempotent": "key", "fallback": [{"queue": {"on": "always"}}]})
    sidecar.set_breaker("force-open")
    sidecar.write(1)
    early = sidecar.process.resident_mib()
    while (depth := sidecar.metric("sidefuse_queue_depth")) < _BACKLOG:
        sidecar.write(1)
    sidecar.set_breaker("reset")
    started, arrived, sizes = time.monotonic(), 0, []
    while sidecar.metric("sidefuse_queue_depth") > 100:
        if time.monotonic() - started > 120:
            raise Spoiled("the backlog did not drain")
        arrived += sidecar.write(1, connections=1).calls
        sizes.append(sidecar.process.resident_mib())
    seconds = time.monotonic() - started
    if sidecar.metric("sidefuse_queue_deliveries_total", result="delivered") < depth + arrived - 100:
        raise Spoiled("writes left the queue undelivered")
    yield f"a backlog of {depth:,.0f} drains in", f"{seconds:.0f} s, while {arrived:,} more arrive"
    yield (
        "resident memory",
        f"{early:.1f} MiB after a second of writes, at most {max(sizes):.1f} while draining",
    )


def start(lab: Lab, peer: Peer, origin: int) -> Rows:
    """Half are POSTs, and half are PUTs in one line. The upstream is down, so they all stay."""
    sidecar = Sidecar(lab, peer, lab.port(), {"idempotent": "key", "fallback": [{"queue": {"on": "always"}}]})
    for method in ("POST", "PUT", "PUT"):
        sidecar.queue_one(method)
    sizes = []
    for count in (3, _WAITING):
        sidecar.process.stop()
        _fill(sidecar.queue_file, count)
        began = time.monotonic()
        sidecar.start()
        sidecar.queue_one("PUT")
        seconds = time.monotonic() - began
        time.sleep(1)
        sizes.append(sidecar.process.resident_mib())
        if sidecar.metric("sidefuse_queue_depth") <= count:
            raise Spoiled("the queue does not hold what its file was filled with")
        yield f"from start to the first 202, with {count:,} writes waiting", f"{seconds:.2f} s"
    yield "resident memory that they add", f"{sizes[1] - sizes[0]:.1f} MiB"


def _fill(file: Path, count: int) -> None:
    """Copies the last POST and the last PUT, whatever the file's format, as that is far quicker than HTTP."""
    with closing(sqlite3.connect(file)) as db:
        columns = ", ".join(row[1] for row in db.execute("PRAGMA table_info(writes)") if row[1] != "id")
        (missing,) = db.execute("SELECT ? - count(*) FROM writes", (count,)).fetchone()
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        for method in (b"POST", b"PUT") if missing > 0 else ():
            db.execute(
                "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT ?)"
                f" INSERT INTO writes ({columns}) SELECT {columns} FROM copies, writes"
                " WHERE id = (SELECT max(id) FROM writes WHERE method = ?)",
                ((missing + 1) // 2, method),
            )
        db.commit()
    os.sync()


PARTS = {"writes": writes, "puts": puts, "backlog": backlog, "start": start}


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.stores", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    options = parser.parse_args()
    peer = sidefuse_peer(options.sidefuse)
    rows = []
    for part in options.parts:
        with Lab() as lab:
            for row in PARTS[part](lab, peer, start_origin(lab)):
                progress(": ".join(row))
                rows.append(row)
    print(f"{peer.version()}; {machine()}", table(["measure", "result"], rows, labels=2), sep="\n\n")


if __name__ == "__main__":
    main()
