"""Instructions that sidefuse runs for each call, counted by callgrind. A busy machine hardly moves them."""

import json
import re
import shutil
import subprocess
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import psutil

from bench.certificates import Certificate
from bench.h2load import STREAMS_PER_CONNECTION
from bench.lab import Lab, Process, Spoiled
from bench.peers import Peer, Service, sidefuse_peer
from bench.report import machine, progress, table
from bench.streams import run_streams
from bench.workloads import WORKLOADS, Workload

_LARGE = 2**20


def under_callgrind(peer: Peer, folder: Path) -> Peer:
    """Counting is off at first, which makes the start several times quicker."""
    valgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no", "--trace-children=yes", "--quiet"]
    valgrind += [f"--callgrind-out-file={folder}/callgrind.%p", f"--vgdb-prefix={folder}/vgdb"]
    return replace(peer, program=("env", "PYTHONHASHSEED=0", *valgrind, *peer.program))


class Counter:
    """Reads and resets the count of a proxy that runs under callgrind."""

    def __init__(self, lab: Lab, process: Process) -> None:
        self._folder = lab.folder
        self._dumps = 0
        # A wrapper that does not exec leaves the proxy as its last descendant.
        proxy = [whole := psutil.Process(process.pid), *whole.children(recursive=True)][-1]
        if proxy is not whole:
            lab.callback(proxy.kill)
        self._pid = proxy.pid
        self._tell("instrumentation", "on")

    @property
    def profile(self) -> Path:
        return self._folder / f"callgrind.{self._pid}.{self._dumps}"

    def take(self) -> int:
        """The instructions since the last time."""
        self._tell("dump")
        self._dumps += 1
        return int(re.findall(r"^totals: (\d+)", self.profile.read_text(), re.MULTILINE)[0])

    def _tell(self, *words: str) -> None:
        command = ["vgdb", f"--vgdb-prefix={self._folder}/vgdb", f"--pid={self._pid}", *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise Spoiled(f"vgdb failed: {done.stderr or done.stdout}")


def burst(lab: Lab, workload: Workload, service: Service, size: int) -> int:
    """Makes a number of calls that grows with `size`, on new connections, and returns that number."""
    if workload.stream:
        origin = service.endpoints[0]
        return run_streams(workload.stream, service.port, origin, workload.connections, size).calls
    large = max(workload.upload, workload.answer) >= _LARGE
    calls = size * max(workload.connections, 64 if large else 2048)
    command = ["h2load", f"--requests={calls}"]
    if workload.http2_in:
        command += [f"-c{workload.connections // STREAMS_PER_CONNECTION}", f"-m{STREAMS_PER_CONNECTION}"]
    else:
        command += ["--h1", f"-c{workload.connections}"]
    if workload.upload:
        command += [f"--data={lab.write('upload', 'x' * workload.upload)}"]
    command += [f"--header={name}: {value}" for name, value in workload.headers.items()]
    done = subprocess.run([*command, workload.url(service.port)], capture_output=True, text=True, timeout=300)
    wanted = f"{calls} 5xx" if workload.open_circuit else f"{calls} succeeded"
    received = re.search(r"\((\d+)\) data", done.stdout)
    if f" {wanted}" not in done.stdout or received is None or int(received[1]) < calls * workload.answer:
        raise Spoiled(f"h2load failed: {done.stderr or done.stdout}")
    return calls


def count(workload: Workload, peer: Peer, keep: Path | None = None) -> float:
    """A long burst less a short one, which takes out what it costs to open and close the connections."""
    with Lab() as lab:
        tls = Certificate.issue(lab)
        service = workload.service(lab.port(), workload.origin(lab, tls), tls)
        process = under_callgrind(peer, lab.folder).start(lab, service)
        counter = Counter(lab, process)
        try:
            # The first burst fills the pool and the caches, and lets the interpreter specialise.
            _, (few, short), (many, long) = [
                (burst(lab, workload, service, size), counter.take()) for size in (1, 1, 4)
            ]
        except Spoiled:
            progress(f"sidefuse failed at {workload.title!r}. Its log ends:\n{process.last_words()}")
            raise
        if keep:
            keep.parent.mkdir(parents=True, exist_ok=True)
            counter.profile.copy(keep)
        return (long - short) / (many - few)


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.instructions", description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", choices=[*WORKLOADS, "all"], default=["small"], help="default: small"
    )
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    parser.add_argument(
        "--keep", metavar="FOLDER", type=Path, help="save each row's profile, for callgrind_annotate"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    options = parser.parse_args()
    if missing := [tool for tool in ("valgrind", "vgdb", "h2load") if not shutil.which(tool)]:
        parser.error(f"{' and '.join(missing)} must be installed")

    peer = sidefuse_peer(options.sidefuse)
    results = {}
    for row in WORKLOADS if "all" in options.rows else options.rows:
        results[row] = round(count(WORKLOADS[row], peer, options.keep and options.keep / f"{row}.callgrind"))
        progress(f"{row}: {results[row]:,}")

    if options.json:
        print(json.dumps({"machine": machine(), "version": peer.version(), "rows": results}, indent=2))
    else:
        rows = [[row, WORKLOADS[row].title, f"{each:,}"] for row, each in results.items()]
        print(f"{machine()}; {peer.version()}")
        print("", table(["row", "workload", "instructions per call"], rows, labels=2), sep="\n")


if __name__ == "__main__":
    main()
