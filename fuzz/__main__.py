"""Feeds one target changed inputs, guided by the lines and branches of the proxy that they reach."""

import faulthandler
import hashlib
import importlib
import os
import signal
import sys
import time
import traceback
from argparse import ArgumentParser
from pathlib import Path
from random import Random
from types import ModuleType

import proxy
from fuzz.search import Coverage, changed

_HUNG_AFTER = 20


def fuzz(target: ModuleType, code: Path, folder: Path, seconds: float, seed: int) -> bool:
    """Returns whether every input passed. Those that reach more of `code` are kept in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    known = [*target.SEEDS, *(path.read_bytes() for path in sorted(folder.iterdir()))]
    corpus, coverage, random, tried = list(known), Coverage(code), Random(seed), 0
    # Written before each input is tried, so that it is there after a crash or a hang too.
    suspect = folder.with_name(f"{folder.name}-failed-{seed}")
    print(f"seed {seed}; an input that fails is left in {suspect}", flush=True)

    def reaches_more(data: bytes) -> bool:
        before = coverage.reached
        os.ftruncate(kept.fileno(), os.pwrite(kept.fileno(), data, 0))
        signal.alarm(_HUNG_AFTER)
        target.check(data)
        return coverage.reached > before

    with suspect.open("wb") as kept, coverage.watching():
        try:
            for data in known:
                reaches_more(data)
            at_first, end = coverage.reached, time.monotonic() + seconds
            while time.monotonic() < end:
                tried += 1
                if reaches_more(data := changed(corpus, target.WORDS, random)):
                    corpus.append(data)
                    (folder / hashlib.sha256(data).hexdigest()[:16]).write_bytes(data)
        except Exception:
            traceback.print_exc()
            return False
        except KeyboardInterrupt:
            suspect.unlink(missing_ok=True)
            raise
        finally:
            signal.alarm(0)
    suspect.unlink()
    print(f"no fault in {tried:,} inputs; lines and branches went from {at_first:,} to {coverage.reached:,}")
    return True


def main() -> None:
    parser = ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=("wire", "http2", "http2_upstream", "policy"))
    parser.add_argument("folder", type=Path, help="keeps the corpus between runs, and any input that fails")
    parser.add_argument("--seconds", type=float, default=600, help="default: 600")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="default: the time")
    options = parser.parse_args()

    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # Says where it hangs, then ends the process.
    target = importlib.import_module(f"fuzz.{options.target}")
    code = Path(proxy.__file__).parent
    sys.exit(not fuzz(target, code, options.folder / options.target, options.seconds, options.seed))


if __name__ == "__main__":
    main()
