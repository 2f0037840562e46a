"""On the driver, the ways in which a worker fails, and the errors that explain them to the user."""

from collections.abc import Sequence
from typing import NamedTuple

from daskgbm.cluster.failure import JobFailure
from daskgbm.cluster.pool.membership import WorkerInfo
from daskgbm.errors import DaskGBMError, InputError


class RetryableError(DaskGBMError):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, *, memory: bool = False, vram: bool = False) -> None:
        super().__init__(message)
        #: Whether a worker ran out of memory.
        self.memory = memory
        #: Whether that memory was the GPU's.
        self.vram = vram


class WorkerUnreachable(Exception):
    """A worker is of no more use. The message says how that showed."""

    def __init__(self, reason: str, *, stalled: bool = False) -> None:
        super().__init__(reason)
        #: Whether the worker's process may still be there, so that it has to be killed.
        self.stalled = stalled
        #: Whether the worker proved to have been killed because it ran out of memory.
        self.out_of_memory = False


class WorkerFailure(NamedTuple):
    """A worker whose job has failed, or that is lost."""

    worker: WorkerInfo
    cause: JobFailure | WorkerUnreachable

    @property
    def is_secondary(self) -> bool:
        """Whether the failure may only follow from another worker's."""
        return isinstance(self.cause, JobFailure) and self.cause.is_secondary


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
