"""Asking the workers what they have, and which device to train on."""

import os
import shutil
from collections import Counter
from dataclasses import dataclass

import dask
import psutil
import pyarrow as pa
import xgboost
from dask.system import cpu_count

from daskgbm.cluster import machine
from daskgbm.cluster.crew import Crew, mixed_versions
from daskgbm.cluster.desk import Desk
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.planning.facts import Resources
from daskgbm.streaming.devices import device_named, gpu_problem


@dataclass(frozen=True)
class Limits:
    """What the user allows each worker. ``None`` is all that it has."""

    ram: int | None = None
    vram: int | None = None
    threads: int | None = None


def require_one_xgboost(crew: Crew) -> None:
    """Versions cut bins and grow trees differently, and the driver does part of that."""
    for member, version in zip(crew.members, crew.everyone(_xgboost_version, None), strict=True):
        if version != xgboost.__version__:
            raise mixed_versions("XGBoost", member, version, xgboost.__version__)


def choose_device(crew: Crew, asked: str) -> str:
    if asked == "cpu":
        return asked
    problem, cards = None, set()
    for member, (reason, card) in zip(crew.members, crew.everyone(_find_gpu, None), strict=True):
        if reason is None and (member.host, card) in cards:
            reason = "it shares its GPU with another worker (dask-cuda starts one for each GPU)"
        cards.add((member.host, card))
        problem = problem or (reason and f"worker {member.name} has no usable GPU: {reason}")
    if problem and asked == "cuda":
        raise InputError(f"The device is cuda, but {problem}. Use --device cpu to train without one.")
    if asked == "auto":
        notice(f"Using device cpu, because {problem}." if problem else "Using device cuda.")
    return "cpu" if problem else "cuda"


def measure(crew: Crew, device: str, limits: Limits) -> list[Resources]:
    neighbours = Counter(member.host for member in crew.members)
    questions = {member.address: (device, limits, neighbours[member.host]) for member in crew.members}
    return list(crew.run(_measure, questions).values())


def _xgboost_version(desk: Desk, _: None) -> str:
    return xgboost.__version__


def _find_gpu(desk: Desk, _: None) -> tuple[str | None, str]:
    if problem := gpu_problem():
        return problem, ""
    from daskgbm.streaming.cuda import card

    return None, card()


def _measure(desk: Desk, question: tuple[str, Limits, int]) -> Resources:
    device, limits, neighbours = question
    worker = desk.worker
    # dask-cuda gives a worker one thread for tasks, but decoding, or training on the CPU, needs its share of cores.
    shared = device == "cuda" or any(preload.name.startswith("dask_cuda") for preload in worker.preloads)
    threads = limits.threads or (max(1, cpu_count() // neighbours) if shared else worker.state.nthreads)
    pa.set_cpu_count(max(threads, pa.cpu_count()))  # A nanny's OMP_NUM_THREADS=1 caps Arrow too.

    ram = limits.ram or machine.memory_limit() // neighbours
    manager = worker.memory_manager
    if manager.memory_limit:
        # On the user's own cluster Dask pauses and then kills a worker, and it counts mapped cache pages.
        terminate = dask.config.get("distributed.worker.memory.terminate") or 1
        ram = min(ram, int(manager.memory_limit * min(manager.memory_pause_fraction or 1, terminate)))
    device_named(device).trim()
    vram_free = device_named(device).free_vram()
    return Resources(
        address=worker.address,
        name=str(worker.name),
        threads=threads,
        ram=ram,
        ram_in_use=psutil.Process().memory_info().rss,
        scratch=desk.place,
        disk=f"{worker.ip}:{os.stat(desk.folder).st_dev}",
        disk_free=shutil.disk_usage(desk.folder).free,
        vram=min(vram_free, limits.vram or vram_free),
        vram_free=vram_free,
    )
