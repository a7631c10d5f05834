"""Tunes the process, and keeps Python's own machinery from holding traffic up."""

import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The event loop gives up the GIL between any two events, and a busy thread then keeps it for this long.
# At Python's 5ms, a turn of 64 connections would take over half a second.
_SWITCH_INTERVAL = 0.00005
_GROWTH = 1.02  # About a megabyte.
_NEVER = 2**30


def tune_process() -> None:
    """To be called once all code is imported, and before a policy that a reload could replace is built."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A call frees its objects as it ends, so the collector has little to find, and need seldom look.
    gc.freeze()
    gc.set_threshold(20_000)


@contextmanager
def sharing_the_interpreter() -> Iterator[None]:
    """For a reload, whose parsing runs in a thread beside traffic.

    A collection stops every thread, for a time that grows with the objects that it visits. Left to itself it
    would visit the old policy and the new one at once. Here the new one ages in small steps instead.
    """
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.set_threshold(1000, 2, _NEVER)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)


class Sweeper:
    """An old policy frees itself. Should cycles in one pile up all the same, this collects them."""

    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()

    def sweep_if_grown(self) -> None:
        if sys.getallocatedblocks() > self._blocks * _GROWTH:
            gc.collect()
            self._blocks = sys.getallocatedblocks()
