"""Checking that NCCL can connect a cluster's GPUs, and measuring their free memory, before any data is read."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.devices.probe import get_device
from daskgbm.errors import DaskGBMError
from daskgbm.xgb import collective

#: NCCL can hang for hours on a wrong network interface, and sets itself up in seconds on the right one.
_TRIAL_SECONDS = 180
#: The rows and columns of each rank's random data.
_TRIAL_SHAPE = (4096, 64)


@dataclass(frozen=True)
class _TrialJob:
    """What one worker needs to join the trial."""

    rendezvous: collective.Rendezvous
    rank: int
    device_name: str


def free_vram_in_group(pool: WorkerPool, device: str) -> dict[str, int]:
    """Return each worker's free GPU memory, by address, while NCCL holds its buffers.

    The size of the buffers depends on the cards, the links and NCCL's version, so it is measured and not predicted.
    """
    workers = pool.workers
    deadline = time.monotonic() + _TRIAL_SECONDS

    def check_deadline(messages: list[Any]) -> None:
        if time.monotonic() > deadline:
            raise DaskGBMError(
                f"The GPUs have not grown a trial tree together within {_TRIAL_SECONDS} s, so NCCL cannot connect "
                "them. Check NCCL_SOCKET_IFNAME and the containers' --shm-size, and run daskgbm doctor."
            )

    (rendezvous,) = pool.run(collective.start_tracker, {workers[0].address: len(workers)}).values()
    jobs = {worker.address: _TrialJob(rendezvous, rank, device) for rank, worker in enumerate(workers)}
    return pool.run(_run_trial, jobs, check_deadline)


def grow_trial_trees(device: Device, rank: int) -> None:
    """Grow two trees with the other ranks. XGBoost sets NCCL up only at its first allreduce of histograms on a GPU."""
    rows = device.upload(np.random.default_rng(rank).random(_TRIAL_SHAPE, np.float32))
    matrix = xgboost.QuantileDMatrix(rows, label=rows.sum(axis=1))
    booster = xgboost.train({"device": device.name}, matrix, num_boost_round=2)
    collective.require_same_model(bytes(booster.save_raw()))


def _run_trial(context: WorkerContext, job: _TrialJob) -> int:
    """Grow the trial trees on one worker, and return its free GPU memory before it leaves the communicator."""
    device = get_device(job.device_name)
    with device.active(threads=1), collective.communicator(context, job.rendezvous, job.rank, job.device_name):
        grow_trial_trees(device, job.rank)
        device.trim()
        return device.free_vram()
