"""The doctor's jobs on the workers."""

import os
import shutil
import time
from dataclasses import dataclass

import numpy as np
import psutil

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.core.files import list_files
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.source import Source, inspect_files
from daskgbm.devices.probe import get_device
from daskgbm.diagnosis import gpus
from daskgbm.errors import InputError
from daskgbm.ingest.nccl import grow_trial_trees
from daskgbm.xgb import collective

REDUCED_BYTES = 16 * 2**20
_WRITTEN_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Disk:
    place: str
    free: int
    file_system: str
    #: Bytes a second, or why nothing could be written.
    speed: float | str


def gpu(context: WorkerContext, _: None) -> gpus.GpuFacts:
    return gpus.gpu_facts()


def links(context: WorkerContext, _: None) -> list[gpus.Link] | str:
    return gpus.peer_links()


def disk(context: WorkerContext, _: None) -> Disk:
    folder, block, free = context.scratch_dir.resolve(), os.urandom(2**20), shutil.disk_usage(context.scratch_dir).free
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
    began = time.perf_counter()
    try:
        with open(folder / "probe", "wb") as stream:
            stream.writelines([block] * (_WRITTEN_BYTES // len(block)))
            stream.flush()
            os.fsync(stream.fileno())
        return Disk(context.scratch_root, free, file_system, _WRITTEN_BYTES / (time.perf_counter() - began))
    except OSError as error:
        return Disk(context.scratch_root, free, file_system, error.strerror or str(error))
    finally:
        (folder / "probe").unlink(missing_ok=True)


def data(context: WorkerContext, spec: DatasetSpec) -> list[tuple[str, int]] | str:
    """Each file's path and size, once all have been opened and the first rows decoded. Or else what failed."""
    try:
        files = list_files(spec)
        source = Source.from_tables(spec, inspect_files(spec, files))
        next(source.read({}, list(source.tables[0].columns)), None)
    except InputError as error:
        return str(error)
    return [(file.relative, file.size) for file in files]


def all_reduce(context: WorkerContext, job: tuple[collective.Rendezvous, int, int, bool]) -> float:
    """The seconds for one sum over all ranks. With GPUs they also grow a tree together, which takes NCCL."""
    rendezvous, rank, ranks, on_gpus = job
    ones = np.ones(REDUCED_BYTES // 8)
    with collective.communicator(context, rendezvous, rank, "cuda" if on_gpus else "cpu"):
        collective.allreduce_any(True)
        began = time.perf_counter()
        summed = collective.allreduce_sum(ones)
        seconds = time.perf_counter() - began
        if (summed != ranks).any():
            raise RuntimeError("the sum is wrong")
        if on_gpus:
            grow_trial_trees(get_device("cuda"), rank)
    return seconds
