"""Trying the GPUs of a cluster out together, before any data is read."""

import time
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


def free_vram_in_group(pool: WorkerPool, device: str) -> dict[str, int]:
    """Return each worker's free GPU memory, by address, while NCCL holds its buffers.

    Their size depends on the cards, the links and NCCL's version, so it is measured and not predicted.
    """
    members, deadline = pool.workers, time.monotonic() + _TRIAL_SECONDS

    def check_deadline(news: list[Any]) -> None:
        if time.monotonic() > deadline:
            raise DaskGBMError(
                f"The GPUs have not grown a trial tree together within {_TRIAL_SECONDS} s, so NCCL cannot connect "
                "them. Check NCCL_SOCKET_IFNAME and the containers' --shm-size, and run daskgbm doctor."
            )

    (rendezvous,) = pool.run(collective.start_tracker, {members[0].address: len(members)}).values()
    jobs = {member.address: (rendezvous, rank, device) for rank, member in enumerate(members)}
    return pool.run(_measure_in_group, jobs, check_deadline)


def grow_trial_trees(device: Device, rank: int) -> None:
    """Grow two trees with the other ranks. XGBoost sets NCCL up only when it first adds up histograms on a GPU."""
    rows = device.upload(np.random.default_rng(rank).random((4096, 64), np.float32))
    matrix = xgboost.QuantileDMatrix(rows, label=rows.sum(axis=1))
    booster = xgboost.train({"device": device.name}, matrix, 2)
    collective.require_same_model(bytes(booster.save_raw()))


def _measure_in_group(context: WorkerContext, job: tuple[collective.Rendezvous, int, str]) -> int:
    rendezvous, rank, name = job
    device = get_device(name)
    with device.active(threads=1), collective.communicator(context, rendezvous, rank, name):
        grow_trial_trees(device, rank)
        device.trim()
        return device.free_vram()
