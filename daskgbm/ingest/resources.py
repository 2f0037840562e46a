"""Measuring what the workers can use: their device, cores, memory and scratch disk.

The public functions run on the driver. The functions that take a `WorkerContext` run on the workers.
"""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import dask
import psutil
import pyarrow as pa
import xgboost
from dask.system import cpu_count

from daskgbm.cluster import machine
from daskgbm.cluster.pool import WorkerPool, version_mismatch_error
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.choice import GpuProbe, choose_device, probe_gpu
from daskgbm.devices.probe import get_device
from daskgbm.ingest.nccl import free_vram_in_group
from daskgbm.planning.inputs import WorkerResources


@dataclass(frozen=True)
class Limits:
    """What the user allows each worker to use. ``None`` allows all that the worker has."""

    ram: int | None = None
    vram: int | None = None
    threads: int | None = None
    #: For the self-test: the rows of a page, so that a small table is paged as a large one would be.
    page_rows: int | None = None
    #: For the self-test: whether falling back from cuDF to Arrow is an error.
    requires_cudf: bool = False


@dataclass(frozen=True)
class Hardware:
    """The device to train on, and what each worker can use, in the order of the pool's workers."""

    device: str
    workers: Sequence[WorkerResources]


@dataclass(frozen=True)
class AllowedCores:
    """The cores that a worker's process may run on."""

    ids: frozenset[int]
    #: How many cores' worth of time the worker's container grants, if that is fewer.
    quota: int | None = None


@dataclass(frozen=True)
class _MeasureJob:
    """What a worker has to be told in order to measure itself."""

    device: str
    limits: Limits
    #: The number of workers on the same machine, this one included.
    workers_on_host: int
    #: This worker's fair share of the machine's cores.
    cores: int
    #: The worker's free GPU memory, if that has been measured together with the other workers.
    vram_free: int | None


def measure_hardware(pool: WorkerPool, requested_device: str, limits: Limits) -> Hardware:
    """Choose the device and measure every worker. Raise `InputError` if the workers cannot train together."""
    _require_same_xgboost(pool)
    device = choose_device(requested_device, lambda: pool.run_on_all(_probe_worker_gpu, None), may_share_gpus=False)

    hosts = [worker.host for worker in pool.workers]
    host_sizes = Counter(hosts)
    core_shares = share_cores(hosts, pool.run_on_all(_read_allowed_cores, None))
    uses_nccl = device == "cuda" and len(pool.workers) > 1
    vram_free = free_vram_in_group(pool, device) if uses_nccl else {}
    jobs = {
        worker.address: _MeasureJob(device, limits, host_sizes[worker.host], cores, vram_free.get(worker.address))
        for worker, cores in zip(pool.workers, core_shares, strict=True)
    }
    return Hardware(device, list(pool.run(_measure_worker, jobs).values()))


def add_survey_peaks(pool: WorkerPool, hardware: Hardware) -> Hardware:
    """Return the hardware with the most memory that each worker has used so far. Call this after the survey."""
    peaks = pool.run_on_all(_read_peak_memory, None)
    workers = [replace(worker, survey_peak=peak) for worker, peak in zip(hardware.workers, peaks, strict=True)]
    return replace(hardware, workers=workers)


def share_cores(hosts: Sequence[str], allowed: Sequence[AllowedCores]) -> list[int]:
    """Return each worker's fair number of cores, given its host and the cores that it may run on.

    dask-cuda pins a worker to the socket of its GPU, so a core is divided only among the workers that can use it.
    """
    workers_on_core = Counter((host, core) for host, cores in zip(hosts, allowed, strict=True) for core in cores.ids)
    workers_on_host = Counter(hosts)
    shares = []
    for host, cores in zip(hosts, allowed, strict=True):
        share = sum((Fraction(1, workers_on_core[host, core]) for core in cores.ids), Fraction())
        if cores.quota is not None:
            share = min(share, Fraction(cores.quota, workers_on_host[host]))
        shares.append(max(1, int(share)))
    return shares


def _require_same_xgboost(pool: WorkerPool) -> None:
    """Refuse mixed versions, because they cut bins and grow trees differently, and the driver does part of that."""
    for worker, version in zip(pool.workers, pool.run_on_all(_read_xgboost_version, None), strict=True):
        if version != xgboost.__version__:
            raise version_mismatch_error("XGBoost", worker, version, xgboost.__version__)


def _read_xgboost_version(context: WorkerContext, _: None) -> str:
    return xgboost.__version__


def _read_peak_memory(context: WorkerContext, _: None) -> int:
    return context.peak_memory.read()


def _read_allowed_cores(context: WorkerContext, _: None) -> AllowedCores:
    usable_cores = cpu_count()
    ids = frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(usable_cores))
    return AllowedCores(ids, usable_cores if usable_cores < len(ids) else None)


def _probe_worker_gpu(context: WorkerContext, _: None) -> GpuProbe:
    return probe_gpu(f"worker {context.worker.name}", context.worker.ip)


def _measure_worker(context: WorkerContext, job: _MeasureJob) -> WorkerResources:
    worker = context.worker
    # dask-cuda gives a worker one thread for tasks, but decoding, or training on the CPU, needs its share of cores.
    is_gpu_worker = job.device == "cuda" or any(preload.name.startswith("dask_cuda") for preload in worker.preloads)
    threads = job.limits.threads or (job.cores if is_gpu_worker else worker.state.nthreads)
    pa.set_cpu_count(max(threads, pa.cpu_count()))  # A nanny sets OMP_NUM_THREADS=1, which caps Arrow too.

    ram = job.limits.ram or machine.memory_limit() // job.workers_on_host
    manager = worker.memory_manager
    if manager.memory_limit:
        # On the user's own cluster Dask pauses and then kills a worker, and it counts mapped cache pages.
        terminate_fraction = dask.config.get("distributed.worker.memory.terminate") or 1
        ram = min(ram, int(manager.memory_limit * min(manager.memory_pause_fraction or 1, terminate_fraction)))

    device = get_device(job.device)
    device.trim()
    vram_free = device.free_vram() if job.vram_free is None else job.vram_free
    return WorkerResources(
        address=worker.address,
        name=str(worker.name),
        threads=threads,
        ram=ram,
        ram_in_use=psutil.Process().memory_info().rss,
        scratch=context.scratch_root,
        disk=f"{worker.ip}:{os.stat(context.scratch_dir).st_dev}",
        disk_free=shutil.disk_usage(context.scratch_dir).free,
        vram=min(vram_free, job.limits.vram or vram_free),
        vram_free=vram_free,
    )
