"""What a worker tells the driver of a failed job, and what a nanny can tell of a dead worker."""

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
#: The files of CuPy and of XGBoost in which such an allocation is of pinned host memory.
_PINNED = re.compile(r"pinned_memory\.pyx|cuda_pinned_allocator")
#: Where XGBoost's errors come from when a peer has gone.
_NETWORK = re.compile(r"/collective/|\b(socket|comm|loop|allreduce|allgather|broadcast|coll)\.(cc|cu|h):\d")


class JobCancelled(Exception):
    """Ends a job that the driver no longer wants, or has not asked after for too long."""


@dataclass(frozen=True)
class JobFailure:
    #: Set if the job could explain itself.
    error: DaskGBMError | None
    summary: str
    trace: str
    out_of_memory: bool
    #: Whether the memory that ran out was the GPU's.
    out_of_vram: bool
    #: Whether it may only follow from a failure elsewhere.
    is_secondary: bool

    @classmethod
    def from_exception(cls, error: Exception) -> "JobFailure":
        """Judged by the first cause: leaving a broken communicator raises again, on top of what broke it."""
        chain: list[BaseException] = [error]
        while chain[-1].__context__ is not None:
            chain.append(chain[-1].__context__)
        # A fresh copy, without the frames and the matrices that they refer to.
        explained = next((type(link)(str(link)) for link in chain if isinstance(link, DaskGBMError)), None)
        cause = chain[-1]
        message = str(cause).partition("Stack trace")[0].strip()
        trace = "".join(traceback.format_exception(error))
        on_cuda = bool(_CUDA_ALLOCATION.search(message))
        out_of_vram = on_cuda and not _PINNED.search(trace)
        out_of_memory = on_cuda or isinstance(cause, MemoryError) or bool(_OUT_OF_MEMORY.search(message))
        is_secondary = isinstance(cause, JobCancelled | PeerLost) or bool(_NETWORK.search(message))
        summary = f"{type(cause).__name__}: {' '.join(message.split())[:300]}"
        is_secondary = is_secondary and not explained and not out_of_memory
        return cls(explained, summary, trace, out_of_memory, out_of_vram, is_secondary)


@dataclass(frozen=True)
class WorkerSnapshot:
    """A worker's state when it was claimed."""

    pid: int
    memory_kills: int
    version: str

    @classmethod
    def take(cls) -> "WorkerSnapshot":
        return cls(os.getpid(), machine.memory_kills(), daskgbm.__version__)


def was_killed_for_memory(snapshot: WorkerSnapshot, dask_worker: Any) -> bool:
    """Runs on the nanny, which keeps the last process that it killed for memory but has no public way to ask."""
    by_nanny = getattr(dask_worker.memory_manager, "_last_terminated_pid", None) == snapshot.pid
    return by_nanny or machine.memory_kills() > snapshot.memory_kills
