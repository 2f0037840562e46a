"""The worker's side of a run: what it holds between tasks, and its line to the driver."""

import asyncio
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

import psutil
from distributed import Status, Worker, get_worker

from daskgbm.cluster import peers
from daskgbm.cluster.failure import JobCancelled, JobFailure, WorkerSnapshot
from daskgbm.cluster.scratch import Scratch, scratch_root
from daskgbm.cluster.stopping import Action, Blocking, StopWatchdog
from daskgbm.cluster.timeouts import POLL_SECONDS, Timeouts
from daskgbm.errors import InputError

HANDLER = "daskgbm"
#: The answers to a request to leave. A worker whose job does not stop is `RESTARTING`, or `STUCK` if it has no nanny.
CLEARED, RESTARTING, STUCK = "cleared", "restarting", "stuck"
LEAVE, LEAVE_FOR_NOW = "leave", "leave for now"
_WATCH_SECONDS = 0.05


class Closeable(Protocol):
    def close(self) -> None: ...


Held = TypeVar("Held", bound=Closeable)


@dataclass(frozen=True)
class JobResult:
    value: Any


@dataclass(frozen=True)
class WorkerPaused:
    """Dask has started no task on this worker for so long."""

    seconds: float


class WorkerContext:
    """One attempt's claim on a worker. A worker has one desk at a time, so two runs never share its memory."""

    def __init__(self, run: str, worker: Worker, scratch: str | None, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.run, self.worker = run, worker
        parent = Path(scratch or worker.local_directory)
        try:
            self._scratch = Scratch(parent)
        except OSError as error:
            raise InputError(f"Worker {worker.name} cannot use {parent} for scratch files: {error}") from error
        self.scratch_dir, self.scratch_root = self._scratch.path, str(scratch_root(self._scratch.path))
        self.cache_folder = self._scratch.path_for_xgboost
        self.peak_rss = 0
        #: The driver's wish that the job end at its next good moment, or at once.
        self.finishing, self._stopping = threading.Event(), threading.Event()
        #: Set by a job that can block in native code, so that it is interrupted or its worker restarted.
        self.blocking: Blocking | None = None
        #: The answer to a request to leave, once there is one.
        self.farewell: str | None = None
        #: Whether the driver has left for another attempt, and not for good.
        self.will_retry = False
        self._held: dict[str, Closeable] = {}
        self._news: deque[object] = deque()
        self._job_ended = asyncio.Event()
        self._job_thread: threading.Thread | None = None
        self._polls = 0
        self._loop = asyncio.get_running_loop()
        self._heard = self._unpaused = time.monotonic()
        self._busy = threading.Lock()
        self._leaving, self.cleared = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, name="daskgbm-desk", daemon=True).start()

    def get_or_create(self, name: str, make: Callable[[], Held]) -> Held:
        """What is held under ``name``, made on first use. It outlives the task, and is closed with the desk."""
        if name not in self._held:
            self._held[name] = make()
        return self._held[name]  # type: ignore[return-value]

    def drop(self, name: str) -> None:
        if (held := self._held.pop(name, None)) is not None:
            held.close()

    def check(self) -> None:
        """Raise `JobCancelled` if the job is to end."""
        if self._stopping.is_set():
            raise JobCancelled

    def send(self, news: object) -> None:
        """`check`, and send the driver news from a job."""
        self.check()
        self._news.append(news)

    def report_failure(self, error: Exception) -> None:
        """Tell the driver that the job has failed, and wait until it knows.

        A job calls this before any clean-up that could block or crash, and so swallow the error.
        """
        self._send_outcome(JobFailure.from_exception(error))
        # The poll under way or the next one takes the report, and the poll after that shows that it has arrived.
        acknowledged, deadline = self._polls + 2, time.monotonic() + self.timeouts.failure_delivery
        while self._polls < acknowledged and time.monotonic() < deadline:
            if self._stopping.wait(0.01):
                return

    def work(self, job: Callable[["WorkerContext", Any], Any], argument: Any) -> None:
        """Run a job in a thread of its own, so that one which never ends does not take Dask's thread with it."""
        thread = threading.Thread(target=self._work, args=(job, argument), name="job-of-daskgbm", daemon=True)
        self._job_thread = thread
        thread.start()
        while thread.is_alive() and not self.cleared.is_set():
            thread.join(1)

    def _work(self, job: Callable[["WorkerContext", Any], Any], argument: Any) -> None:
        with self._busy:
            outcome: JobResult | JobFailure
            try:
                self.check()
                outcome = JobResult(job(self, argument))
            except Exception as error:
                outcome = JobFailure.from_exception(error)
            self.blocking = None
        self._send_outcome(outcome)

    def _send_outcome(self, outcome: JobResult | JobFailure) -> None:
        """The driver heeds only the first outcome of a job."""
        self._news.append(outcome)
        with suppress(RuntimeError):  # The worker has shut down.
            self._loop.call_soon_threadsafe(self._job_ended.set)

    async def answer(self, request: str) -> list[object]:
        self._heard = time.monotonic()
        if request == "poll":
            self._polls += 1
            with suppress(TimeoutError):
                await asyncio.wait_for(self._job_ended.wait(), POLL_SECONDS)
            self._job_ended.clear()
            if self.worker.status is Status.paused and not self._busy.locked():
                self._news.append(WorkerPaused(self._heard - self._unpaused))
            else:
                self._unpaused = self._heard
            return [self._news.popleft() for _ in range(len(self._news))]
        if request == "finish":
            self.finishing.set()
        elif request in (LEAVE, LEAVE_FOR_NOW):
            self.will_retry = request == LEAVE_FOR_NOW
            self._stopping.set()
            self._leaving.set()
            deadline = time.monotonic() + POLL_SECONDS
            while not self.cleared.is_set() and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
            return [self.farewell] if self.farewell else []
        return []

    def _watch(self) -> None:
        process, last = psutil.Process(), time.monotonic()
        while not self._leaving.wait(_WATCH_SECONDS):
            self.peak_rss = max(self.peak_rss, process.memory_info().rss)
            now = time.monotonic()
            # Time in which this process was itself suspended is not the driver's silence.
            self._heard += now - last if now - last > 1 else 0
            last = now
            if now - self._heard > self.timeouts.driver_silence:
                break
        self._stopping.set()
        self._clear(self._wait_for_job())

    def _wait_for_job(self) -> Action | None:
        """Wait until the job has stopped and return ``None``, or return what to do about a job that does not stop."""
        watchdog, began = StopWatchdog(self.timeouts, will_retry=self.will_retry), time.monotonic()
        while not self._busy.acquire(timeout=0.2):
            if (blocking := self.blocking) is not None:
                action = watchdog.judge(blocking, time.monotonic() - began, self._job_cpu_seconds())
                if action is not Action.WAIT:
                    return action
        self._busy.release()
        return None

    def _job_cpu_seconds(self) -> float:
        job_id = self._job_thread and self._job_thread.native_id
        threads = psutil.Process().threads()
        return sum(thread.user_time + thread.system_time for thread in threads if thread.id == job_id)

    def _clear(self, action: Action | None) -> None:
        if action is Action.RESTART and self.worker.nanny:
            self._restart()
        try:
            # Freeing GPU memory waits for the device, and so for the very job that is stuck.
            if action is not Action.RESTART:
                for name in reversed(list(self._held)):
                    self.drop(name)
        except Exception:
            # After some errors a CUDA context fails every call, and only a new process gets a sound one.
            if self.worker.nanny:
                self._restart()
            raise
        finally:
            self._scratch.remove()
            self._news.clear()
            self.farewell = STUCK if action is Action.RESTART else CLEARED
            self.cleared.set()

    def _restart(self) -> NoReturn:
        """End this process, which frees its RAM and VRAM. Its nanny then starts another, even if the driver is gone."""
        self.farewell = RESTARTING
        try:
            self._scratch.remove()
            time.sleep(3 * POLL_SECONDS)  # A driver that is waiting learns why the worker goes.
        finally:
            os._exit(1)


_desks: dict[str, WorkerContext] = {}


def _desk_of(run: str, worker: Worker) -> WorkerContext | None:
    context = _desks.get(worker.address)
    return context if context is not None and context.run == run and not context.cleared.is_set() else None


def claim(run: str, scratch: str | None, timeouts: Timeouts, dask_worker: Worker) -> WorkerSnapshot | None:
    """Give ``run`` this worker, unless another run has it."""
    context = _desks.get(dask_worker.address)
    if context is not None and not context.cleared.is_set():
        return None

    # A handler of its own, because Client.run would log a line for every poll.
    async def handle(run: str, request: str) -> bytes | None:
        context = _desk_of(run, dask_worker)
        if context is None:
            last = _desks[dask_worker.address]
            state = last.farewell if last.run == run else CLEARED
            return pickle.dumps([state]) if request in (LEAVE, LEAVE_FOR_NOW) else None
        return pickle.dumps(await context.answer(request), pickle.HIGHEST_PROTOCOL)

    dask_worker.handlers[HANDLER] = handle
    peers.install_handler(dask_worker)
    _desks[dask_worker.address] = WorkerContext(run, dask_worker, scratch, timeouts)
    return WorkerSnapshot.now()


def work(run: str, packed: bytes) -> None:
    """The Dask task behind every job. If Dask runs it again on a restarted worker, it finds no desk."""
    if (context := _desk_of(run, get_worker())) is not None:
        context.work(*pickle.loads(packed))
