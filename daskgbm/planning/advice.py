"""What would fit, for a refusal."""

import math
from collections.abc import Sequence
from dataclasses import replace

from daskgbm.planning.inputs import Workload
from daskgbm.planning.memory import MIB
from daskgbm.planning.sampling import SampleFraction
from daskgbm.planning.search import find_fitting_config, find_smallest
from daskgbm.planning.shards import Shard
from daskgbm.text import format_count


def suggest_remedies(work: Workload, shards: Sequence[Shard], tiers: Sequence[str]) -> str:
    """Changes of which each, on its own, makes a plan fit."""

    def fits(changed: Sequence[Shard], among: Sequence[str] = tiers) -> bool:
        return any(find_fitting_config(work, changed, tier) for tier in among)

    def given(**limits: int) -> list[Shard]:
        return [replace(shard, worker=replace(shard.worker, **limits)) for shard in shards]  # type: ignore[arg-type]

    def spread(count: int) -> list[Shard]:
        rows = tuple(math.ceil(1.05 * table.rows / count) for table in (work.train, *work.evals))
        return [replace(shard, rows=rows) for shard in shards]

    remedies = []
    if "disk" not in tiers and fits(shards, ["disk"]):
        remedies.append("train with --tier disk")
    if not work.single_worker_reason and (
        count := find_smallest(lambda count: fits(spread(count)), len(shards) + 1, 1024)
    ):
        remedies.append(f"use at least {format_count(count, 'worker')} of this size")
    for option, name in (("--memory-limit", "ram"), ("--device-memory-limit", "vram"))[: 1 + work.gpu]:
        if steps := find_smallest(lambda steps: fits(given(**{name: steps * 64 * MIB})), 1, 2**20):  # noqa: B023
            amount = f"{steps * 64}MiB" if steps < 64 else f"{math.ceil(steps / 16)}GiB"
            remedies.append(f"raise {option} to {amount}")
    if fits(given(disk_free=2**62)):
        remedies.append("point --scratch at a larger disk")
    sampled = (
        find_fitting_config(replace(work, fraction=SampleFraction()), shards, "sampled") if work.samplable else None
    )
    if sampled and sampled.resampling and "sampled" in tiers:
        remedies.insert(0, f"lower --resample-fraction to {sampled.resampling.fraction:g}")
    elif sampled:
        remedies.append("train with --tier sampled, which is approximate")
    text = ", or ".join(remedies or ["use more or larger workers, fewer features or a lower max_depth"])
    return f"{text[0].upper()}{text[1:]}." + (
        f" One worker has all rows: {work.single_worker_reason}." if work.single_worker_reason else ""
    )
