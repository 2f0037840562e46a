"""Describing workers that the user does not have yet, so that a plan can be made for them."""

from dataclasses import replace

from daskgbm.arguments import require_positive_int
from daskgbm.errors import InputError
from daskgbm.ingest.resources import Hardware
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.plan import Plan
from daskgbm.planning.worker_count import MAX_WORKERS
from daskgbm.text import format_count, format_size
from daskgbm.training.config.request import TrainRequest

#: The host memory that CUDA's context and libraries are assumed to add to a worker.
_CUDA_HOST_BYTES = 2**30
_UNLIMITED_DISK_BYTES = 2**62


def validate_assumed_workers(request: TrainRequest, worker_count: int) -> int:
    """Return the number of workers as an ``int``, or raise `InputError` if the request does not describe them."""
    worker_count = require_positive_int(worker_count, "`assume_workers=`")
    if worker_count > MAX_WORKERS:
        raise InputError(f"`assume_workers=` must be at most {MAX_WORKERS:,}, not {worker_count:,}.")
    if request.params.device == "cuda" and request.limits.vram is None:
        raise InputError("A plan for assumed GPU workers needs the memory of each GPU. Set `device_memory_limit=`.")
    return worker_count


def assume_hardware(request: TrainRequest, worker_count: int, present_worker: WorkerResources) -> Hardware:
    """Return workers that have the request's limits, and that are otherwise like ``present_worker``."""
    limits = request.limits
    has_gpu = request.params.device != "cpu" and limits.vram is not None
    template = replace(
        present_worker,
        threads=limits.threads or present_worker.threads,
        ram=limits.ram or present_worker.ram,
        ram_in_use=present_worker.ram_in_use + (_CUDA_HOST_BYTES if has_gpu else 0),
        scratch=request.scratch or "-",
        disk_free=_UNLIMITED_DISK_BYTES,
        vram=(limits.vram or 0) if has_gpu else 0,
    )
    names = map(str, range(worker_count))
    workers = [replace(template, address=name, name=name, disk=name) for name in names]
    return Hardware("cuda" if has_gpu else "cpu", workers)


def add_assumption_note(plan: Plan, hardware: Hardware) -> Plan:
    """Return the plan with a first note that says what was assumed."""
    worker = hardware.workers[0]
    gpu = f", a GPU with {format_size(worker.vram)} free" if worker.vram else ""
    note = (
        f"This plan assumes {format_count(len(hardware.workers), 'worker')}, each with "
        f"{format_count(worker.threads, 'thread')}, {format_size(worker.ram)} of RAM{gpu} and enough scratch space."
    )
    return replace(plan, notes=(note, *plan.notes))
