"""The settings that a tier could take, and whether they fit the workers."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from daskgbm.planning import memory
from daskgbm.planning.inputs import Workload
from daskgbm.planning.memory import MIB, Resampling, TierConfig
from daskgbm.planning.sampling import rounds_per_sample
from daskgbm.planning.shards import Shard
from daskgbm.text import format_size

#: The share of a limit that a plan may fill. The rest covers the error of the prediction.
HEADROOM = 0.9
#: The share that a rank may fill if the draw gives it more rows than its part.
_CRAMMED = 0.95
_MOST_ROWS = 2**32 - 1
_SMALLEST_BATCH_BYTES = 2 * MIB


def candidate_configs(work: Workload, shards: Sequence[Shard], tier: str) -> Iterator[TierConfig]:
    """A tier's settings, the preferred ones first."""
    ram, vram = (min(getattr(shard.worker, name) for shard in shards) for name in ("ram", "vram"))
    rows = max(max(shard.rows) for shard in shards)
    # A GPU wants large batches, the more so as pages on disk are not merged.
    usual = min(vram // 32, ram // 24, 1024 * MIB) if work.gpu else memory.batch_bytes(ram)
    widest = max(work.batch_row_bytes, *(table.row_bytes for table in (work.train, *work.evals)))
    if tier == "sampled":  # Pages are dense, and worked on by the CPU.
        widest, usual = max(widest, 4 * len(work.train.features), 64 * work.trees.outputs), memory.batch_bytes(ram)
    if tier in ("memory", "sampled") and not work.gpu:
        usual = math.ceil(memory.cpu_batch_rows(widest, ram) * widest)
    scales = [0.5**halvings for halvings in range(max(1, (usual // _SMALLEST_BATCH_BYTES).bit_length()))]
    if tier == "disk" and not work.gpu:
        scales += [2, 4, 8, 16]  # A batch is then a page, and each page has a cost of its own.
    row_bytes = memory.cache_row_bytes(work) if tier == "disk" else 0
    for scale in scales:
        batch_rows = min(rows, max(1, int(scale * usual / widest)))
        for nodes in _node_limits(work, rows, vram if work.gpu else ram):
            tier_config = TierConfig(tier, batch_rows, nodes, cache_row_bytes=row_bytes)
            if tier == "host":
                tier_config = replace(tier_config, page_bytes=int(scale * vram) // 32)
                tier_config = replace(tier_config, cache_host_ratio=_host_ratio(work, shards, tier_config))
            yield _largest_sample(work, shards, tier_config) if tier == "sampled" else tier_config


def _largest_sample(work: Workload, shards: Sequence[Shard], tier_config: TierConfig) -> TierConfig:
    """That fits, or else the smallest."""
    fractions, rounds = work.fraction.candidates(work.train.rows), rounds_per_sample(work.trees.outputs)
    options = [replace(tier_config, resampling=Resampling(fraction, rounds)) for fraction in fractions]
    place = find_smallest(lambda place: not describe_shortfall(work, shards, options[place]), 0, len(options) - 1)
    return options[-1 if place is None else place]


def find_fitting_config(work: Workload, shards: Sequence[Shard], tier: str) -> TierConfig | None:
    return next(
        (
            tier_config
            for tier_config in candidate_configs(work, shards, tier)
            if not describe_shortfall(work, shards, tier_config)
        ),
        None,
    )


def footprint(work: Workload, shards: Sequence[Shard], tier_config: TierConfig) -> int:
    usages = (memory.predict_usage(work, shard.worker, shard.rows, tier_config) for shard in shards)
    return max(used.ram + used.vram for used in usages)


def _node_limits(work: Workload, rows: int, budget: int) -> list[int | None]:
    """Limits on the histogram cache: deep trees on a wide table would else run out of memory rounds later."""
    if work.trees.cached_nodes is not None:
        return [work.trees.cached_nodes]
    nodes = memory.max_histogram_nodes(work.trees, rows)
    frugal = max(1, min(nodes // 2, memory.FEWEST_CACHED_NODES))
    affordable = max(frugal, budget // 4 // memory.node_bytes(work))
    if work.gpu:  # XGBoost's own limit there is low, and each node that it drops costs a scan of the matrix.
        return [min(nodes, affordable), frugal]
    return [None if nodes <= affordable else affordable, frugal]


def _host_ratio(work: Workload, shards: Sequence[Shard], tier_config: TierConfig) -> float:
    """Return the share of the matrix that has to leave VRAM. XGBoost's own choice ignores the per-row state."""
    ratio = 0.0
    for shard in shards:
        excess = memory.predict_usage(work, shard.worker, shard.rows, tier_config).vram - HEADROOM * shard.worker.vram
        ratio = max(ratio, excess / max(1, memory.matrix_bytes(work, shard.rows)))
    least_percent = min(100, math.ceil(100 * ratio))
    if not work.vram_failures:
        return least_percent / 100

    # The prediction was too low, so each failure halves what stays in VRAM, as far as the host has room for the rest.
    def overflows_host(percent: int) -> bool:
        return describe_shortfall(work, shards, replace(tier_config, cache_host_ratio=percent / 100)) is not None

    wanted_percent = 100 - (100 - least_percent) // 2**work.vram_failures
    too_many = find_smallest(overflows_host, least_percent + 1, wanted_percent)
    return (wanted_percent if too_many is None else too_many - 1) / 100


def describe_shortfall(work: Workload, shards: Sequence[Shard], tier_config: TierConfig) -> str | None:
    """What does not fit, if anything."""
    disks: Counter[str] = Counter()
    for shard in shards:
        worker, rows = shard.worker, shard.rows[0]
        held = max(shard.rows) if tier_config.resampling is None else math.ceil(tier_config.resampling.fraction * rows)
        if held > _MOST_ROWS:
            return f"worker {worker.name} would have {held:,} rows, and XGBoost takes {_MOST_ROWS:,}"
        used = memory.predict_usage(work, worker, shard.rows, tier_config)
        for kind, need, limit in (("VRAM", used.vram, worker.vram), ("RAM", used.ram, worker.ram)):
            if need > HEADROOM * limit:
                state = format_size(memory.row_state_bytes(work, shard.rows))
                part = f" ({state} of it per-row state)" * (tier_config.tier == "disk" and (kind == "VRAM") == work.gpu)
                what = f"a sample of {held:,}" if tier_config.resampling else f"{rows:,}"
                return (
                    f"worker {worker.name} needs {format_size(need / HEADROOM)} of {kind} for {what} rows{part}, "
                    f"and has {format_size(limit)}"
                )
        disks[worker.disk] += used.disk
    for worker in (shard.worker for shard in shards):
        if disks[worker.disk] > HEADROOM * worker.disk_free:
            return (
                f"worker {worker.name} needs {format_size(disks[worker.disk] / HEADROOM)} on the scratch disk of "
                f"{worker.scratch}, which has {format_size(worker.disk_free)} free"
            )
    return None


def find_smallest(enough: Callable[[int], bool], low: int, high: int) -> int | None:
    if low > high or not enough(high):
        return None
    return bisect.bisect_left(range(high), True, lo=low, key=enough)


def with_sample_limits(work: Workload, shards: Sequence[Shard], tier_config: TierConfig) -> TierConfig:
    if (resampling := tier_config.resampling) is None:
        return tier_config

    def room(shard: Shard) -> int:
        def too_many(rows: int) -> bool:
            more = replace(tier_config, resampling=replace(resampling, fraction=rows / shard.rows[0]))
            used = memory.predict_usage(work, shard.worker, shard.rows, more)
            return used.ram > _CRAMMED * shard.worker.ram or used.vram > _CRAMMED * shard.worker.vram

        return min(find_smallest(too_many, 1, shard.rows[0]) or shard.rows[0], _MOST_ROWS)

    return replace(tier_config, resampling=replace(resampling, max_sample_rows=tuple(map(room, shards))))
