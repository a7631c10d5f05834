"""Puts a changed policy file in force. A bad one changes nothing."""

import asyncio
import logging
import time
from pathlib import Path

from proxy.config.advice import warnings
from proxy.config.document import Document
from proxy.config.errors import PolicyError
from proxy.config.loader import at_origin, policy_of
from proxy.config.policy import Policy
from proxy.sidecar.interpreter import Sweeper, sharing_the_interpreter
from proxy.sidecar.restart import fixed_settings, needs_restart, refuse_other_listeners
from proxy.sidecar.sidecar import Sidecar
from proxy.store_errors import StoreError

log = logging.getLogger(__name__)

_POLL = 0.25
_POLLS_AT_REST = 4  # A file that is being written may be valid, and yet lack half of its routes.

Version = tuple[int, ...]


def version_of(path: Path) -> Version:
    """Follows symlinks, so a swapped ConfigMap is a new version. Unlike inotify, it works on any mount."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class PolicyFile:
    """Remembers which version was read last. `load` blocks, and raises PolicyError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version: Version = ()
        self._warnings: list[str] = []

    def load(self) -> Policy:
        self.version = version_of(self.path)  # First, so that a write during the reading is a change.
        document = Document.read(self.path)
        policy = policy_of(document)
        self._warnings = [str(each) for each in document.place(at_origin(document, warnings(policy)))]
        return policy

    def log_warnings(self) -> None:
        """Those that `sidefuse check` would give."""
        for warning in self._warnings:
            log.warning("the policy may not work as meant", extra={"detail": warning})


class Reloader:
    def __init__(self, sidecar: Sidecar, file: PolicyFile) -> None:
        self._sidecar = sidecar
        self._file = file
        self._started_with = fixed_settings(sidecar.policy)
        self._sweeper = Sweeper()
        self._turn = asyncio.Lock()
        self._wanted = asyncio.Event()

    def ask(self) -> None:
        """For a signal. Any number of them during one reload lead to one more."""
        self._wanted.set()

    async def watch(self) -> None:
        seen, at_rest = self._file.version, 0
        while True:
            try:
                await asyncio.wait_for(self._wanted.wait(), _POLL)
            except TimeoutError:
                # In a thread, as a network mount can hang.
                version = await asyncio.to_thread(version_of, self._file.path)
                seen, at_rest = version, at_rest + 1 if version == seen else 0
                if at_rest >= _POLLS_AT_REST and version != self._file.version:
                    await self.reload("file")
            else:
                self._wanted.clear()
                await self.reload("signal")

    async def reload(self, cause: str) -> None:
        """The result goes to the log and to `sidecar.reloads`."""
        async with self._turn:
            self._sweeper.sweep_if_grown()  # Now, while there is only one policy to visit.
            record = self._sidecar.reloads
            record.errors = await self._attempt()
            if record.errors:
                record.refused += 1
                about = {"cause": cause, "errors": record.errors}
                log.error("reload refused; the old policy stays in force", extra=about)
                return
            policy = self._sidecar.policy
            record.applied += 1
            record.loaded_at = time.time()
            record.needs_restart = needs_restart(self._started_with, policy)
            log.info("reloaded", extra={"cause": cause, "routes": len(policy.routes)})
            self._file.log_warnings()
            if record.needs_restart:
                log.warning("some changes take a restart", extra={"keys": record.needs_restart})

    async def _attempt(self) -> list[str]:
        """Returns the errors."""
        try:
            with sharing_the_interpreter():
                policy = await asyncio.to_thread(self._file.load)
                refuse_other_listeners(self._started_with, policy, self._file.path)
                await self._sidecar.apply(policy)
        except (PolicyError, StoreError) as error:
            return str(error).splitlines()
        except Exception:  # A bug, which must not end the watching.
            log.exception("a reload failed inside the proxy")
            return ["the proxy failed; its log has the cause"]
        return []
