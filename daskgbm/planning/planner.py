"""Choosing the tier, the batch size and the shards, or refusing with what would fit."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from daskgbm.errors import InputError, counted, size
from daskgbm.planning import memory
from daskgbm.planning.facts import Resources, TableShape, Workload
from daskgbm.planning.memory import MIB, Tuning, Usage
from daskgbm.planning.plan import Plan, WorkerPlan
from daskgbm.planning.shards import share_out

TIERS = ("auto", "memory", "host", "disk")
#: The share of a limit that a plan may fill. The rest covers the error of the prediction.
HEADROOM = 0.9
_MOST_ROWS = 2**32 - 1
_SMALLEST_BATCH_BYTES = 2 * MIB


@dataclass(frozen=True)
class Shard:
    """One rank's splits and rows: of the training set, then of each eval set."""

    worker: Resources
    splits: tuple[tuple[int, ...], ...]
    rows: tuple[int, ...]


@dataclass(frozen=True)
class Schedule:
    """A plan, with what the ranks need to carry it out."""

    plan: Plan
    shards: tuple[Shard, ...]
    tuning: Tuning


def schedule(work: Workload, workers: Sequence[Resources], tier: str = "auto", thrift: int = 0) -> Schedule:
    """The fastest exact way to train within every worker's limits.

    ``thrift`` is how often a worker has run out of memory all the same. The plan is then so many tiers lower, and
    the leanest of its tier.
    """
    shards = _shards(work, workers)
    tiers: tuple[str, ...]
    if tier == "auto":
        tiers = ("memory", "host", "disk") if work.gpu else ("memory", "disk")
    else:
        tiers = ("memory" if tier == "host" and not work.gpu else tier,)
    reason = "as asked." if tiers[0] == tier else "on the CPU, the host tier is the memory tier."
    if tier == "auto":
        reason = f"the binned matrix fits in {'VRAM' if work.gpu else 'RAM'}."
    if thrift and tier == "auto":
        tiers, reason = tiers[min(thrift, len(tiers) - 1) :], "a worker ran out of memory."
    for candidate in tiers:
        tunings = list(_tunings(work, shards, candidate))
        for tuning in sorted(tunings, key=partial(_footprint, work, shards)) if thrift else tunings:
            if _shortfall(work, shards, tuning) is None:
                return Schedule(_plan(work, workers, shards, tuning, reason), shards, tuning)
        least = min(tunings, key=partial(_footprint, work, shards))
        reason = f"in the {candidate} tier, {_shortfall(work, shards, least)}."
    raise InputError(f"Cannot fit: {reason}\n{_remedies(work, shards, tiers)}")


def _shards(work: Workload, workers: Sequence[Resources]) -> tuple[Shard, ...]:
    def homes(table: TableShape) -> dict[int, str]:
        return {split: workers[place].address for split, place in table.homes.items() if place < len(workers)}

    ranks = [max(workers, key=lambda worker: (worker.vram, worker.ram))] if work.alone else list(workers)
    while True:
        train = share_out(work.train.split_rows, [worker.address for worker in ranks], homes(work.train))
        # XGBoost gives wrong answers if a rank has no training rows.
        ranks = [worker for worker in ranks if train[worker.address]]
        addresses = [worker.address for worker in ranks]
        shares = [train, *(share_out(table.split_rows, addresses, homes(table)) for table in work.evals)]
        # Its ranking metrics count a rank with no rows as a perfect query.
        filled = min(sum(map(bool, share.values())) for share in shares)
        if not work.grouped or filled == len(ranks):
            break
        ranks = ranks[:filled]
    shards = []
    for worker in ranks:
        splits = tuple(tuple(share[worker.address]) for share in shares)
        tables = zip((work.train, *work.evals), splits, strict=True)
        shards.append(Shard(worker, splits, tuple(sum(table.split_rows[i] for i in own) for table, own in tables)))
    return tuple(shards)


def _tunings(work: Workload, shards: Sequence[Shard], tier: str) -> Iterator[Tuning]:
    """A tier's settings, the preferred ones first."""
    ram, vram = (min(getattr(shard.worker, name) for shard in shards) for name in ("ram", "vram"))
    rows = max(max(shard.rows) for shard in shards)
    # A GPU wants large batches, the more so as pages on disk are not merged.
    usual = min(vram // 32, ram // 24, 1024 * MIB) if work.gpu else memory.batch_bytes(ram)
    widest = max(work.batch_row_bytes, *(table.row_bytes for table in (work.train, *work.evals)))
    if tier == "memory" and not work.gpu:
        usual = math.ceil(memory.brisk_rows(widest, ram) * widest)
    scales = [0.5**halvings for halvings in range(max(1, (usual // _SMALLEST_BATCH_BYTES).bit_length()))]
    if tier == "disk" and not work.gpu:
        scales += [2, 4, 8, 16]  # A batch is then a page, and each page has a cost of its own.
    row_bytes = memory.cache_row_bytes(work) if tier == "disk" else 0
    for scale in scales:
        batch_rows = min(rows, max(1, int(scale * usual / widest)))
        for nodes in _node_limits(work, rows, vram if work.gpu else ram):
            tuning = Tuning(tier, batch_rows, nodes, cache_row_bytes=row_bytes)
            if tier == "host":
                tuning = replace(tuning, page_bytes=int(scale * vram) // 32)
                tuning = replace(tuning, cache_host_ratio=_host_ratio(work, shards, tuning))
            yield tuning


def _footprint(work: Workload, shards: Sequence[Shard], tuning: Tuning) -> int:
    usages = (memory.usage(work, shard.worker, shard.rows, tuning) for shard in shards)
    return max(used.ram + used.vram for used in usages)


def _node_limits(work: Workload, rows: int, budget: int) -> list[int | None]:
    """Limits on the histogram cache: deep trees on a wide table would else run out of memory rounds later."""
    if work.trees.cached_nodes is not None:
        return [work.trees.cached_nodes]
    nodes = memory.most_nodes(work.trees, rows)
    frugal = max(1, min(nodes // 2, memory.FEWEST_CACHED_NODES))
    affordable = max(frugal, budget // 4 // memory.node_bytes(work))
    return [None if nodes <= affordable else affordable, frugal]


def _host_ratio(work: Workload, shards: Sequence[Shard], tuning: Tuning) -> float:
    """The least share of the matrix that has to leave VRAM. XGBoost's own choice ignores the per-row state."""
    ratio = 0.0
    for shard in shards:
        excess = memory.usage(work, shard.worker, shard.rows, tuning).vram - HEADROOM * shard.worker.vram
        ratio = max(ratio, excess / max(1, memory.matrix_bytes(work, shard.rows)))
    return min(1.0, math.ceil(100 * ratio) / 100)


def _shortfall(work: Workload, shards: Sequence[Shard], tuning: Tuning) -> str | None:
    """What does not fit, if anything."""
    disks: Counter[str] = Counter()
    for shard in shards:
        worker, rows = shard.worker, shard.rows[0]
        if max(shard.rows) > _MOST_ROWS:
            return f"worker {worker.name} would have {max(shard.rows):,} rows, and XGBoost takes {_MOST_ROWS:,}"
        used = memory.usage(work, worker, shard.rows, tuning)
        for kind, need, limit in (("VRAM", used.vram, worker.vram), ("RAM", used.ram, worker.ram)):
            if need > HEADROOM * limit:
                state = size(memory.row_state_bytes(work, shard.rows))
                part = f" ({state} of it per-row state)" * (tuning.tier == "disk" and (kind == "VRAM") == work.gpu)
                return (
                    f"worker {worker.name} needs {size(need / HEADROOM)} of {kind} for {rows:,} rows{part}, "
                    f"and has {size(limit)}"
                )
        disks[worker.disk] += used.disk
    for worker in (shard.worker for shard in shards):
        if disks[worker.disk] > HEADROOM * worker.disk_free:
            return (
                f"worker {worker.name} needs {size(disks[worker.disk] / HEADROOM)} on the scratch disk of "
                f"{worker.scratch}, which has {size(worker.disk_free)} free"
            )
    return None


def _remedies(work: Workload, shards: Sequence[Shard], tiers: Sequence[str]) -> str:
    """Changes of which each, on its own, makes a plan fit."""

    def fits(changed: Sequence[Shard], among: Sequence[str] = tiers) -> bool:
        return any(not _shortfall(work, changed, t) for tier in among for t in _tunings(work, changed, tier))

    def given(**limits: int) -> list[Shard]:
        return [replace(shard, worker=replace(shard.worker, **limits)) for shard in shards]  # type: ignore[arg-type]

    def spread(count: int) -> list[Shard]:
        rows = tuple(math.ceil(1.05 * table.rows / count) for table in (work.train, *work.evals))
        return [replace(shard, rows=rows) for shard in shards]

    remedies = []
    if "disk" not in tiers and fits(shards, ["disk"]):
        remedies.append("train with --tier disk")
    if not work.alone and (count := _least(lambda count: fits(spread(count)), len(shards) + 1, 1024)):
        remedies.append(f"use at least {counted(count, 'worker')} of this size")
    for option, name in (("--memory-limit", "ram"), ("--device-memory-limit", "vram"))[: 1 + work.gpu]:
        if steps := _least(lambda steps: fits(given(**{name: steps * 64 * MIB})), 1, 2**20):  # noqa: B023
            amount = f"{steps * 64}MiB" if steps < 64 else f"{math.ceil(steps / 16)}GiB"
            remedies.append(f"raise {option} to {amount}")
    if fits(given(disk_free=2**62)):
        remedies.append("point --scratch at a larger disk")
    advice = ", or ".join(remedies or ["use more or larger workers, fewer features or a lower max_depth"])
    return f"{advice[0].upper()}{advice[1:]}." + (f" One worker has all rows: {work.alone}." if work.alone else "")


def _least(enough: Callable[[int], bool], low: int, high: int) -> int | None:
    if low > high or not enough(high):
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle + 1, high)
    return high


def _plan(work: Workload, workers: Sequence[Resources], shards: Sequence[Shard], tuning: Tuning, reason: str) -> Plan:
    ranks = {shard.worker.address: shard for shard in shards}
    rows = []
    for worker in workers:
        shard = ranks.get(worker.address)
        used = memory.usage(work, worker, shard.rows, tuning) if shard else Usage(worker.ram_in_use, 0, 0)
        count = shard.rows[0] if shard else 0
        rows.append(
            WorkerPlan(worker.name, count, used.ram, used.vram, used.disk, worker.ram, worker.vram, worker.scratch)
        )
    device = "cuda" if work.gpu else "cpu"
    share = tuning.cache_host_ratio
    notes: tuple[str, ...] = () if share is None else (f"{share:.0%} of the matrix stays in host memory.",)
    notes += (f"One worker trains on all rows: {work.alone}.",) if work.alone and len(workers) > 1 else ()
    return Plan(tuning.tier, reason, device, work.train.rows, 0, tuning.batch_rows, tuple(rows), notes=notes)
