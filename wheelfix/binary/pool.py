"""Running edits in worker processes, as many at once as CPUs and memory allow."""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelfix.binary.worker import Job
from wheelfix.errors import EditError, WheelfixError
from wheelfix.progress import task
from wheelfix.text import plural

# Measured: importing LIEF takes 62 MB, and an edit about three times the file's size.
_WORKER_MEMORY = 64 * 2**20
_MEMORY_PER_BYTE = 3
# In bytes that could be edited in the same time: a job's fixed part, and what repays a start.
_JOB_COST, _START_COST = 2**17, 2**21
_PACKAGE_PARENT = str(Path(__file__).parents[2])
# With -c the working folder comes first in sys.path, and a project's files could shadow ours.
_START = """\
import sys
sys.path[:] = [*filter(None, sys.path), sys.argv[1]]
from wheelfix.binary.worker import serve
serve()
"""


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self.has_lief = False

    def import_lief(self) -> None:
        """Ask for the import ahead of the first job, without waiting for it."""
        self.has_lief = True
        with contextlib.suppress(OSError):
            self._send(None)

    def _send(self, request: Job | None) -> None:
        requests = self.start().stdin
        assert requests is not None
        requests.write(pickle.dumps(request))
        requests.flush()

    def start(self) -> subprocess.Popen[bytes]:
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-c", _START, _PACKAGE_PARENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return self._process

    def perform(self, job: Job) -> None:
        try:
            error = self._ask(job)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            if job.format == "elf" and job.patcher == "auto":
                return self.perform(job._replace(patcher="patchelf"))
            error = EditError("the editor crashed", "Check that the file is whole, and relink it.")
        if error:
            raise EditError(f"Cannot edit {job.label}: {error.message.rstrip('.')}.", error.fix)
        return None

    def _ask(self, job: Job) -> WheelfixError | None:
        self._send(job)
        answers = self.start().stdout
        assert answers is not None
        answer: WheelfixError | None = pickle.load(answers)
        return answer

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with contextlib.suppress(OSError), process:
                pass


class _Queue:
    """Hands out the largest job that fits beside those that are running."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        sized = [(job.source.stat().st_size, job) for job in jobs]
        self._waiting = sorted(sized, key=lambda pair: -pair[0])
        self.total = sum(size for size, _ in sized)
        self.budget = 2 * _WORKER_MEMORY + int(3.5 * self._waiting[0][0])
        self._running = 0
        self._changed = threading.Condition()

    def take(self, workers: int) -> tuple[int, Job] | None:
        with self._changed:
            while self._waiting:
                room = (self.budget - workers * _WORKER_MEMORY) // _MEMORY_PER_BYTE - self._running
                for index, (size, _) in enumerate(self._waiting):
                    if size <= room or not self._running:
                        self._running += size
                        return self._waiting.pop(index)
                self._changed.wait()
            return None

    def release(self, size: int) -> None:
        with self._changed:
            self._running -= size
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()


@contextlib.contextmanager
def waiting_worker() -> Iterator[Worker]:
    """A worker that starts up while the plan is made. It does not import LIEF unasked."""
    worker = Worker()
    try:
        worker.start()
        yield worker
    finally:
        worker.stop()


@contextlib.contextmanager
def editing(jobs: Sequence[Job], most_workers: int, first: Worker | None = None) -> Iterator[None]:
    """Run the edits while the block runs. Leaving it waits for them, and raises the first error."""
    if not jobs:
        yield
        return
    queue = _Queue(jobs)
    largest = max(job.source.stat().st_size for job in jobs)
    affordable = (queue.budget - _MEMORY_PER_BYTE * largest) // _WORKER_MEMORY
    worthwhile = 1 + (queue.total - largest + _JOB_COST * len(jobs)) // _START_COST
    workers = [Worker() for _ in range(min(most_workers, len(jobs), affordable, worthwhile))]

    workers[0] = first or workers[0]

    def drain(worker: Worker) -> None:
        try:
            while taken := queue.take(len(workers)):
                worker.perform(taken[1])
                queue.release(taken[0])
                advance(taken[0])
        finally:
            queue.abandon()
            worker.stop()

    description = f"Editing {plural(len(jobs), 'binary', 'binaries')}"
    with task(description, queue.total) as advance, ThreadPoolExecutor(len(workers)) as threads:
        try:
            outcomes = threads.map(drain, workers)
            yield
            list(outcomes)
        finally:
            queue.abandon()


def run_edits(jobs: Sequence[Job], most_workers: int) -> None:
    with editing(jobs, most_workers):
        pass
