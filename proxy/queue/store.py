"""The queue as the event loop sees it.

One thread owns the file. Whatever is asked of it during one sync is done in the next transaction,
so any number of callers share a sync, and none is answered before it.
"""

import asyncio
import logging
import math
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Final

from proxy.queue.ledger import Ledger, Tally
from proxy.queue.writes import Write
from proxy.store_errors import QueueFull, StoreError
lazy from proxy.queue.file import open_file  # A sidecar with no queue is spared SQLite.

log = logging.getLogger(__name__)

Job = Callable[[Ledger], Any] | Write  # A write is to be added, and gives whether the disk had room.

# Recording a delivery takes room too, so a disk with none left could never drain.
_RESERVE: Final = 16 * 1024 * 1024
_RETRY_GAP: Final = 0.5
_REPORT_GAP: Final = 60.0


class Queue:
    """With no path it lives in memory and starts no thread, so that it can run on virtual time."""

    def __init__(self, path: Path | None, max_size: int) -> None:
        self.path = path
        self.max_size = max_size
        self.tallies: dict[tuple[str, str], Tally] = {}  # By route and state, as of the last commit.
        self.last_id = 0  # The largest in the file when it was opened.
        self.on_change: Callable[[], None] = lambda: None
        self._thread = ThreadPoolExecutor(1, "queue") if path else None
        self._jobs: list[tuple[Job, asyncio.Future[Any]]] = []
        self._committer: asyncio.Task[None] | None = None
        self._stored_size = 0
        self._stored_ordered = 0
        self._incoming_size = 0
        self._incoming_ordered = 0
        self._free_disk: int | None = None
        self._reported_at = -math.inf
        self._closed = False

    @property
    def has_ordered(self) -> bool:
        """Whether any write other than a POST is stored, or about to be."""
        return self._stored_ordered + self._incoming_ordered > 0

    async def open(self) -> None:
        self._db = await self._in_thread(lambda: open_file(self.path))
        self._ledger = Ledger(self._db)
        try:
            self._note(await self.run(Ledger.tallies))
            self.last_id = await self.run(Ledger.last_id)
        except StoreError as error:
            await self.close()
            raise StoreError(f"{self.path}: {error}") from None

    def run[T](self, job: Callable[[Ledger], T]) -> asyncio.Future[T]:
        """Resolves once the job's changes are on disk, or raises StoreError. Jobs run in order."""
        return self._submit(job)

    def _submit(self, job: Job) -> asyncio.Future[Any]:
        future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        if self._closed:
            future.set_exception(StoreError("the queue is closed"))
            return future
        self._jobs.append((job, future))
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_jobs())
        return future

    async def insist[T](self, job: Callable[[Ledger], T], on_failure: Callable[[], None] = lambda: None) -> T:
        """Runs a job that records what has already happened, again and again until the file takes it."""
        while True:
            try:
                return await self.run(job)
            except StoreError:
                on_failure()
                await asyncio.sleep(_RETRY_GAP)

    async def add(self, write: Write) -> None:
        if self._stored_size + self._incoming_size + write.size > self.max_size:
            self._report("the queue is full")
            raise QueueFull("the queue is full")

        def count(sign: int) -> None:
            self._incoming_size += sign * write.size
            self._incoming_ordered += sign * (write.resource is not None)

        count(1)
        stored = self._submit(write)
        stored.add_done_callback(lambda _: count(-1))
        # The job runs even if its caller leaves, so it is counted until then.
        if not await asyncio.shield(stored):
            self._report("the queue's disk is full")
            raise QueueFull("the queue's disk is full")

    async def close(self) -> None:
        self._closed = True
        if self._committer is not None:
            await self._committer
        await self._in_thread(self._db.close)
        if self._thread is not None:
            self._thread.shutdown()

    async def _in_thread[T](self, work: Callable[[], T]) -> T:
        if self._thread is None:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _commit_jobs(self) -> None:
        try:
            while self._jobs:
                batch, self._jobs = self._jobs, []
                if not await self._commit(batch):
                    for job in batch:  # One write that does not fit must not fail the others.
                        await self._commit([job])
        finally:
            self._committer = None

    async def _commit(self, batch: list[tuple[Job, asyncio.Future[Any]]]) -> bool:
        """False if several jobs failed together, and are still to be answered."""
        try:
            results, tallies = await self._in_thread(lambda: self._transact([job for job, _ in batch]))
        except Exception as error:
            if len(batch) > 1:
                return False
            cause = error.strerror if isinstance(error, OSError) else error
            fault = f"the queue file cannot be used ({cause})"
            self._report(fault)
            if not batch[0][1].done():
                batch[0][1].set_exception(StoreError(fault))
            return True
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
        if tallies is not None:
            self._note(tallies)
            self.on_change()
        return True

    def _report(self, fault: str) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._reported_at >= _REPORT_GAP:
            self._reported_at = now
            log.error("writes cannot be queued", extra={"path": str(self.path), "cause": fault})

    def _note(self, tallies: dict[tuple[str, str], Tally]) -> None:
        self.tallies = tallies
        self._stored_size = sum(tally.size for tally in tallies.values())
        self._stored_ordered = sum(tally.ordered for tally in tallies.values())

    def _transact(self, jobs: list[Job]) -> tuple[list[Any], dict[tuple[str, str], Tally] | None]:
        self._free_disk = None
        changes = self._db.total_changes
        with self._db:
            self._db.execute("BEGIN")
            results: list[Any] = []
            adding: list[Write] = []
            for job in jobs:
                if isinstance(job, Write):
                    results.append(has_room := self._take_disk(job.size))
                    adding += [job] if has_room else []
                else:
                    self._ledger.add(*adding)
                    adding.clear()
                    results.append(job(self._ledger))
            self._ledger.add(*adding)
            return results, self._ledger.tallies() if self._db.total_changes != changes else None

    def _take_disk(self, size: int) -> bool:
        if self.path is None:
            return True
        if self._free_disk is None:
            self._free_disk = shutil.disk_usage(self.path.parent).free
        needed = 2 * size  # Once in the log, and once in the file.
        if self._free_disk - needed < _RESERVE:
            return False
        self._free_disk -= needed
        return True
