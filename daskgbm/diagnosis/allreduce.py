"""Checking that an allreduce over all workers succeeds, and timing it."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.probe import get_device
from daskgbm.diagnosis.finding import Finding
from daskgbm.errors import DaskGBMError
from daskgbm.ingest.nccl import grow_trial_trees
from daskgbm.text import format_size
from daskgbm.xgb import collective

_REDUCED_BYTES = 16 * 2**20
_TIMEOUT_SECONDS = 60
#: A slower network gets a warning.
_MIN_BYTES_PER_SECOND = 20 * 2**20


@dataclass(frozen=True)
class _AllreduceJob:
    """What one worker needs to take part in the allreduce."""

    rendezvous: collective.Rendezvous
    rank: int
    ranks: int
    on_gpus: bool


def check_allreduce(pool: WorkerPool, on_gpus: bool) -> Finding:
    """Sum an array over all workers. On GPUs, the workers also grow trees together, which tests NCCL."""
    try:
        seconds = _time_allreduce(pool, on_gpus)
    except DaskGBMError as error:
        remedy = "Open all TCP ports between the workers."
        if on_gpus:
            remedy += " Check NCCL_SOCKET_IFNAME and --shm-size."
        return Finding("FAIL", "all-reduce", str(error), remedy)

    detail = f"{format_size(_REDUCED_BYTES)} over {len(pool.workers)} workers in {1000 * seconds:.0f} ms"
    if on_gpus:
        detail += ", and their GPUs grew the same trees through NCCL"
    if _REDUCED_BYTES / seconds < _MIN_BYTES_PER_SECOND:
        remedy = "Each tree level waits for this. Use fewer, larger machines in one zone."
        return Finding("warn", "all-reduce", detail, remedy)
    return Finding("ok", "all-reduce", detail)


def _time_allreduce(pool: WorkerPool, on_gpus: bool) -> float:
    """Return the seconds that the slowest rank needed."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    def enforce_deadline(messages: list[Any]) -> None:
        if time.monotonic() > deadline:
            raise DaskGBMError(f"it has not finished within {_TIMEOUT_SECONDS} s")

    ranks = len(pool.workers)
    (rendezvous,) = pool.run(collective.start_tracker, {pool.workers[0].address: ranks}).values()
    jobs = {
        worker.address: _AllreduceJob(rendezvous, rank=rank, ranks=ranks, on_gpus=on_gpus)
        for rank, worker in enumerate(pool.workers)
    }
    return max(pool.run(_probe_allreduce, jobs, enforce_deadline).values())


def _probe_allreduce(context: WorkerContext, job: _AllreduceJob) -> float:
    """Take part in the allreduce, and return the seconds that it took."""
    ones = np.ones(_REDUCED_BYTES // np.dtype(np.float64).itemsize)
    with collective.communicator(context, job.rendezvous, job.rank, "cuda" if job.on_gpus else "cpu"):
        collective.allreduce_any(True)  # This is a barrier, so that waiting for a late rank is not timed.
        started_at = time.perf_counter()
        sums = collective.allreduce_sum(ones)
        seconds = time.perf_counter() - started_at

        if (sums != job.ranks).any():
            raise RuntimeError("the sum is wrong")
        if job.on_gpus:
            grow_trial_trees(get_device("cuda"), job.rank)
    return seconds
