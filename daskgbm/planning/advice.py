"""Advice for a job that does not fit, which is found by planning it again with one thing changed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from daskgbm.planning.inputs import Workload
from daskgbm.planning.memory import MIB
from daskgbm.planning.search import find_fitting_config, find_largest_fraction, find_smallest
from daskgbm.planning.shards import Shard
from daskgbm.text import format_count

_MAX_WORKERS = 1024
#: Splits cannot be shared out exactly, so the busiest worker is assumed to get this many times an even share.
_IMBALANCE = 1.05
#: A memory limit is searched for in steps of this many MiB.
_LIMIT_STEP_MIB = 64
_MAX_LIMIT_STEPS = 2**20
#: A suggested limit of this many MiB or more is rounded up to whole GiB.
_ROUND_TO_GIB_FROM_MIB = 4096
_UNLIMITED_BYTES = 2**62


def suggest_remedies(workload: Workload, shards: Sequence[Shard], tiers: Sequence[str]) -> str:
    """Return a sentence of changes, each of which is enough to make the job fit. ``tiers`` are the tiers tried."""
    remedies = []
    if "disk" not in tiers and _fits_any_tier(workload, shards, ["disk"]):
        remedies.append('train with `tier="disk"`')
    if not workload.single_worker_reason and (worker_count := _find_worker_count(workload, shards, tiers)):
        remedies.append(f"use at least {format_count(worker_count, 'worker')} of this size")
    if ram_limit := _find_memory_limit(workload, shards, tiers, "ram"):
        remedies.append(f"raise `memory_limit=` to {ram_limit}")
    if workload.gpu and (vram_limit := _find_memory_limit(workload, shards, tiers, "vram")):
        remedies.append(f"raise `device_memory_limit=` to {vram_limit}")
    if _fits_any_tier(workload, _with_limits(shards, disk_free=_UNLIMITED_BYTES), tiers):
        remedies.append("point `scratch=` at a larger disk")

    if workload.samplable and (fraction := find_largest_fraction(workload, shards)):
        if "sampled" in tiers:
            remedies.insert(0, f"lower `resample_fraction=` to {fraction:g}")
        else:
            remedies.append('train with `tier="sampled"`, which is approximate')

    text = ", or ".join(remedies or ["use more or larger workers, fewer features or a lower max_depth"])
    advice = f"{text[0].upper()}{text[1:]}."
    if workload.single_worker_reason:
        advice += f" One worker has all rows: {workload.single_worker_reason}."
    return advice


def _find_worker_count(workload: Workload, shards: Sequence[Shard], tiers: Sequence[str]) -> int | None:
    """Return the smallest number of workers like these with which the job fits, or ``None`` if there is none."""

    def is_enough(worker_count: int) -> bool:
        rows = tuple(math.ceil(_IMBALANCE * table.rows / worker_count) for table in workload.tables)
        return _fits_any_tier(workload, [replace(shard, rows=rows) for shard in shards], tiers)

    return find_smallest(is_enough, len(shards) + 1, _MAX_WORKERS)


def _find_memory_limit(workload: Workload, shards: Sequence[Shard], tiers: Sequence[str], resource: str) -> str | None:
    """Return the smallest ``ram`` or ``vram`` with which the job fits, such as ``11GiB``, or ``None`` if none does."""

    def is_enough(steps: int) -> bool:
        return _fits_any_tier(workload, _with_limits(shards, **{resource: steps * _LIMIT_STEP_MIB * MIB}), tiers)

    steps = find_smallest(is_enough, 1, _MAX_LIMIT_STEPS)
    if steps is None:
        return None
    limit_mib = steps * _LIMIT_STEP_MIB
    return f"{limit_mib}MiB" if limit_mib < _ROUND_TO_GIB_FROM_MIB else f"{math.ceil(limit_mib / 1024)}GiB"


def _fits_any_tier(workload: Workload, shards: Sequence[Shard], tiers: Sequence[str]) -> bool:
    return any(find_fitting_config(workload, shards, tier) for tier in tiers)


def _with_limits(shards: Sequence[Shard], **limits: int) -> list[Shard]:
    """Return the shards with these fields of every worker's resources changed."""
    return [replace(shard, worker=replace(shard.worker, **limits)) for shard in shards]  # type: ignore[arg-type]
