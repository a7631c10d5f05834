"""The real command, in a process of its own, from the same build as the tests import."""

import os
import subprocess
import sys
from pathlib import Path

import proxy

COMMAND = [sys.executable, "-P", "-m", "proxy"]


def environment(**more):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIDEFUSE_")}
    ours = {"PYTHONPATH": str(Path(proxy.__file__).parents[1]), "PYTHONWARNINGS": "error::DeprecationWarning"}
    return inherited | ours | more


def sidefuse(*arguments, cwd=None, **variables):
    """Runs a command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=60
    )
