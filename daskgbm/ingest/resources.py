"""Asking the workers what they have, and which device to train on."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import dask
import psutil
import pyarrow as pa
import xgboost
from dask.system import cpu_count

from daskgbm.cluster import machine
from daskgbm.cluster.pool import WorkerPool, version_mismatch_error
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.probe import get_device, gpu_problem
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.ingest.nccl import free_vram_in_group
from daskgbm.planning.inputs import WorkerResources


@dataclass(frozen=True)
class Limits:
    """What the user allows each worker. ``None`` is all that it has."""

    ram: int | None = None
    vram: int | None = None
    threads: int | None = None
    #: For the self-test: the rows of a page, so that a small table is paged as a large one would be.
    page_rows: int | None = None
    #: For the self-test: whether falling back from cuDF to Arrow is an error.
    requires_cudf: bool = False


@dataclass(frozen=True)
class AllowedCores:
    """The cores that a worker's process may run on."""

    ids: frozenset[int]
    #: How many cores' worth of time its container grants, if that is fewer.
    quota: int | None = None


@dataclass(frozen=True)
class _Question:
    """What a worker has to be told in order to measure itself."""

    device: str
    limits: Limits
    #: The workers of its machine, itself included.
    neighbours: int
    cores: int
    #: Its free GPU memory, if that has been measured together with the other workers.
    vram_free: int | None


def require_one_xgboost(pool: WorkerPool) -> None:
    """Versions cut bins and grow trees differently, and the driver does part of that."""
    for member, version in zip(pool.workers, pool.run_on_all(_xgboost_version, None), strict=True):
        if version != xgboost.__version__:
            raise version_mismatch_error("XGBoost", member, version, xgboost.__version__)


def choose_device(pool: WorkerPool, asked: str) -> str:
    if asked == "cpu":
        return asked
    problem, cards = None, set()
    for member, (reason, card) in zip(pool.workers, pool.run_on_all(_find_gpu, None), strict=True):
        if reason is None and (member.host, card) in cards:
            reason = "it shares its GPU with another worker (dask-cuda starts one for each GPU)"
        cards.add((member.host, card))
        problem = problem or (reason and f"worker {member.name} has no usable GPU: {reason}")
    if problem and asked == "cuda":
        raise InputError(f"The device is cuda, but {problem}. Use --device cpu to train without one.")
    if asked == "auto":
        notice(f"Using device cpu, because {problem}." if problem else "Using device cuda.")
    return "cpu" if problem else "cuda"


def measure_workers(pool: WorkerPool, device: str, limits: Limits) -> list[WorkerResources]:
    """Return what each worker can use, in the order of the crew."""
    neighbours = Counter(member.host for member in pool.workers)
    cores = share_cores([member.host for member in pool.workers], pool.run_on_all(_allowed_cores, None))
    uses_nccl = device == "cuda" and len(pool.workers) > 1
    vram_free = free_vram_in_group(pool, device) if uses_nccl else {}
    questions = {
        member.address: _Question(device, limits, neighbours[member.host], share, vram_free.get(member.address))
        for member, share in zip(pool.workers, cores, strict=True)
    }
    return list(pool.run(_measure, questions).values())


def share_cores(hosts: Sequence[str], allowed: Sequence[AllowedCores]) -> list[int]:
    """Return each worker's fair number of cores, given its host and the cores that it may run on.

    dask-cuda pins a worker to the socket of its GPU, so a core is divided only among the workers that can use it.
    """
    users = Counter((host, core) for host, cores in zip(hosts, allowed, strict=True) for core in cores.ids)
    neighbours = Counter(hosts)
    shares = []
    for host, cores in zip(hosts, allowed, strict=True):
        share = sum((Fraction(1, users[host, core]) for core in cores.ids), Fraction())
        if cores.quota is not None:
            share = min(share, Fraction(cores.quota, neighbours[host]))
        shares.append(max(1, int(share)))
    return shares


def _allowed_cores(context: WorkerContext, _: None) -> AllowedCores:
    usable = cpu_count()
    ids = frozenset(os.sched_getaffinity(0) if sys.platform == "linux" else range(usable))
    return AllowedCores(ids, usable if usable < len(ids) else None)


def _xgboost_version(context: WorkerContext, _: None) -> str:
    return xgboost.__version__


def _find_gpu(context: WorkerContext, _: None) -> tuple[str | None, str]:
    if problem := gpu_problem():
        return problem, ""
    from daskgbm.devices.cuda import pci_bus_id

    return None, pci_bus_id()


def _measure(context: WorkerContext, question: _Question) -> WorkerResources:
    device, limits, neighbours = question.device, question.limits, question.neighbours
    worker = context.worker
    # dask-cuda gives a worker one thread for tasks, but decoding, or training on the CPU, needs its share of cores.
    shared = device == "cuda" or any(preload.name.startswith("dask_cuda") for preload in worker.preloads)
    threads = limits.threads or (question.cores if shared else worker.state.nthreads)
    pa.set_cpu_count(max(threads, pa.cpu_count()))  # A nanny's OMP_NUM_THREADS=1 caps Arrow too.

    ram = limits.ram or machine.memory_limit() // neighbours
    manager = worker.memory_manager
    if manager.memory_limit:
        # On the user's own cluster Dask pauses and then kills a worker, and it counts mapped cache pages.
        terminate = dask.config.get("distributed.worker.memory.terminate") or 1
        ram = min(ram, int(manager.memory_limit * min(manager.memory_pause_fraction or 1, terminate)))
    get_device(device).trim()
    vram_free = get_device(device).free_vram() if question.vram_free is None else question.vram_free
    return WorkerResources(
        address=worker.address,
        name=str(worker.name),
        threads=threads,
        ram=ram,
        ram_in_use=psutil.Process().memory_info().rss,
        scratch=context.scratch_root,
        disk=f"{worker.ip}:{os.stat(context.scratch_dir).st_dev}",
        disk_free=shutil.disk_usage(context.scratch_dir).free,
        vram=min(vram_free, limits.vram or vram_free),
        vram_free=vram_free,
    )
