"""Closed-loop HTTP/2 load from h2load."""

import re
import subprocess
from collections.abc import Mapping

from bench.lab import Lab, Spoiled
from bench.wrk import Load

STREAMS_PER_CONNECTION = 16


def run_h2load(
    lab: Lab, url: str, seconds: int, streams: int, headers: Mapping[str, str], answer: int
) -> Load:
    """Sends GETs. Every call must succeed, and bring at least `answer` bytes."""
    log = lab.folder / "h2load.log"
    log.unlink(missing_ok=True)
    command = ["h2load", f"-c{streams // STREAMS_PER_CONNECTION}", f"-m{STREAMS_PER_CONNECTION}"]
    command += [f"--duration={seconds}", f"--log-file={log}"]
    command += [f"--header={name}: {value}" for name, value in headers.items()]
    done = subprocess.run([*command, url], capture_output=True, text=True)
    counts = re.search(r"(\d+) succeeded, 0 failed, 0 errored.*\((\d+)\) data", done.stdout, re.DOTALL)
    if done.returncode or counts is None or not 0 < int(counts[1]) * answer <= int(counts[2]):
        raise Spoiled(f"h2load failed: {done.stderr or done.stdout}")
    micros = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
    return Load(
        int(counts[1]), seconds, micros[len(micros) // 2] / 1e6, micros[len(micros) * 99 // 100] / 1e6
    )
