"""The driver's side of an attempt: claiming workers, giving them jobs, and telling why one failed."""

import queue
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from types import TracebackType
from typing import Any, TypeVar

import cloudpickle
from distributed import Client, Future

import daskgbm
from daskgbm.cluster import handlers
from daskgbm.cluster.channel import WorkerChannel, WorkerInfo, WorkerUnreachable
from daskgbm.cluster.failure import JobFailure, WorkerSnapshot
from daskgbm.cluster.leases import Lease
from daskgbm.cluster.lifecycle import State
from daskgbm.cluster.reservation import JobResult, WorkerPaused
from daskgbm.cluster.timeouts import POLL_SECONDS, Timeouts, load_timeouts
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import notice

A = TypeVar("A")
R = TypeVar("R")
#: Gets what the jobs have posted since it was last called, which is often nothing.
MessageHandler = Callable[[list[Any]], None]

STALL_SECONDS = 60.0
#: A job that is still computing after so many stall timeouts is given up.
_STUCK_FACTOR = 10


class RetryableError(DaskGBMError):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, *, memory: bool = False, vram: bool = False) -> None:
        super().__init__(message)
        #: Whether a worker ran out of memory, and whether that memory was the GPU's.
        self.memory, self.vram = memory, vram


def wait_for_workers(
    client: Client,
    suspect: Collection[str] = (),
    wanted: int = 1,
    seconds: float = 0,
    *,
    timeouts: Timeouts | None = None,
) -> list[WorkerInfo]:
    """The cluster's workers, once ``wanted`` are there or ``seconds`` have passed.

    One at a ``doubted`` address counts only after a new heartbeat: it may be the lost worker, or its replacement.
    """
    scheduler: Any = client.scheduler
    timeouts = timeouts or load_timeouts()
    beats: dict[str, float] = {}
    began = time.monotonic()
    while True:
        try:
            # Without n_workers, Dask lists only the first few.
            workers = client.sync(scheduler.identity, n_workers=-1, callback_timeout=timeouts.empty_cluster)["workers"]
        except (OSError, RuntimeError, AttributeError) as error:
            raise DaskGBMError(f"The Dask scheduler cannot be reached: {error}") from error
        members = [
            WorkerInfo(address, str(info["name"]), info["host"], info["nanny"])
            for address, info in workers.items()
            if address not in suspect or beats.setdefault(address, info["last_seen"]) != info["last_seen"]
        ]
        waited = time.monotonic() - began
        if len(members) >= wanted or (members and waited >= seconds):
            return sorted(members, key=lambda member: (member.host, len(member.name), member.name, member.address))
        if waited > timeouts.empty_cluster:
            raise DaskGBMError(f"The cluster has had no workers for {timeouts.empty_cluster:.0f} s.")
        time.sleep(0.1)


class WorkerPool:
    """Workers held for one attempt. Leaving the block stops their jobs and clears their desks."""

    def __init__(
        self,
        client: Client,
        members: list[WorkerInfo],
        scratch: str | None = None,
        stall_seconds: float = STALL_SECONDS,
        *,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.timeouts = timeouts or load_timeouts()
        self._client, self.workers, self._scratch, self._stall_seconds = client, members, scratch, stall_seconds
        #: The addresses of the workers that died or stalled. The scheduler may still list them.
        self.lost: set[str] = set()
        self._run = uuid.uuid4().hex
        self._lines = {
            member: WorkerChannel(
                client, member, pool_id=self._run, stall_seconds=stall_seconds, timeouts=self.timeouts
            )
            for member in members
        }
        self._claimed: dict[WorkerInfo, WorkerSnapshot] = {}
        self._inbox: queue.SimpleQueue[tuple[WorkerInfo, object]] = queue.SimpleQueue()
        self._pending: set[str] = set()
        self._tasks: list[Any] = []
        self._leases: list[Lease] = []

    def __enter__(self) -> "WorkerPool":
        try:
            # Every run claims in the same order, so two runs cannot each hold what the other waits for.
            for member in self.workers:
                self._claim(member)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        for line in self._lines.values():
            line.stop_polling()
        retrying = isinstance(error, RetryableError)
        farewells = {self._lines[member].release(will_retry=retrying): member for member in self._claimed}
        # The next attempt needs these workers, and a slow round cannot be cut short. Otherwise there is no need to
        # wait long: a desk clears itself once its job has stopped.
        _, late = wait(farewells, _STUCK_FACTOR * self._stall_seconds if retrying else self.timeouts.release)
        restarting = []
        for farewell, member in farewells.items():
            if farewell in late:
                farewell.cancel()
                if retrying:
                    notice(f"Giving up worker {member.name}, whose task does not stop.")
                    self._lose(member, WorkerUnreachable("it is stuck", stalled=True))
            elif (problem := farewell.exception()) is not None:
                if isinstance(problem, WorkerUnreachable):
                    self._lose(member, problem)
            elif farewell.result() is State.RESTARTING:
                notice(f"Restarting worker {member.name}, whose task does not stop.")
                restarting.append(member.address)
            elif farewell.result() is State.STUCK:
                notice(
                    f"Worker {member.name} has a task that does not stop, and no nanny. Restart it to free its memory."
                )
        self._tasks.clear()
        for lease in self._leases:
            if retrying:
                lease.stop_renewing()
            else:
                lease.end(1)
        if restarting:
            self._await_restarts(restarting)

    def _await_restarts(self, addresses: list[str]) -> None:
        """Wait for the new workers, so that the next attempt or run is not planned without them."""
        expected = len(self.workers) - len(self.lost)
        self.lost.update(addresses)
        with suppress(DaskGBMError):  # The failure that stopped the jobs is the one to report.
            wait_for_workers(self._client, self.lost, expected, self.timeouts.restart, timeouts=self.timeouts)

    def lease(self, name: str) -> Lease:
        """Keep the workers' caches of this name alive until the pool is left, or until a retry takes them over."""
        lease = Lease(self._client, name, self.timeouts)
        lease.addresses = frozenset(member.address for member in self.workers)
        self._leases.append(lease)
        return lease

    def run_on_all(self, job: Callable[[WorkerContext, A], R], argument: A) -> list[R]:
        return list(self.run(job, {member.address: argument for member in self.workers}).values())

    def run(
        self, job: Callable[[WorkerContext, A], R], arguments: Mapping[str, A], ear: MessageHandler | None = None
    ) -> dict[str, R]:
        """Run ``job`` on each addressed worker at once. After an error, the crew is of no further use."""
        if lost := [member for member in self.workers if member.address in arguments and member not in self._claimed]:
            raise RetryableError(f"Worker {lost[0].name} was lost while it had no job.")
        self._pending = set(arguments)
        self._tasks = [
            self._client.submit(
                handlers.run_job,
                self._run,
                cloudpickle.dumps((job, argument)),
                key=f"daskgbm-{job.__name__.strip('_')}-{uuid.uuid4().hex}",
                workers=[address],
                retries=0,
            )
            for address, argument in arguments.items()
        ]
        results = self._collect(ear, deadline=None)
        return {address: results[address] for address in arguments}

    def completed(self, tasks: Sequence[Future[Any]]) -> Iterator[list[Future[Any]]]:
        """Dask tasks that are no jobs, some at a time as they end. Meanwhile the workers are watched as in `run`."""
        while tasks:
            with suppress(Exception):  # A timeout, or what the caller is about to see in the task.
                tasks[-1].exception(timeout=POLL_SECONDS)
            for member, item in self._receive(0):
                if isinstance(item, WorkerUnreachable):
                    raise self._explain(member, item)
                if isinstance(item, WorkerPaused):
                    self._refuse_long_pause(member, item)
            states = [task.done() for task in tasks]
            yield [task for task, done in zip(tasks, states, strict=True) if done]
            tasks = [task for task, done in zip(tasks, states, strict=True) if not done]

    def finish(self, ear: MessageHandler, seconds: float) -> None:
        """Ask the jobs of an interrupted `run` to end at their next good moment, and hear them out."""
        for member in self._claimed:
            self._lines[member].ask_to_finish()
        self._collect(ear, time.monotonic() + seconds)

    def _collect(self, ear: MessageHandler | None, deadline: float | None) -> dict[str, Any]:
        results = {}
        failures: list[tuple[WorkerInfo, JobFailure | WorkerUnreachable]] = []
        while self._pending and (deadline is None or time.monotonic() < deadline):
            news = []
            for member, item in self._receive():
                if isinstance(item, WorkerPaused):
                    if member.address in self._pending:
                        self._refuse_long_pause(member, item)
                elif not isinstance(item, JobResult | JobFailure | WorkerUnreachable):
                    news.append(item)
                elif member.address in self._pending:
                    self._pending.remove(member.address)
                    if isinstance(item, JobResult):
                        results[member.address] = item.value
                    else:
                        failures.append((member, item))
            if ear is not None:
                ear(news)
            if not all(_is_secondary(failure) for _, failure in failures):
                break
            if failures:
                # When one rank fails its peers fail too, and their errors may arrive first.
                deadline = deadline or time.monotonic() + self.timeouts.first_cause
            elif errors := [task.exception() for task in self._tasks if task.status == "error"]:
                raise DaskGBMError(f"A worker could not run its task: {errors[0]}")
        if failures:
            raise self._explain(
                *min(failures, key=lambda pair: (_is_secondary(pair[1]), isinstance(pair[1], WorkerUnreachable)))
            )
        return results

    def _refuse_long_pause(self, member: WorkerInfo, pause: WorkerPaused) -> None:
        if pause.seconds > self._stall_seconds:
            raise DaskGBMError(
                f"Dask has paused worker {member.name}, whose memory is nearly full, so it runs no task. "
                "Release what the cluster holds, or restart it."
            )

    def _receive(self, seconds: float = POLL_SECONDS) -> list[tuple[WorkerInfo, object]]:
        try:
            items = [self._inbox.get(timeout=seconds)]
        except queue.Empty:
            return []
        items += [self._inbox.get() for _ in range(self._inbox.qsize())]
        for member, item in items:
            if isinstance(item, WorkerUnreachable):
                self._lose(member, item)
        return items

    def _claim(self, member: WorkerInfo) -> None:
        line, began, told = self._lines[member], time.monotonic(), False
        try:
            while (snapshot := line.claim(self._scratch)) is None:
                if not told and time.monotonic() - began > 2:
                    notice("Waiting for another daskgbm run on this cluster to end.")
                    told = True
                time.sleep(0.25)
        except ImportError as error:
            raise InputError(f"Worker {member.name} needs daskgbm installed: {error}") from error
        except WorkerUnreachable as silence:
            self._lose(member, silence)
            raise self._explain(member, silence) from None
        self._claimed[member] = snapshot
        if snapshot.version != daskgbm.__version__:
            raise version_mismatch_error("daskgbm", member, snapshot.version, daskgbm.__version__)
        line.start_polling(lambda news: self._inbox.put((member, news)))

    def _lose(self, member: WorkerInfo, silence: WorkerUnreachable) -> None:
        snapshot = self._claimed.pop(member, None)
        self.lost.add(member.address)
        if silence.stalled:
            self._lines[member].restart()
        elif snapshot is not None:
            silence.out_of_memory = self._lines[member].was_killed_for_memory(snapshot, seconds=2)

    def _explain(self, member: WorkerInfo, failure: JobFailure | WorkerUnreachable) -> DaskGBMError:
        error = _error_for(member, failure)
        error.worker = member.name
        if isinstance(failure, JobFailure):
            error.add_note(failure.trace)
        return error


def _error_for(member: WorkerInfo, failure: JobFailure | WorkerUnreachable) -> DaskGBMError:
    if isinstance(failure, WorkerUnreachable):
        reason = "it was killed for want of memory" if failure.out_of_memory else failure
        return RetryableError(f"Worker {member.name} was lost: {reason}.", memory=failure.out_of_memory)
    if failure.error is not None:
        return failure.error
    if failure.out_of_memory:
        kind = "GPU memory" if failure.out_of_vram else "memory"
        return RetryableError(f"Worker {member.name} ran out of {kind}.", memory=True, vram=failure.out_of_vram)
    if failure.is_secondary:
        return RetryableError(f"Worker {member.name} lost touch with its peers: {failure.summary}")
    return DaskGBMError(f"Worker {member.name} failed: {failure.summary}")


def version_mismatch_error(package: str, member: WorkerInfo, theirs: str, ours: str) -> InputError:
    return InputError(
        f"Worker {member.name} has {package} {theirs}, and this process has {ours}. Install one version everywhere."
    )


def _is_secondary(failure: JobFailure | WorkerUnreachable) -> bool:
    return isinstance(failure, JobFailure) and failure.is_secondary
