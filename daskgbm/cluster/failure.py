"""On a worker, describing a failed job for the driver; and on a nanny, finding out why its worker died."""

import os
import re
import traceback
from dataclasses import dataclass
from typing import Any

import daskgbm
from daskgbm.cluster import machine
from daskgbm.cluster.peers import PeerLost
from daskgbm.errors import DaskGBMError

_OUT_OF_MEMORY = re.compile(r"bad_alloc|bad_malloc|out of memory", re.I)
#: How XGBoost, CuPy, cuDF and NCCL report that a CUDA allocation has failed.
_CUDA_ALLOCATION = re.compile(
    r"Memory allocation error on worker|Out of memory allocating|cudaErrorMemoryAllocation"
    r"|out_of_memory|Cuda failure 2 "
)
#: The source files of CuPy and of XGBoost in which such an allocation is of pinned host memory, and not of VRAM.
_PINNED_ALLOCATION = re.compile(r"pinned_memory\.pyx|cuda_pinned_allocator")
#: The source files that XGBoost's errors name when a peer has gone.
_NETWORK_ERROR = re.compile(r"/collective/|\b(socket|comm|loop|allreduce|allgather|broadcast|coll)\.(cc|cu|h):\d")
_SUMMARY_CHARACTERS = 300


class JobCanceled(Exception):
    """Ends a job whose driver has released the worker, or has been silent for too long."""


@dataclass(frozen=True)
class JobFailure:
    """The message that a job has raised an exception, and what kind of failure that is."""

    #: The job's own error, if it raised a `DaskGBMError`, which explains itself.
    error: DaskGBMError | None
    #: The type and message of the first cause, on one line.
    summary: str
    #: The worker's traceback.
    trace: str
    out_of_memory: bool
    #: Whether the memory that ran out was the GPU's.
    out_of_vram: bool
    #: Whether the failure may only follow from a failure on another worker.
    is_secondary: bool

    @classmethod
    def from_exception(cls, error: Exception) -> "JobFailure":
        """Classify an exception by its first cause: leaving a broken communicator raises on top of what broke it."""
        chain: list[BaseException] = [error]
        while chain[-1].__context__ is not None:
            chain.append(chain[-1].__context__)
        cause = chain[-1]
        message = str(cause).partition("Stack trace")[0].strip()
        one_line = " ".join(message.split())
        trace = "".join(traceback.format_exception(error))
        # This is a fresh copy, without the frames and the matrices that the frames refer to.
        explained_error = next((type(link)(str(link)) for link in chain if isinstance(link, DaskGBMError)), None)

        cuda_allocation_failed = bool(_CUDA_ALLOCATION.search(message))
        out_of_memory = cuda_allocation_failed or isinstance(cause, MemoryError) or bool(_OUT_OF_MEMORY.search(message))
        was_cut_off = isinstance(cause, JobCanceled | PeerLost) or bool(_NETWORK_ERROR.search(message))
        return cls(
            error=explained_error,
            summary=f"{type(cause).__name__}: {one_line[:_SUMMARY_CHARACTERS]}",
            trace=trace,
            out_of_memory=out_of_memory,
            out_of_vram=cuda_allocation_failed and not _PINNED_ALLOCATION.search(trace),
            is_secondary=was_cut_off and explained_error is None and not out_of_memory,
        )


@dataclass(frozen=True)
class WorkerSnapshot:
    """A worker's state when it was claimed."""

    pid: int
    #: How many processes of the worker's control group the kernel had killed by then for running out of memory.
    memory_kills: int
    #: The worker's version of daskgbm.
    version: str

    @classmethod
    def take(cls) -> "WorkerSnapshot":
        return cls(os.getpid(), machine.count_memory_kills(), daskgbm.__version__)


def was_killed_for_memory(snapshot: WorkerSnapshot, dask_worker: Any) -> bool:
    """Return whether a dead worker was killed for running out of memory. ``dask_worker`` is the worker's nanny."""
    # A nanny remembers the last process that it killed for its memory use, but has no public way to ask.
    killed_by_nanny = getattr(dask_worker.memory_manager, "_last_terminated_pid", None) == snapshot.pid
    return killed_by_nanny or machine.count_memory_kills() > snapshot.memory_kills
