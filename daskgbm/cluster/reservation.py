"""On a worker, one attempt's exclusive use of the worker: running its jobs, stopping them, and cleaning up."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from distributed import Status, Worker

from daskgbm.cluster import peers
from daskgbm.cluster.failure import JobFailure
from daskgbm.cluster.lifecycle import Lifecycle, State
from daskgbm.cluster.scratch import Scratch
from daskgbm.cluster.stopping import Action, SilenceWatchdog, StopWatchdog
from daskgbm.cluster.timeouts import POLL_SECONDS, Timeouts
from daskgbm.cluster.worker_context import Outbox, WorkerContext
from daskgbm.errors import InputError

Job = Callable[[WorkerContext, Any], Any]

#: How often the supervising thread samples the memory and asks whether the driver has gone silent.
_WATCH_SECONDS = 0.05
#: How often a job that must stop is interrupted and judged.
_JUDGE_SECONDS = 0.2


@dataclass(frozen=True)
class JobResult:
    """The message that a job has returned a value."""

    value: Any


@dataclass(frozen=True)
class WorkerPaused:
    """The message that Dask has paused the worker, and has started no task on it for so long."""

    seconds: float


class Reservation:
    """One `WorkerPool`'s claim on a worker. A worker has one at a time, so two runs never share its memory.

    It is created on the worker's event loop, and starts a thread that supervises it. That thread waits until the driver
    releases the worker or goes silent. It then stops the job, frees the resources, and ends the reservation.
    """

    def __init__(
        self,
        pool_id: str,
        worker: Worker,
        scratch: str | None,
        timeouts: Timeouts,
        *,
        clock: Callable[[], float] = time.monotonic,
        exit_process: Callable[[int], None] = os._exit,
    ) -> None:
        #: The id of the pool's run, a slash, and the id of the attempt.
        self.pool_id = pool_id
        self._worker = worker
        self._timeouts = timeouts
        self._clock = clock
        self._exit_process = exit_process

        self._scratch = _create_scratch(worker, scratch)
        self._outbox = Outbox()
        self.lifecycle = Lifecycle()
        self.context = WorkerContext(
            worker,
            run_id=pool_id.rpartition("/")[0],
            scratch=self._scratch,
            lifecycle=self.lifecycle,
            outbox=self._outbox,
            timeouts=timeouts,
        )

        self._job_thread: threading.Thread | None = None
        #: The job's thread holds this lock for as long as the job runs.
        self._job_lock = threading.Lock()
        self._last_unpaused = clock()
        self._silence_watchdog = SilenceWatchdog(timeouts.driver_silence, clock)
        threading.Thread(target=self._supervise, name="daskgbm-reservation", daemon=True).start()

    def renew(self) -> None:
        """Note that the driver is still there."""
        self._silence_watchdog.reset()

    async def poll(self, seconds: float) -> list[object]:
        """Wait for at most ``seconds``, and return the messages for the driver."""
        polled_at = self._clock()
        messages = await self._outbox.poll(seconds)

        if self._worker.status is Status.paused and not self._job_lock.locked():
            messages.append(WorkerPaused(polled_at - self._last_unpaused))
        else:
            self._last_unpaused = polled_at
        return messages

    def run_job(self, job: Job, argument: Any) -> None:
        """Run a job, and return when the job or the reservation has ended. The outcome goes to the driver by message.

        The job gets a thread of its own, so that a job that never ends does not take Dask's thread with it.
        """
        thread = threading.Thread(target=self._run_in_thread, args=(job, argument), name="job-of-daskgbm", daemon=True)
        self._job_thread = thread
        thread.start()
        while thread.is_alive() and not self.lifecycle.has_ended:
            thread.join(1)

    def _run_in_thread(self, job: Job, argument: Any) -> None:
        outcome: JobResult | JobFailure
        with self._job_lock:
            try:
                self.context.check()
                outcome = JobResult(job(self.context, argument))
            except Exception as error:
                outcome = JobFailure.from_exception(error)
            self.context.blocking = None
        self._outbox.put_outcome(outcome)

    def _supervise(self) -> None:
        while not self.lifecycle.wait_for_stop(_WATCH_SECONDS):
            self.context.peak_memory.sample()
            if self._silence_watchdog.has_expired():
                self.lifecycle.move_to(State.STOPPING)

        action = self._wait_for_job()
        if action is not Action.RESTART:
            self._free_resources()
        elif self._worker.nanny:
            self._restart_worker()
        else:
            # The resources stay: freeing GPU memory waits for the device, and so for the very job that is stuck.
            self._end(State.STUCK)

    def _wait_for_job(self) -> Action | None:
        """Wait until the job has stopped and return ``None``, or return what to do about a job that does not stop."""
        watchdog = StopWatchdog(self._timeouts, will_retry=self.lifecycle.will_retry)
        began = self._clock()
        while not self._job_lock.acquire(timeout=_JUDGE_SECONDS):
            peers.cancel_fetches()
            if (blocking := self.context.blocking) is not None:
                action = watchdog.judge(blocking, self._clock() - began, self._measure_job_cpu_seconds())
                if action is not Action.WAIT:
                    return action
        self._job_lock.release()
        return None

    def _measure_job_cpu_seconds(self) -> float:
        thread_id = None if self._job_thread is None else self._job_thread.native_id
        threads = psutil.Process().threads()
        return sum(thread.user_time + thread.system_time for thread in threads if thread.id == thread_id)

    def _free_resources(self) -> None:
        try:
            self.context.drop_all()
        except Exception:
            # After some errors a CUDA context fails every call, and only a new process gets a sound one.
            if self._worker.nanny:
                self._restart_worker()
                return
            self._end(State.RELEASED)
            raise
        self._end(State.RELEASED)

    def _end(self, state: State) -> None:
        self._scratch.remove()
        self._outbox.close()
        self.lifecycle.move_to(state)

    def _restart_worker(self) -> None:
        """End this process, which frees its RAM and VRAM. Its nanny then starts another, even if the driver is gone."""
        self.lifecycle.move_to(State.RESTARTING)
        try:
            self._scratch.remove()
            time.sleep(3 * POLL_SECONDS)  # A driver that is waiting learns why the worker goes.
        finally:
            self._exit_process(1)


def _create_scratch(worker: Worker, scratch: str | None) -> Scratch:
    parent = Path(scratch or worker.local_directory)
    try:
        return Scratch(parent)
    except OSError as error:
        raise InputError(f"Worker {worker.name} cannot use {parent} for scratch files: {error}") from error
