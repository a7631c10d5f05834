"""Closed-loop load from wrk."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from bench.lab import Lab, Spoiled

# What a service's HTTP client typically sends beside Host.
HEADERS = {
    "User-Agent": "orders/2.14 (linux; x86_64)",
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "Authorization": "Bearer " + "t0ken" * 12,
    "Traceparent": "00-5d1c7f0be2a94c3388f1a6d04b7e9c21-7a3f90c1d25be846-00",
}

_SCRIPT = """
if %(upload)d > 0 then
  wrk.method = "POST"
  wrk.body = string.rep("x", %(upload)d)
end

if %(puts)d > 0 then
  local count = 0
  function request()
    count = count + 1
    return wrk.format("PUT", wrk.path .. "/" .. count)
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%%d, %%d, %%d, %%d, %%d, %%d, %%d]",
    summary.requests, summary.bytes, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
"""


@dataclass(frozen=True)
class Load:
    """What a burst of load achieved. Times are in seconds."""

    calls: int
    seconds: float
    p50: float
    p99: float


def run_wrk(
    lab: Lab,
    url: str,
    seconds: int,
    *,
    connections: int = 64,
    headers: Mapping[str, str] = HEADERS,
    upload: int = 0,
    puts: bool = False,
    answer: int = 0,
    refused: bool = False,
) -> Load:
    """Sends GETs, or POSTs of `upload` bytes, or with `puts` PUTs of them, each to a path of its own.

    Every call must succeed or, if `refused`, none; and bring at least `answer` bytes.
    """
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"]
    command += ["--script", lab.write("wrk.lua", _SCRIPT % {"upload": upload, "puts": puts})]
    command += [f"--header={name}: {value}" for name, value in headers.items()]
    done = subprocess.run([*command, url], capture_output=True, text=True)
    if done.returncode:
        raise Spoiled(f"wrk failed: {done.stderr or done.stdout}")
    calls, received, micros, p50, p99, failed, socket_errors = json.loads(done.stdout.splitlines()[-1])
    if socket_errors or not calls or failed != (calls if refused else 0):
        raise Spoiled(f"{failed} error statuses and {socket_errors} socket errors in {calls} calls to {url}")
    if received < calls * answer:
        raise Spoiled(f"answers from {url} had {received // calls} bytes, not {answer}")
    return Load(calls, micros / 1e6, p50 / 1e6, p99 / 1e6)
