"""The fuzzer itself: coverage leads it to a fault, and it keeps what it found."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]

# Each letter is a branch of its own.
_LOCK = """
SEEDS, WORDS = [b"....."], [b"t", b"u", b"l", b"f", b"a"]
def check(data):
    if data[0:1] == b"f":
        if data[1:2] == b"a":
            if data[2:3] == b"u":
                if data[3:4] == b"l":
                    assert data[4:5] != b"t"
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=CHECKOUT, capture_output=True, text=True)


def test_coverage_leads_to_a_fault_that_chance_would_not_find(tmp_path):
    (tmp_path / "lock.py").write_text(_LOCK)
    script = f"""
import sys
from pathlib import Path
sys.path.append({str(tmp_path)!r})
import lock
from fuzz.__main__ import fuzz
here = Path(lock.__file__).parent
sys.exit(not fuzz(lock, here, here / "corpus", 100, 1))
"""
    done = python("-c", script)
    assert done.returncode == 1
    assert done.stderr.endswith("AssertionError\n")
    assert (tmp_path / "corpus-failed-1").read_bytes().startswith(b"fault")
    assert any(path.read_bytes().startswith(b"faul") for path in (tmp_path / "corpus").iterdir())


def test_the_command_leaves_only_its_corpus_when_nothing_fails(tmp_path):
    done = python("-m", "fuzz", "http2", tmp_path, "--seconds", "0.2", "--seed", "1")
    assert done.returncode == 0, done.stderr
    assert "no fault in" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["http2"]
