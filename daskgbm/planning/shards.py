"""Deciding which worker gets which split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from daskgbm.planning.inputs import TableShape, WorkerResources, Workload

#: The busiest worker may get this many times the rows, if that spares reading spilled splits from their source again.
_MAX_LOCALITY_COST = 1.1


@dataclass(frozen=True)
class Shard:
    """One rank's part of the data. Each tuple has an item for the training set, and then one for each eval set."""

    worker: WorkerResources
    splits: tuple[tuple[int, ...], ...]
    rows: tuple[int, ...]


def make_shards(workload: Workload, workers: Sequence[WorkerResources]) -> tuple[Shard, ...]:
    """Return a shard for each worker that becomes a rank. With too few splits, some workers get none."""

    def assign_table(table: TableShape, ranks: Sequence[WorkerResources]) -> dict[str, list[int]]:
        preferred_addresses = {
            split: workers[index].address for split, index in table.preferred_workers.items() if index < len(workers)
        }
        return assign_splits(table.split_rows, [worker.address for worker in ranks], preferred_addresses)

    ranks = list(workers)
    if workload.single_worker_reason:
        ranks = [max(workers, key=lambda worker: (worker.vram, worker.ram))]

    while True:
        train_assignment = assign_table(workload.train, ranks)
        # XGBoost gives wrong answers if a rank has no training rows.
        ranks = [worker for worker in ranks if train_assignment[worker.address]]
        assignments = [train_assignment, *(assign_table(table, ranks) for table in workload.evals)]

        # XGBoost's ranking metrics count a rank with no rows as a perfect query, so ranking tries again with fewer.
        ranks_with_rows = min(sum(map(bool, assignment.values())) for assignment in assignments)
        if not workload.grouped or ranks_with_rows == len(ranks):
            return tuple(_make_shard(workload, worker, assignments) for worker in ranks)
        ranks = ranks[:ranks_with_rows]


def assign_splits(
    rows: Mapping[int, int], workers: Sequence[str], preferred_workers: Mapping[int, str] | None = None
) -> dict[str, list[int]]:
    """Give each split that has rows to one worker, balanced by rows, and return each worker's splits.

    A worker's splits are adjacent, so that it decodes the beginning of a shared file only once. If giving every split
    to its preferred worker is nearly as well balanced, that is done instead.
    """
    splits = sorted(split for split, count in rows.items() if count)
    owner_indices = _find_owners(np.array([rows[split] for split in splits], np.int64), len(workers))
    owners = {split: workers[index] for split, index in zip(splits, owner_indices.tolist(), strict=True)}

    if preferred_workers and splits and {preferred_workers.get(split) for split in splits} <= set(workers):
        preferred_owners = {split: preferred_workers[split] for split in splits}
        if _compute_max_load(preferred_owners, rows) <= _MAX_LOCALITY_COST * _compute_max_load(owners, rows):
            owners = preferred_owners

    splits_by_worker: dict[str, list[int]] = {worker: [] for worker in workers}
    for split, owner in owners.items():
        splits_by_worker[owner].append(split)
    return splits_by_worker


def count_largest_share(split_rows: NDArray[np.int64], worker_count: int) -> int:
    """Return the rows that `assign_splits` gives to the busiest worker, given each split's rows in order."""
    owners = _find_owners(split_rows, worker_count)
    return int(np.bincount(owners, split_rows, minlength=1).max())


def rebalance(rows: Mapping[int, int], workers: Sequence[str], holders: Mapping[int, str]) -> dict[int, str]:
    """Return a preferred worker for each split, given the workers that already hold the splits.

    A split stays with its holder, unless the holder has too many rows or is not among ``workers``.
    """
    even_load = sum(rows.values()) / len(workers)
    loads = dict.fromkeys(workers, 0)

    preferred_workers = {}
    for split in sorted(rows):
        holder = holders[split]
        if holder in loads and loads[holder] + rows[split] / 2 <= even_load:
            preferred_workers[split] = holder
            loads[holder] += rows[split]

    for split in sorted(rows.keys() - preferred_workers.keys()):
        least_loaded = min(loads, key=loads.__getitem__)
        preferred_workers[split] = least_loaded
        loads[least_loaded] += rows[split]
    return preferred_workers


def _find_owners(split_rows: NDArray[np.int64], worker_count: int) -> NDArray[np.int64]:
    """Return for each split the index of the worker whose even share of the rows holds the split's middle row."""
    doubled_middles = 2 * np.cumsum(split_rows) - split_rows
    owners: NDArray[np.int64] = doubled_middles * worker_count // (2 * split_rows.sum())
    return owners


def _make_shard(workload: Workload, worker: WorkerResources, assignments: Sequence[Mapping[str, list[int]]]) -> Shard:
    splits_by_table = tuple(tuple(assignment[worker.address]) for assignment in assignments)
    rows_by_table = tuple(
        sum(table.split_rows[split] for split in splits)
        for table, splits in zip(workload.tables, splits_by_table, strict=True)
    )
    return Shard(worker, splits_by_table, rows_by_table)


def _compute_max_load(owners: Mapping[int, str], rows: Mapping[int, int]) -> int:
    """Return the number of rows of the worker that has the most."""
    loads: Counter[str] = Counter()
    for split, owner in owners.items():
        loads[owner] += rows[split]
    return max(loads.values())
