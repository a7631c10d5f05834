"""The processes, ports and files of one benchmark, all gone when it ends."""

import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

HOST = "127.0.0.1"
CHECKOUT = Path(__file__).parent.parent

# The proxy under test has one core to itself. Load and origins share another.
PROXY_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


class Spoiled(SystemExit):
    """Something happened that makes the figures worthless. Ends the benchmark with its message."""

    def __init__(self, why: str) -> None:
        super().__init__(f"SPOILED: {why}")


class Process:
    """A server, pinned to one core, with its output in a file."""

    def __init__(self, command: Sequence[str], core: int, log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            self._process = psutil.Popen(
                ["taskset", "--cpu-list", str(core), *command],
                cwd=CHECKOUT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.pid: int = self._process.pid

    def wait_for(self, port: int, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
                return
            time.sleep(0.02)
        raise Spoiled(f"{self.log.stem} did not start:\n{self.last_words()}")

    def last_words(self) -> str:
        return self.log.read_text()[-2000:]

    def cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return float(times.user + times.system)

    def resident_mib(self) -> float:
        return float(self._process.memory_info().rss / 2**20)

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):  # It may have been stopped already.
            self._process.kill()
        self._process.wait()


class Lab(ExitStack):
    """Use as `with Lab() as lab`. It moves this process to the load's core."""

    def __enter__(self) -> Self:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sidefuse-bench-")))
        os.sched_setaffinity(0, {LOAD_CORE})
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # Unwinds, so no server is left.
        return self

    def port(self) -> int:
        """A free port, which refuses connections until a server listens on it.

        It stays bound, so that nothing else is given it while its server starts or plays dead.
        """
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return int(holder.getsockname()[1])

    def write(self, name: str, text: str) -> str:
        path = self.folder / name
        path.write_text(text)
        return str(path)

    def start(self, name: str, command: Sequence[str], port: int, core: int = PROXY_CORE) -> Process:
        """Returns once the server accepts connections on `port`."""
        process = Process(command, core, self.folder / f"{name}.log")
        self.callback(process.stop)
        process.wait_for(port)
        return process
