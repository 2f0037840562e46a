"""Choosing the tier, the batch size and the shards, or refusing the job and saying what would fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from daskgbm.errors import InputError
from daskgbm.planning import memory, search
from daskgbm.planning.advice import suggest_remedies
from daskgbm.planning.inputs import WorkerResources, Workload
from daskgbm.planning.memory import Resampling, TierConfig, Usage
from daskgbm.planning.plan import Plan, TierPlan, WorkerPlan
from daskgbm.planning.sampling import SampleFraction
from daskgbm.planning.shards import Shard, make_shards
from daskgbm.planning.traffic import read_bytes_per_tree
from daskgbm.text import format_count, format_size

#: The values that ``tier=`` takes.
TIERS = ("auto", "memory", "host", "disk", "sampled")
#: The plan warns about a sample with fewer rows.
_POOR_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class ExecutionPlan:
    """The plan that the user sees, with what the ranks need to carry it out. The driver makes one for each attempt."""

    plan: Plan
    shards: tuple[Shard, ...]
    tier_config: TierConfig


def make_execution_plan(
    workload: Workload, workers: Sequence[WorkerResources], tier: str = "auto", oom_level: int = 0
) -> ExecutionPlan:
    """Return the fastest way to train within every worker's limits. It is exact unless ``tier`` is ``sampled``.

    ``oom_level`` is the number of times that a worker ran out of memory under earlier plans. For each failure,
    ``auto`` skips one more tier, and the sampled tier halves its sample. After any failure, the settings that
    need the least memory are tried first.

    Raises:
        InputError: Nothing fits. The message says what would.
    """
    shards = make_shards(workload, workers)
    tiers, reason = _choose_tiers(workload, tier, oom_level)
    if oom_level and tier == "sampled":
        workload = _with_smaller_sample(workload, shards, halvings=oom_level)
    footprint = partial(search.predict_footprint, workload, shards)

    for candidate_tier in tiers:
        configs = list(search.iter_candidate_configs(workload, shards, candidate_tier))
        if oom_level:
            configs.sort(key=footprint)
        for tier_config in configs:
            if search.config_fits(workload, shards, tier_config):
                tier_config = search.with_sample_limits(workload, shards, tier_config)
                plan = _build_plan(workload, workers, shards, tier_config=tier_config, reason=reason)
                return ExecutionPlan(plan, shards, tier_config)

        # The shortfall explains why a later tier was chosen or, if none fits, why the job is refused.
        shortfall = search.describe_shortfall(workload, shards, min(configs, key=footprint))
        reason = f"in the {candidate_tier} tier, {shortfall}."
    raise InputError(f"Cannot fit: {reason}\n{suggest_remedies(workload, shards, tiers)}")


def _choose_tiers(workload: Workload, tier: str, oom_level: int) -> tuple[tuple[str, ...], str]:
    """Return the tiers to try in order, and the reason to give if the first of them fits."""
    if tier == "host" and not workload.gpu:
        return ("memory",), "on the CPU, the host tier is the memory tier."
    if tier != "auto":
        return (tier,), "as asked."

    tiers = _list_exact_tiers(workload)
    if oom_level:
        return tiers[min(oom_level, len(tiers) - 1) :], "a worker ran out of memory."
    return tiers, f"the binned matrix fits in {'VRAM' if workload.gpu else 'RAM'}."


def _list_exact_tiers(workload: Workload) -> tuple[str, ...]:
    """Return the exact tiers of the job's device, the fastest first."""
    return ("memory", "host", "disk") if workload.gpu else ("memory", "disk")


def _with_smaller_sample(workload: Workload, shards: Sequence[Shard], halvings: int) -> Workload:
    """Return the workload with a cap on its sample fraction: a new run's fraction, divided by ``2**halvings``."""
    first_choice = search.find_fitting_config(replace(workload, fraction=SampleFraction()), shards, "sampled")
    if first_choice is None or first_choice.resampling is None:
        return workload
    maximum = min(first_choice.resampling.fraction / 2**halvings, workload.fraction.maximum or 1.0)
    return replace(workload, fraction=replace(workload.fraction, maximum=maximum))


def _build_plan(
    workload: Workload,
    workers: Sequence[WorkerResources],
    shards: Sequence[Shard],
    *,
    tier_config: TierConfig,
    reason: str,
) -> Plan:
    """Return the plan for the user. The caller adds what only the survey knows, such as the columns."""
    shards_by_address = {shard.worker.address: shard for shard in shards}
    worker_plans = tuple(
        _build_worker_plan(workload, worker, shards_by_address.get(worker.address), tier_config) for worker in workers
    )
    resampling = tier_config.resampling
    plan = Plan(
        tier=tier_config.tier,
        reason=reason,
        device="cuda" if workload.gpu else "cpu",
        rows=workload.train.rows,
        unlabelled_rows=0,
        batch_rows=tier_config.batch_rows,
        workers=worker_plans,
        tiers=_compare_tiers(workload, shards, tier_config),
        resample_fraction=resampling.fraction if resampling else None,
        resample_rounds=resampling.schedule.first_rounds if resampling else None,
        max_resample_rounds=resampling.schedule.max_rounds if resampling else None,
    )

    notes = []
    if tier_config.cache_host_ratio is not None:
        notes.append(f"{tier_config.cache_host_ratio:.0%} of the matrix stays in host memory.")
    if workload.single_worker_reason and len(workers) > 1:
        notes.append(f"One worker trains on all rows: {workload.single_worker_reason}.")
    if resampling:
        notes += _describe_sample(plan, resampling)
    else:
        notes += _recommend_sampled_tier(plan)
    return replace(plan, notes=tuple(notes))


def _build_worker_plan(
    workload: Workload, worker: WorkerResources, shard: Shard | None, tier_config: TierConfig
) -> WorkerPlan:
    if shard is None:
        usage = Usage(ram=worker.ram_in_use, vram=0, disk=0)
    else:
        usage = memory.predict_usage(workload, worker, shard.rows, tier_config)
    return WorkerPlan(
        name=worker.name,
        rows=0 if shard is None else shard.rows[0],
        ram_bytes=usage.ram,
        vram_bytes=usage.vram,
        disk_bytes=usage.disk,
        ram_limit_bytes=worker.ram,
        vram_limit_bytes=worker.vram,
        scratch=worker.scratch,
    )


def _compare_tiers(workload: Workload, shards: Sequence[Shard], chosen: TierConfig) -> tuple[TierPlan, ...]:
    """Return, for each tier that could train the job, whether it fits and how much it reads."""
    tiers = list(_list_exact_tiers(workload))
    if workload.samplable:
        tiers.append("sampled")

    tier_plans = []
    for tier in tiers:
        fitting_config = chosen if tier == chosen.tier else search.find_fitting_config(workload, shards, tier)
        # A tier that does not fit is described by its preferred settings.
        tier_config = fitting_config or next(search.iter_candidate_configs(workload, shards, tier))
        tier_plans.append(TierPlan(tier, fitting_config is not None, read_bytes_per_tree(workload, tier_config)))
    return tuple(tier_plans)


def _describe_sample(plan: Plan, resampling: Resampling) -> list[str]:
    """Return the notes for a plan of the sampled tier."""
    notes = []
    if resampling.fraction < 1:
        sample_rows = round(resampling.fraction * plan.rows)
        schedule = resampling.schedule
        interval = format_count(schedule.max_rounds, "round")
        if schedule.first_rounds < schedule.max_rounds:
            interval = f"{schedule.first_rounds} to {interval}"
        notes.append(
            f"Trees grow on {100 * resampling.fraction:.3g}% of the rows, about {sample_rows:,}, "
            f"redrawn every {interval}, so the model is approximate."
        )
        if sample_rows < _POOR_SAMPLE_ROWS:
            notes.append("So few rows make a poor model. Raise `resample_fraction=`.")
    else:
        notes.append("The sample is all rows.")

    if any(tier_plan.fits and tier_plan.tier == "memory" for tier_plan in plan.tiers):
        notes.append("The memory tier fits too, and is exact.")
    return notes


def _recommend_sampled_tier(plan: Plan) -> list[str]:
    """Return a note that recommends the sampled tier, if the disk cache outgrows the RAM left for the page cache."""
    read_bytes = {tier_plan.tier: tier_plan.read_bytes_per_tree for tier_plan in plan.tiers if tier_plan.fits}
    is_disk_bound = any(worker.disk_bytes > worker.ram_limit_bytes - worker.ram_bytes for worker in plan.workers)
    if plan.tier != "disk" or not is_disk_bound or "sampled" not in read_bytes:
        return []
    return [
        'The cache outgrows the workers\' memory, so the disk may limit the speed. Consider `tier="sampled"`, which '
        f"is approximate, and reads {format_size(read_bytes['sampled'])} for each tree "
        f"in place of {format_size(read_bytes['disk'])}."
    ]
