"""A CPU quota for one process, as a container runtime sets it: in a cgroup of its own, which needs root."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.lab import Process, Spoiled

_PERIOD = 100_000  # Microseconds, as Docker and Kubernetes have it.
_ROOT = Path("/sys/fs/cgroup")


@contextmanager
def cpu_quota(process: Process, cores: float) -> Iterator[None]:
    """The process is stopped at the end, since only an empty cgroup can be removed."""
    is_version_1 = (_ROOT / "cpu/cpu.cfs_quota_us").exists()
    group = (_ROOT / "cpu" if is_version_1 else _ROOT) / f"sidefuse-bench-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise Spoiled(f"a CPU quota needs a cgroup, and {group} cannot be made: {error.strerror}") from None
    try:
        quota = round(cores * _PERIOD)
        if is_version_1:
            (group / "cpu.cfs_period_us").write_text(str(_PERIOD))
            (group / "cpu.cfs_quota_us").write_text(str(quota))
        else:
            (group / "cpu.max").write_text(f"{quota} {_PERIOD}")
        (group / "cgroup.procs").write_text(str(process.pid))
        yield
    finally:
        process.stop()
        group.rmdir()
