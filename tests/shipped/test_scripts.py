"""The scripts tell someone with an older Python what to do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def old_python(tmp_path):
    """This Python, which takes itself for 3.14."""
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.version_info = (3, 14, 2, 'final', 0)\n")
    path = tmp_path / "python"
    path.write_text(
        '#!/bin/sh\n[ "$1" != --version ] || exec echo Python 3.14.2\n'
        f'PYTHONPATH={tmp_path} exec {sys.executable} "$@"\n'
    )
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("script", ["sidefuse", "test"])
@pytest.mark.parametrize(("suffix", "found"), [("", "Python 3.14.2"), ("-absent", "not installed")])
def test_an_older_or_missing_python_gets_one_line(tmp_path, old_python, script, suffix, found):
    checkout, python = tmp_path / "checkout", f"{old_python}{suffix}"
    checkout.mkdir()
    for folder in ("scripts", "requirements"):
        (ROOT / folder).copy_into(checkout, preserve_metadata=True)
    done = subprocess.run(
        [checkout / "scripts" / script], env=os.environ | {"PYTHON": python}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == (
        f"sidefuse needs Python 3.15 or later, and {python} is {found}. "
        "Install it, or name it with PYTHON=python3.15.\n"
    )
    assert sorted(path.name for path in checkout.iterdir()) == ["requirements", "scripts"]
