"""Choosing the tier, the batch size and the shards, or refusing with what would fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from daskgbm.errors import InputError
from daskgbm.planning import memory
from daskgbm.planning.advice import suggest_remedies
from daskgbm.planning.inputs import WorkerResources, Workload
from daskgbm.planning.memory import Resampling, TierConfig, Usage
from daskgbm.planning.plan import Plan, TierPlan, WorkerPlan
from daskgbm.planning.sampling import SampleFraction
from daskgbm.planning.search import (
    candidate_configs,
    describe_shortfall,
    find_fitting_config,
    footprint,
    with_sample_limits,
)
from daskgbm.planning.shards import Shard, make_shards
from daskgbm.planning.traffic import read_bytes_per_tree
from daskgbm.text import format_count, format_size

TIERS = ("auto", "memory", "host", "disk", "sampled")
_POOR_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class ExecutionPlan:
    """A plan, with what the ranks need to carry it out."""

    plan: Plan
    shards: tuple[Shard, ...]
    tier_config: TierConfig


def make_execution_plan(
    work: Workload, workers: Sequence[WorkerResources], tier: str = "auto", oom_level: int = 0
) -> ExecutionPlan:
    """The fastest way to train within every worker's limits. It is exact unless ``tier`` asks otherwise.

    ``thrift`` is how often a worker has run out of memory all the same. The plan is then so many tiers lower, and
    the leanest of its tier, or its sample is halved so often.
    """
    shards = make_shards(work, workers)
    tiers = _exact_tiers(work) if tier == "auto" else ("memory" if tier == "host" and not work.gpu else tier,)
    reason = "as asked." if tiers[0] == tier else "on the CPU, the host tier is the memory tier."
    if tier == "auto":
        reason = f"the binned matrix fits in {'VRAM' if work.gpu else 'RAM'}."
    if oom_level and tier == "auto":
        tiers, reason = tiers[min(oom_level, len(tiers) - 1) :], "a worker ran out of memory."
    if (
        oom_level
        and tier == "sampled"
        and (usual := find_fitting_config(_afresh(work), shards, tier))
        and usual.resampling
    ):
        most = min(usual.resampling.fraction / 2**oom_level, work.fraction.maximum)
        work = replace(work, fraction=replace(work.fraction, maximum=most))
    for candidate in tiers:
        options = list(candidate_configs(work, shards, candidate))
        for tier_config in sorted(options, key=partial(footprint, work, shards)) if oom_level else options:
            if describe_shortfall(work, shards, tier_config) is None:
                tier_config = with_sample_limits(work, shards, tier_config)
                return ExecutionPlan(_plan(work, workers, shards, tier_config, reason), shards, tier_config)
        least = min(options, key=partial(footprint, work, shards))
        reason = f"in the {candidate} tier, {describe_shortfall(work, shards, least)}."
    raise InputError(f"Cannot fit: {reason}\n{suggest_remedies(work, shards, tiers)}")


def _exact_tiers(work: Workload) -> tuple[str, ...]:
    return ("memory", "host", "disk") if work.gpu else ("memory", "disk")


def _afresh(work: Workload) -> Workload:
    return replace(work, fraction=SampleFraction())


def _plan(
    work: Workload, workers: Sequence[WorkerResources], shards: Sequence[Shard], tier_config: TierConfig, reason: str
) -> Plan:
    ranks = {shard.worker.address: shard for shard in shards}
    rows = []
    for worker in workers:
        shard = ranks.get(worker.address)
        used = memory.predict_usage(work, worker, shard.rows, tier_config) if shard else Usage(worker.ram_in_use, 0, 0)
        count = shard.rows[0] if shard else 0
        rows.append(
            WorkerPlan(worker.name, count, used.ram, used.vram, used.disk, worker.ram, worker.vram, worker.scratch)
        )
    device = "cuda" if work.gpu else "cpu"
    share = tier_config.cache_host_ratio
    notes: tuple[str, ...] = () if share is None else (f"{share:.0%} of the matrix stays in host memory.",)
    notes += (
        (f"One worker trains on all rows: {work.single_worker_reason}.",)
        if work.single_worker_reason and len(workers) > 1
        else ()
    )
    tiers = _tiers(work, shards, tier_config)
    plan = Plan(
        tier_config.tier, reason, device, work.train.rows, 0, tier_config.batch_rows, tuple(rows), (), notes, tiers
    )
    if own := tier_config.resampling:
        plan = replace(plan, resample_fraction=own.fraction, resample_rounds=own.rounds)
        return replace(plan, notes=notes + _of_sample(plan, own))
    return replace(plan, notes=notes + _recommendation(plan))


def _of_sample(plan: Plan, own: Resampling) -> tuple[str, ...]:
    drawn = round(own.fraction * plan.rows)
    how = f"{100 * own.fraction:.3g}% of the rows, about {drawn:,}, redrawn every {format_count(own.rounds, 'round')}"
    notes = [f"Trees grow on {how}, so the model is approximate." if own.fraction < 1 else "The sample is all rows."]
    if own.fraction < 1 and drawn < _POOR_SAMPLE_ROWS:
        notes.append("So few rows make a poor model. Raise --resample-fraction.")
    if any(tier.fits and tier.tier == "memory" for tier in plan.tiers):
        notes.append("The memory tier fits too, and is exact.")
    return tuple(notes)


def _tiers(work: Workload, shards: Sequence[Shard], chosen: TierConfig) -> tuple[TierPlan, ...]:
    found = []
    for tier in _exact_tiers(work) + ("sampled",) * work.samplable:
        tier_config = chosen if tier == chosen.tier else find_fitting_config(work, shards, tier)
        read = read_bytes_per_tree(work, tier_config or next(candidate_configs(work, shards, tier)))
        found.append(TierPlan(tier, tier_config is not None, read))
    return tuple(found)


def _recommendation(plan: Plan) -> tuple[str, ...]:
    """The sampled tier, if the cache outgrows the memory that is left for the page cache."""
    tiers = {own.tier: own for own in plan.tiers if own.fits}
    bound = any(worker.disk_bytes > worker.ram_limit_bytes - worker.ram_bytes for worker in plan.workers)
    if plan.tier != "disk" or not bound or "sampled" not in tiers:
        return ()
    exact, sampled = (format_size(tiers[tier].read_bytes_per_tree) for tier in ("disk", "sampled"))
    return (
        f"The cache outgrows the workers' memory, so the disk may set the pace. Consider --tier sampled, which is "
        f"approximate, and reads {sampled} for each tree in place of {exact}.",
    )
