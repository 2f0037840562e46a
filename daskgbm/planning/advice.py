"""Advice for a job that does not fit, which is found by planning it again with one thing changed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from daskgbm.planning.batch_sizes import MIB
from daskgbm.planning.inputs import Load, Workload
from daskgbm.planning.search import find_fitting_config, find_largest_fraction, find_smallest
from daskgbm.planning.worker_count import find_fewest_workers
from daskgbm.text import format_count

#: A memory limit is searched for in steps of this many MiB.
_LIMIT_STEP_MIB = 64
_MAX_LIMIT_STEPS = 2**20
#: A suggested limit of this many MiB or more is rounded up to whole GiB.
_ROUND_TO_GIB_FROM_MIB = 4096
_UNLIMITED_BYTES = 2**62


def suggest_remedies(workload: Workload, loads: Sequence[Load], tiers: Sequence[str]) -> str:
    """Return a sentence of changes, each of which is enough to make the job fit. ``tiers`` are the tiers tried."""
    remedies = []
    if "disk" not in tiers and _fits_any_tier(workload, loads, ["disk"]):
        remedies.append('train with `tier="disk"`')
    if more_workers := _suggest_worker_count(workload, loads, tiers):
        remedies.append(more_workers)
    if ram_limit := _find_memory_limit(workload, loads, tiers, "ram"):
        remedies.append(f"raise `memory_limit=` to {ram_limit}")
    if workload.gpu and (vram_limit := _find_memory_limit(workload, loads, tiers, "vram")):
        remedies.append(f"raise `device_memory_limit=` to {vram_limit}")
    if _fits_any_tier(workload, _with_limits(loads, disk_free=_UNLIMITED_BYTES), tiers):
        remedies.append("point `scratch=` at a larger disk")

    if workload.samplable and (fraction := find_largest_fraction(workload, loads)):
        if "sampled" in tiers:
            remedies.insert(0, f"lower `resample_fraction=` to {fraction:g}")
        else:
            remedies.append('train with `tier="sampled"`, which is approximate')

    text = ", or ".join(remedies or ["use more or larger workers, fewer features or a lower max_depth"])
    advice = f"{text[0].upper()}{text[1:]}."
    if workload.single_worker_reason:
        advice += f" One worker has all rows: {workload.single_worker_reason}."
    return advice


def _suggest_worker_count(workload: Workload, loads: Sequence[Load], tiers: Sequence[str]) -> str | None:
    """Return the remedy of using more workers, or ``None`` if more workers do not help."""
    workers = [load.worker for load in loads]
    counts = {tier: find_fewest_workers(workload, workers, tier) or 0 for tier in tiers}
    larger_counts = {tier: count for tier, count in counts.items() if count > len(workers)}
    if not larger_counts:
        return None

    remedy = f"use at least {format_count(min(larger_counts.values()), 'worker')} of this size"
    if len(set(larger_counts.values())) > 1:
        remedy += f" ({', '.join(f'{count:,} for the {tier} tier' for tier, count in larger_counts.items())})"
    return remedy


def _find_memory_limit(workload: Workload, loads: Sequence[Load], tiers: Sequence[str], resource: str) -> str | None:
    """Return the smallest ``ram`` or ``vram`` with which the job fits, such as ``11GiB``, or ``None`` if none does."""

    def is_enough(steps: int) -> bool:
        return _fits_any_tier(workload, _with_limits(loads, **{resource: steps * _LIMIT_STEP_MIB * MIB}), tiers)

    steps = find_smallest(is_enough, 1, _MAX_LIMIT_STEPS)
    if steps is None:
        return None
    limit_mib = steps * _LIMIT_STEP_MIB
    return f"{limit_mib}MiB" if limit_mib < _ROUND_TO_GIB_FROM_MIB else f"{math.ceil(limit_mib / 1024)}GiB"


def _fits_any_tier(workload: Workload, loads: Sequence[Load], tiers: Sequence[str]) -> bool:
    return any(find_fitting_config(workload, loads, tier) for tier in tiers)


def _with_limits(loads: Sequence[Load], **limits: int) -> list[Load]:
    """Return the loads with these fields of every worker's resources changed."""
    return [replace(load, worker=replace(load.worker, **limits)) for load in loads]  # type: ignore[arg-type]
