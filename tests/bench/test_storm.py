"""Short forms of the soak and the trials of limits, against the real command. Nothing here judges speed."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import COMMAND, environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs taskset, prlimit and /proc")


@pytest.fixture
def bench(tmp_path):
    """Runs a benchmark on the same build as the tests import."""
    launcher = tmp_path / "sidefuse"
    build = environment()["PYTHONPATH"]
    launcher.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH":{shlex.quote(build)} exec {shlex.join(COMMAND)} "$@"\n'
    )
    launcher.chmod(0o755)

    def run(module, *options):
        command = [sys.executable, "-m", f"bench.{module}", "--sidefuse", launcher, *options]
        return subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=115
        )

    return run


def test_a_short_storm_leaves_no_wrong_answer_and_no_leak(bench):
    done = bench("soak", "--minutes", "0.15", "--json")
    assert done.stdout, done.stderr
    assert json.loads(done.stdout)["faults"] == []


@pytest.mark.parametrize(
    "trial",
    [
        "idle",
        "idle_tls",
        "descriptors",
        "dead_endpoints",
        "heads",
        "slow_heads",
        "buffers",
        "stalled_readers",
        "stores",
        "policies",
    ],
)
def test_it_refuses_at_a_limit_and_recovers(bench, trial):
    done = bench("limits", "--quick", "--trials", trial)
    assert done.returncode == 0, done.stderr
