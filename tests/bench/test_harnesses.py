"""The benchmarks still run, and refuse to report nonsense. Nothing here judges speed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.faults.cases import busy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks pin processes to cores")
needs_wrk = pytest.mark.skipif(
    not (shutil.which("wrk") and shutil.which("nginx")), reason="needs wrk and nginx"
)


def python(*arguments):
    """In a process of its own, since a benchmark moves itself to one core."""
    checkout = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, *arguments], cwd=checkout, capture_output=True, text=True, timeout=100
    )


def bench(module, options):
    done = python("-m", f"bench.{module}", *options.split())
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_wrk
def test_the_speed_benchmark_drives_sidefuse():
    results = json.loads(bench("speed", "--peers sidefuse --rounds 1 --seconds 1 --json"))
    assert results["rows"]["small"]["sidefuse"]["calls_per_second"] > 0


@needs_wrk
@pytest.mark.skipif(
    not (shutil.which("valgrind") and shutil.which("h2load")), reason="needs valgrind and h2load"
)
def test_two_counts_of_instructions_agree(tmp_path):
    """Behind a wrapper, and with nginx in place of sidefuse, which would take half a minute."""
    wrapper = tmp_path / "wrapper"
    wrapper.write_text('#!/bin/sh\nnginx "$@"\n')
    wrapper.chmod(0o755)
    script = f"""
from bench.instructions import count
from bench.peers import Peer, nginx
from bench.workloads import WORKLOADS
for _ in range(2):
    print(count(WORKLOADS["small"], Peer("nginx", ({str(wrapper)!r},), nginx.configure, "-v")))
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr
    first, second = map(float, done.stdout.split())
    assert first > 1000
    assert second == pytest.approx(first, rel=0.05)


@needs_wrk
def test_error_statuses_spoil_a_run():
    script = """
from bench.lab import Lab
from bench.origin import start_origin
from bench.wrk import run_wrk
with Lab() as lab:
    run_wrk(lab, f"http://127.0.0.1:{start_origin(lab)}/large", 1, connections=1, upload=1)
"""
    done = python("-c", script)
    assert done.returncode == 1
    assert done.stderr.startswith("SPOILED")


def test_the_fault_benchmark_counts_each_call_and_merges_runs(tmp_path):
    cell, saved = "busy/restart --rates 50 --latencies 2 --seeds 1", tmp_path / "saved.jsonl"
    bench("faults", f"{cell} --peers sidefuse none --as before --save {saved}")
    results = json.loads(bench("faults", f"{cell} --peers simulated --with {saved} --json"))
    scenario = busy("restart", 50, 0.002).scenario
    judged = sum(call.at >= scenario.onset for call in scenario.calls(101))
    by_peer = {each["peer"]: each["score"] for each in results}
    assert by_peer.keys() == {"before", "none", "simulated"}
    assert {score["calls_during"] + score["calls_after"] for score in by_peer.values()} == {judged}
    assert [each["applied_twice"] for each in results] == [0, 0, 0]
