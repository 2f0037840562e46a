"""On the driver, the workers of one attempt: reserving them, running jobs on them, and explaining their failures."""

import queue
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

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

Argument = TypeVar("Argument")
Result = TypeVar("Result")
#: Receives the messages that the jobs have sent since it was last called, which are often none.
MessageHandler = Callable[[list[Any]], None]

#: The default of ``stall_timeout``: a worker that does not answer for this long is lost.
STALL_SECONDS = 60.0
#: Before a retry, a job that is still computing after this many stall timeouts is given up.
_STUCK_FACTOR = 10
#: The user is told why a run does not start once it has waited this long for another run.
_CLAIM_NOTICE_SECONDS = 2.0
_CLAIM_RETRY_SECONDS = 0.25
_LIST_WORKERS_RETRY_SECONDS = 0.1
#: How long to wait for answers that the run can do without: why a worker died, and that the leased caches are freed.
_OPTIONAL_ANSWER_SECONDS = 2.0


class RetryableError(DaskGBMError):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, *, memory: bool = False, vram: bool = False) -> None:
        super().__init__(message)
        #: Whether a worker ran out of memory.
        self.memory = memory
        #: Whether that memory was the GPU's.
        self.vram = vram


class WorkerFailure(NamedTuple):
    """A worker whose job has failed, or that is lost."""

    worker: WorkerInfo
    cause: JobFailure | WorkerUnreachable

    @property
    def is_secondary(self) -> bool:
        """Whether the failure may only follow from another worker's."""
        return isinstance(self.cause, JobFailure) and self.cause.is_secondary


def wait_for_workers(
    client: Client,
    suspect: Collection[str] = (),
    wanted: int = 1,
    seconds: float = 0,
    *,
    timeouts: Timeouts | None = None,
) -> list[WorkerInfo]:
    """Return the cluster's workers, once ``wanted`` of them are there or ``seconds`` have passed.

    A worker at a ``suspect`` address counts only after a new heartbeat: it may be a lost worker, or its replacement.
    """
    empty_seconds = (timeouts or load_timeouts()).empty_cluster
    scheduler: Any = client.scheduler
    first_heartbeats: dict[str, float] = {}
    began = time.monotonic()
    while True:
        try:
            # Without n_workers, Dask lists only the first few.
            identity = client.sync(scheduler.identity, n_workers=-1, callback_timeout=empty_seconds)
        except (OSError, RuntimeError, AttributeError) as error:
            raise DaskGBMError(f"The Dask scheduler cannot be reached: {error}") from error

        workers = []
        for address, info in identity["workers"].items():
            first_heartbeat = first_heartbeats.setdefault(address, info["last_seen"])
            if address not in suspect or info["last_seen"] != first_heartbeat:
                workers.append(WorkerInfo(address, str(info["name"]), info["host"], info["nanny"]))

        waited = time.monotonic() - began
        if len(workers) >= wanted or (workers and waited >= seconds):
            # The length of the name puts worker 2 before worker 10.
            return sorted(workers, key=lambda worker: (worker.host, len(worker.name), worker.name, worker.address))
        if waited > empty_seconds:
            raise DaskGBMError(f"The cluster has had no workers for {empty_seconds:.0f} s.")
        time.sleep(_LIST_WORKERS_RETRY_SECONDS)


class WorkerPool:
    """The workers that the driver has reserved for one attempt.

    Entering the ``with`` block claims the workers, and waits if another run has them. Leaving it stops their jobs and
    frees what the jobs held. If a `RetryableError` leaves the block, the workers are told that another attempt follows.
    """

    def __init__(
        self,
        client: Client,
        workers: list[WorkerInfo],
        scratch: str | None = None,
        stall_seconds: float = STALL_SECONDS,
        *,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.workers = workers
        #: The addresses of the workers that died or stalled. The scheduler may still list them.
        self.lost: set[str] = set()
        self._client = client
        self._scratch = scratch
        self._stall_seconds = stall_seconds
        self._timeouts = timeouts or load_timeouts()

        self._id = uuid.uuid4().hex
        self._channels = {
            worker: WorkerChannel(
                client, worker, pool_id=self._id, stall_seconds=stall_seconds, timeouts=self._timeouts
            )
            for worker in workers
        }
        #: The workers that are claimed and not lost.
        self._claimed: dict[WorkerInfo, WorkerSnapshot] = {}
        self._leases: list[Lease] = []
        #: The channels put the workers' messages here, from the client's event loop.
        self._inbox: queue.SimpleQueue[tuple[WorkerInfo, object]] = queue.SimpleQueue()
        #: The addresses of the workers whose job has no outcome yet.
        self._pending: set[str] = set()
        #: The Dask tasks of the latest jobs.
        self._tasks: list[Any] = []

    def __enter__(self) -> "WorkerPool":
        try:
            # Every run claims in the same order, so two runs cannot each hold what the other waits for.
            for worker in self.workers:
                self._claim(worker)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        will_retry = isinstance(error, RetryableError)
        for channel in self._channels.values():
            channel.stop_polling()
        try:
            restarting = self._release_workers(will_retry=will_retry)
        finally:
            for lease in self._leases:
                lease.stop_renewing()
        self._tasks.clear()

        if not will_retry:
            for lease in self._leases:
                lease.end(_OPTIONAL_ANSWER_SECONDS)
        if restarting:
            self._wait_for_restarts(restarting)

    def run(
        self,
        job: Callable[[WorkerContext, Argument], Result],
        arguments: Mapping[str, Argument],
        on_messages: MessageHandler | None = None,
    ) -> dict[str, Result]:
        """Run ``job`` at once on each worker whose address is in ``arguments``, and return the results by address.

        After an error, the pool is of no further use.
        """
        for worker in self.workers:
            if worker.address in arguments and worker not in self._claimed:
                raise RetryableError(f"Worker {worker.name} was lost while it had no job.")

        self._pending = set(arguments)
        self._tasks = [
            self._client.submit(
                handlers.run_job,
                self._id,
                cloudpickle.dumps((job, argument)),
                key=f"daskgbm-{job.__name__.strip('_')}-{uuid.uuid4().hex}",
                workers=[address],
                retries=0,
            )
            for address, argument in arguments.items()
        ]
        results = self._collect_results(on_messages, deadline=None)
        return {address: results[address] for address in arguments}

    def run_on_all(self, job: Callable[[WorkerContext, Argument], Result], argument: Argument) -> list[Result]:
        """Run ``job`` with the same argument on every worker, and return the results in the order of `workers`."""
        return list(self.run(job, {worker.address: argument for worker in self.workers}).values())

    def finish(self, on_messages: MessageHandler, seconds: float) -> None:
        """Ask the jobs of an interrupted `run` to end early, and handle their messages for at most ``seconds``."""
        for worker in self._claimed:
            self._channels[worker].ask_to_finish()
        self._collect_results(on_messages, time.monotonic() + seconds)

    def iter_completed(self, futures: Sequence[Future[Any]]) -> Iterator[list[Future[Any]]]:
        """Yield the futures of ordinary Dask tasks, some at a time as they end, and watch the workers as `run` does."""
        while futures:
            with suppress(Exception):  # This is a timeout, or an error that the caller is about to see in the future.
                futures[-1].exception(timeout=POLL_SECONDS)
            for worker, message in self._receive(0):
                if isinstance(message, WorkerUnreachable):
                    raise explain_failure(WorkerFailure(worker, message))
                if isinstance(message, WorkerPaused):
                    self._refuse_long_pause(worker, message)

            is_done = [future.done() for future in futures]
            yield [future for future, done in zip(futures, is_done, strict=True) if done]
            futures = [future for future, done in zip(futures, is_done, strict=True) if not done]

    def start_lease(self, name: str) -> Lease:
        """Keep the workers' caches of this name alive until the pool is left.

        The caches are then freed, unless another attempt follows, whose pool can take them over.
        """
        lease = Lease(self._client, name, self._timeouts)
        lease.addresses = frozenset(worker.address for worker in self.workers)
        self._leases.append(lease)
        return lease

    def _claim(self, worker: WorkerInfo) -> None:
        channel = self._channels[worker]
        began = time.monotonic()
        has_announced_wait = False
        try:
            while (snapshot := channel.claim(self._scratch)) is None:
                if not has_announced_wait and time.monotonic() - began > _CLAIM_NOTICE_SECONDS:
                    notice("Waiting for another daskgbm run on this cluster to end.")
                    has_announced_wait = True
                time.sleep(_CLAIM_RETRY_SECONDS)
        except ImportError as error:
            raise InputError(f"Worker {worker.name} needs daskgbm installed: {error}") from error
        except WorkerUnreachable as unreachable:
            self._mark_lost(worker, unreachable)
            raise explain_failure(WorkerFailure(worker, unreachable)) from None

        self._claimed[worker] = snapshot
        if snapshot.version != daskgbm.__version__:
            raise version_mismatch_error("daskgbm", worker, snapshot.version, daskgbm.__version__)
        channel.start_polling(lambda message: self._inbox.put((worker, message)))

    def _collect_results(self, on_messages: MessageHandler | None, deadline: float | None) -> dict[str, Any]:
        """Handle messages until every pending job has returned, one has failed, or the deadline has passed."""
        results: dict[str, Any] = {}
        failures: list[WorkerFailure] = []
        while self._pending and (deadline is None or time.monotonic() < deadline):
            job_messages = []
            for worker, message in self._receive(POLL_SECONDS):
                if not isinstance(message, JobResult | JobFailure | WorkerUnreachable | WorkerPaused):
                    job_messages.append(message)
                elif worker.address not in self._pending:
                    continue
                elif isinstance(message, WorkerPaused):
                    self._refuse_long_pause(worker, message)
                elif isinstance(message, JobResult):
                    self._pending.remove(worker.address)
                    results[worker.address] = message.value
                else:
                    self._pending.remove(worker.address)
                    failures.append(WorkerFailure(worker, message))
            if on_messages is not None:
                on_messages(job_messages)

            if not all(failure.is_secondary for failure in failures):
                break
            if failures:
                # When one rank fails its peers fail too, and their errors may arrive first.
                deadline = deadline or time.monotonic() + self._timeouts.first_cause
            elif errors := [task.exception() for task in self._tasks if task.status == "error"]:
                raise DaskGBMError(f"A worker could not run its task: {errors[0]}")

        if failures:
            raise explain_failure(choose_first_cause(failures))
        return results

    def _receive(self, seconds: float) -> list[tuple[WorkerInfo, object]]:
        """Wait at most ``seconds`` for a message, and return all that have arrived."""
        try:
            received = [self._inbox.get(timeout=seconds)]
        except queue.Empty:
            return []
        received += [self._inbox.get() for _ in range(self._inbox.qsize())]

        for worker, message in received:
            if isinstance(message, WorkerUnreachable):
                self._mark_lost(worker, message)
        return received

    def _refuse_long_pause(self, worker: WorkerInfo, pause: WorkerPaused) -> None:
        if pause.seconds > self._stall_seconds:
            raise DaskGBMError(
                f"Dask has paused worker {worker.name}, whose memory is nearly full, so it runs no task. "
                "Release what the cluster holds, or restart it."
            )

    def _mark_lost(self, worker: WorkerInfo, unreachable: WorkerUnreachable) -> None:
        """Stop using a worker. A stalled one is restarted, and a dead one's nanny is asked why it died."""
        snapshot = self._claimed.pop(worker, None)
        self.lost.add(worker.address)
        channel = self._channels[worker]
        if unreachable.stalled:
            channel.restart()
        elif snapshot is not None:
            unreachable.out_of_memory = channel.was_killed_for_memory(snapshot, _OPTIONAL_ANSWER_SECONDS)

    def _release_workers(self, *, will_retry: bool) -> list[str]:
        """End the workers' reservations, and return the addresses of the workers that restart themselves."""
        releases = {self._channels[worker].release(will_retry=will_retry): worker for worker in self._claimed}
        # The next attempt needs these workers, and a slow round cannot be cut short. Without a next attempt there is no
        # need to wait long: a worker cleans up by itself once its job has stopped.
        _, late = wait(releases, _STUCK_FACTOR * self._stall_seconds if will_retry else self._timeouts.release)

        restarting = []
        for release, worker in releases.items():
            if release in late:
                release.cancel()
                if will_retry:
                    notice(f"Giving up worker {worker.name}, whose task does not stop.")
                    self._mark_lost(worker, WorkerUnreachable("it is stuck", stalled=True))
            elif (error := release.exception()) is not None:
                if isinstance(error, WorkerUnreachable):
                    self._mark_lost(worker, error)
            elif release.result() is State.RESTARTING:
                notice(f"Restarting worker {worker.name}, whose task does not stop.")
                restarting.append(worker.address)
            elif release.result() is State.STUCK:
                notice(
                    f"Worker {worker.name} has a task that does not stop, and no nanny. Restart it to free its memory."
                )
        return restarting

    def _wait_for_restarts(self, addresses: list[str]) -> None:
        """Wait for the new workers, so that the next attempt or run is not planned without them."""
        expected = len(self.workers) - len(self.lost)
        self.lost.update(addresses)
        with suppress(DaskGBMError):  # The failure that stopped the jobs is the one to report.
            wait_for_workers(self._client, self.lost, expected, self._timeouts.restart, timeouts=self._timeouts)


def choose_first_cause(failures: Sequence[WorkerFailure]) -> WorkerFailure:
    """Return the failure to report: a job's own error, or else a lost worker, or else a secondary failure."""
    return min(failures, key=lambda failure: (failure.is_secondary, isinstance(failure.cause, WorkerUnreachable)))


def explain_failure(failure: WorkerFailure) -> DaskGBMError:
    """Return the error for the driver to raise. It is a `RetryableError` if another attempt could succeed."""
    worker, cause = failure
    if isinstance(cause, WorkerUnreachable):
        reason = "it ran out of memory and was killed" if cause.out_of_memory else str(cause)
        error: DaskGBMError = RetryableError(f"Worker {worker.name} was lost: {reason}.", memory=cause.out_of_memory)
    else:
        error = _explain_job_failure(worker, cause)
        # Even an error that explains itself gets the note, which is how run.json comes by the worker's traceback.
        error.add_note(cause.trace)
    error.worker = worker.name
    return error


def _explain_job_failure(worker: WorkerInfo, failure: JobFailure) -> DaskGBMError:
    if failure.error is not None:
        return failure.error
    if failure.out_of_memory:
        kind = "GPU memory" if failure.out_of_vram else "memory"
        return RetryableError(f"Worker {worker.name} ran out of {kind}.", memory=True, vram=failure.out_of_vram)
    if failure.is_secondary:
        return RetryableError(f"Worker {worker.name} lost touch with its peers: {failure.summary}")
    return DaskGBMError(f"Worker {worker.name} failed: {failure.summary}")


def version_mismatch_error(package: str, worker: WorkerInfo, worker_version: str, driver_version: str) -> InputError:
    return InputError(
        f"Worker {worker.name} has {package} {worker_version}, and this process has {driver_version}. "
        "Install one version everywhere."
    )
