"""The settings that a tier could take, and whether they fit the workers."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from daskgbm.planning import batch_sizes
from daskgbm.planning.batch_sizes import MIB
from daskgbm.planning.inputs import Load, Workload
from daskgbm.planning.sampling import RedrawSchedule, SampleFraction
from daskgbm.planning.tier_config import Resampling, TierConfig
from daskgbm.planning.usage import histograms, memory, row_state
from daskgbm.planning.usage.memory import Usage
from daskgbm.text import format_size

#: The fraction of a limit that a plan may fill. The rest is for the finished trees and the error of the prediction.
MAX_FILL = 0.9
#: The fraction of a limit that a rank may fill if a draw gives it more than its share of the sample.
_MAX_FILL_BY_SAMPLE = 0.95
#: XGBoost numbers a rank's rows with 32 bits.
_MAX_RANK_ROWS = 2**32 - 1
_MIN_BATCH_BYTES = 2 * MIB
_MAX_GPU_BATCH_BYTES = 1024 * MIB
#: On the CPU a batch of the ``disk`` tier is a page, and each page has a cost of its own, so larger batches may take
#: less memory than smaller ones.
_LARGER_PAGE_SCALES = (2, 4, 8, 16)


def find_fitting_config(workload: Workload, loads: Sequence[Load], tier: str) -> TierConfig | None:
    """Return the most preferred settings of a tier that fit, or ``None`` if none do."""
    for tier_config in iter_candidate_configs(workload, loads, tier):
        if config_fits(workload, loads, tier_config):
            return tier_config
    return None


def find_largest_fraction(workload: Workload, loads: Sequence[Load]) -> float | None:
    """Return the sampled tier's fraction if only the workers limit it, or ``None`` if no sample fits."""
    tier_config = find_fitting_config(replace(workload, fraction=SampleFraction(maximum=1.0)), loads, "sampled")
    return tier_config.resampling.fraction if tier_config and tier_config.resampling else None


def iter_candidate_configs(workload: Workload, loads: Sequence[Load], tier: str) -> Iterator[TierConfig]:
    """Yield a tier's possible settings, the preferred ones first. They need not fit."""
    ram = min(load.worker.ram for load in loads)
    vram = min(load.worker.vram for load in loads)
    most_rows = max(max(load.table_rows) for load in loads)

    row_bytes = _compute_widest_row_bytes(workload, tier)
    preferred_bytes = _choose_batch_bytes(workload, tier, row_bytes, ram=ram, vram=vram)
    node_limits = _list_node_limits(workload, memory_limit=vram if workload.gpu else ram)
    cache_row_bytes = max(table.binned_row_bytes(workload.gpu) for table in workload.tables) if tier == "disk" else 0

    def make_config(scale: float, cached_nodes: int | None) -> TierConfig:
        batch_rows = min(most_rows, max(1, int(scale * preferred_bytes / row_bytes)))
        return TierConfig(tier, batch_rows, cached_nodes, cache_row_bytes=cache_row_bytes)

    if tier == "disk" and workload.existing_page_rows is not None:
        for cached_nodes in node_limits:
            yield TierConfig(tier, workload.existing_page_rows, cached_nodes, cache_row_bytes=cache_row_bytes)

    scales: list[float] = [1]
    if tier == "disk" and not workload.gpu:
        scales += _LARGER_PAGE_SCALES
        scales.sort(key=lambda scale: predict_footprint(workload, loads, make_config(scale, node_limits[0])))
    scales += [0.5**halvings for halvings in range(1, (preferred_bytes // _MIN_BATCH_BYTES).bit_length())]

    for scale in scales:
        for cached_nodes in node_limits:
            tier_config = make_config(scale, cached_nodes)
            if tier == "host":
                tier_config = replace(tier_config, page_bytes=int(scale * vram) // 32)
                tier_config = replace(tier_config, cache_host_ratio=_choose_host_ratio(workload, loads, tier_config))
            elif tier == "sampled":
                tier_config = _with_largest_sample(workload, loads, tier_config)
            yield tier_config


def config_fits(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> bool:
    return describe_shortfall(workload, loads, tier_config) is None


def describe_shortfall(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> str | None:
    """Return a phrase on the first limit that these settings exceed, or ``None`` if they fit."""
    bytes_by_disk: Counter[str] = Counter()
    for load in loads:
        matrix_rows = _count_matrix_rows(load, tier_config)
        if matrix_rows > _MAX_RANK_ROWS:
            return f"worker {load.worker.name} would have {matrix_rows:,} rows, and XGBoost takes {_MAX_RANK_ROWS:,}"
        usage = memory.predict_usage(workload, load, tier_config)
        if shortfall := _describe_memory_shortfall(workload, load, tier_config, usage):
            return shortfall
        bytes_by_disk[load.worker.disk] += usage.disk

    for load in loads:
        worker = load.worker
        if bytes_by_disk[worker.disk] > MAX_FILL * worker.disk_free:
            return (
                f"worker {worker.name} needs {format_size(bytes_by_disk[worker.disk] / MAX_FILL)} on the scratch "
                f"disk of {worker.scratch}, which has {format_size(worker.disk_free)} free"
            )
    return None


def predict_footprint(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> int:
    """Return the most RAM plus VRAM that any rank takes, by which settings are compared."""
    usages = (memory.predict_usage(workload, load, tier_config) for load in loads)
    return max(usage.ram + usage.vram for usage in usages)


def with_sample_limits(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> TierConfig:
    """Return the settings with each rank's `Resampling.max_sample_rows` filled in. Exact tiers are left as they are."""
    if (resampling := tier_config.resampling) is None:
        return tier_config

    def find_row_limit(load: Load) -> int:
        worker = load.worker
        train_rows = load.table_rows[0]

        def is_too_many(sample_rows: int) -> bool:
            trial = replace(tier_config, resampling=replace(resampling, fraction=sample_rows / train_rows))
            usage = memory.predict_usage(workload, load, trial)
            return usage.ram > _MAX_FILL_BY_SAMPLE * worker.ram or usage.vram > _MAX_FILL_BY_SAMPLE * worker.vram

        return min(find_smallest(is_too_many, 1, train_rows) or train_rows, _MAX_RANK_ROWS)

    return replace(tier_config, resampling=replace(resampling, max_sample_rows=tuple(map(find_row_limit, loads))))


def find_smallest(predicate: Callable[[int], bool], low: int, high: int) -> int | None:
    """Return the smallest integer from ``low`` to ``high`` for which ``predicate`` holds, or ``None`` if there is none.

    Once the predicate holds for an integer, it must hold for all larger ones.
    """
    if low > high or not predicate(high):
        return None
    return bisect.bisect_left(range(high), True, lo=low, key=predicate)


def _compute_widest_row_bytes(workload: Workload, tier: str) -> float:
    """Return the size of a batch's row in the largest form that it takes."""
    row_bytes = max(workload.batch_row_bytes, *(table.row_bytes for table in workload.tables))
    if tier == "sampled":
        # A page is dense even if the input is sparse, and scanning it takes working space for each output.
        return max(row_bytes, 4 * len(workload.train.features), 64 * workload.trees.outputs)
    return row_bytes


def _choose_batch_bytes(workload: Workload, tier: str, row_bytes: float, *, ram: int, vram: int) -> int:
    """Return the size of a batch that is tried first."""
    if not workload.gpu and tier in ("memory", "sampled"):
        return math.ceil(batch_sizes.cpu_batch_rows(row_bytes, ram) * row_bytes)
    # The sampled tier's pages are prepared by the CPU even when a GPU trains.
    if not workload.gpu or tier == "sampled":
        return batch_sizes.batch_bytes(ram)
    # A GPU wants large batches, the more so because pages on disk are not merged.
    return min(vram // 32, ram // 24, _MAX_GPU_BATCH_BYTES)


def _list_node_limits(workload: Workload, memory_limit: int) -> list[int | None]:
    """Return the values of ``max_cached_hist_node`` to try, the preferred one first.

    Without a limit, deep trees on a wide table would run out of memory many rounds into the run.
    """
    if workload.trees.cached_nodes is not None:
        return [workload.trees.cached_nodes]

    nodes = histograms.count_nodes(workload.trees, workload.train.rows)
    minimal = max(1, min(nodes // 2, histograms.MIN_CACHED_NODES))
    affordable = max(minimal, memory_limit // 4 // histograms.node_bytes(workload))
    if workload.gpu:
        # XGBoost's own limit is low on a GPU, and each node that it drops costs a scan of the matrix.
        return [min(nodes, affordable), minimal]
    return [None if nodes <= affordable else affordable, minimal]


def _choose_host_ratio(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> float:
    """Return the fraction of the matrix that has to leave VRAM. XGBoost's own choice ignores the per-row state."""
    ratio = 0.0
    for load in loads:
        usage = memory.predict_usage(workload, load, tier_config)
        excess = usage.vram - MAX_FILL * load.worker.vram
        ratio = max(ratio, excess / max(1, memory.matrix_bytes(workload, load.table_rows)))
    least_percent = min(100, math.ceil(100 * ratio))
    if not workload.vram_failures:
        return least_percent / 100

    def overflows_host(percent: int) -> bool:
        return not config_fits(workload, loads, replace(tier_config, cache_host_ratio=percent / 100))

    # The prediction was too low, so each failure halves what stays in VRAM, as far as the host has room for the rest.
    target_percent = 100 - (100 - least_percent) // 2**workload.vram_failures
    overflowing_percent = find_smallest(overflows_host, least_percent + 1, target_percent)
    return (target_percent if overflowing_percent is None else overflowing_percent - 1) / 100


def _with_largest_sample(workload: Workload, loads: Sequence[Load], tier_config: TierConfig) -> TierConfig:
    """Return the settings with the largest candidate fraction that fits, or with the smallest if none does."""
    table = workload.train
    leaves = workload.trees.most_leaves
    configs = []
    for fraction in workload.fraction.list_candidates(table.rows, leaves):
        schedule = workload.schedule or RedrawSchedule.choose(
            outputs=workload.trees.outputs, rows_per_leaf=fraction * table.rows / leaves, columns=len(table.features)
        )
        configs.append(replace(tier_config, resampling=Resampling(fraction, schedule)))
    first_fitting = find_smallest(lambda index: config_fits(workload, loads, configs[index]), 0, len(configs) - 1)
    return configs[-1 if first_fitting is None else first_fitting]


def _count_matrix_rows(load: Load, tier_config: TierConfig) -> int:
    """Return the rows of the largest matrix that a rank gives to XGBoost."""
    if tier_config.resampling is None:
        return max(load.table_rows)
    return math.ceil(tier_config.resampling.fraction * load.table_rows[0])


def _describe_memory_shortfall(workload: Workload, load: Load, tier_config: TierConfig, usage: Usage) -> str | None:
    worker = load.worker
    for memory_name, needed, limit in (("VRAM", usage.vram, worker.vram), ("RAM", usage.ram, worker.ram)):
        if needed <= MAX_FILL * limit:
            continue

        if tier_config.resampling is None:
            purpose = f"{load.table_rows[0]:,} rows"
        else:
            purpose = f"a sample of {_count_matrix_rows(load, tier_config):,} rows"
        # With the matrix on disk, the per-row state explains why the job still does not fit.
        if tier_config.tier == "disk" and memory_name == ("VRAM" if workload.gpu else "RAM"):
            purpose += f" ({format_size(row_state.total_bytes(workload, load.table_rows))} of it per-row state)"
        return (
            f"worker {worker.name} needs {format_size(needed / MAX_FILL)} of {memory_name} for {purpose}, "
            f"and has {format_size(limit)}"
        )
    return None
