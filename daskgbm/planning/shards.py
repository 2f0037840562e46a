"""Which worker gets which split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from daskgbm.planning.inputs import TableShape, WorkerResources, Workload

#: How much longer the slowest worker may take, to spare reading spilled splits from their source again.
_HOME_SLACK = 1.1


@dataclass(frozen=True)
class Shard:
    """One rank's splits and rows: of the training set, then of each eval set."""

    worker: WorkerResources
    splits: tuple[tuple[int, ...], ...]
    rows: tuple[int, ...]


def make_shards(work: Workload, workers: Sequence[WorkerResources]) -> tuple[Shard, ...]:
    def preferred_workers(table: TableShape) -> dict[int, str]:
        return {
            split: workers[place].address for split, place in table.preferred_workers.items() if place < len(workers)
        }

    ranks = [max(workers, key=lambda worker: (worker.vram, worker.ram))] if work.single_worker_reason else list(workers)
    while True:
        train = assign_splits(
            work.train.split_rows, [worker.address for worker in ranks], preferred_workers(work.train)
        )
        # XGBoost gives wrong answers if a rank has no training rows.
        ranks = [worker for worker in ranks if train[worker.address]]
        addresses = [worker.address for worker in ranks]
        shares = [
            train,
            *(assign_splits(table.split_rows, addresses, preferred_workers(table)) for table in work.evals),
        ]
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


def assign_splits(
    rows: Mapping[int, int], workers: Sequence[str], preferred_workers: Mapping[int, str] | None = None
) -> dict[str, list[int]]:
    """Give each split that has rows to one worker, balanced by rows.

    A worker's splits adjoin, so that it decodes the beginning of a shared file only once. Splits stay at
    their ``homes`` while that is nearly as even.
    """
    splits = sorted(split for split, count in rows.items() if count)
    total, before, owners = sum(rows.values()), 0, {}
    for split in splits:
        # The worker whose even share holds the split's middle row.
        owners[split] = workers[(2 * before + rows[split]) * len(workers) // (2 * total)]
        before += rows[split]
    if preferred_workers and splits and {preferred_workers.get(split) for split in splits} <= set(workers):
        at_home = {split: preferred_workers[split] for split in splits}
        if _heaviest(at_home, rows) <= _HOME_SLACK * _heaviest(owners, rows):
            owners = at_home
    shards: dict[str, list[int]] = {worker: [] for worker in workers}
    for split, owner in owners.items():
        shards[owner].append(split)
    return shards


def _heaviest(owners: Mapping[int, str], rows: Mapping[int, int]) -> int:
    loads: Counter[str] = Counter()
    for split, owner in owners.items():
        loads[owner] += rows[split]
    return max(loads.values())


def rebalance(rows: Mapping[int, int], workers: Sequence[str], holders: Mapping[int, str]) -> dict[int, str]:
    """Homes for splits that some worker holds already. A split leaves its holder only if that has too many."""
    even, loads, preferred_workers = sum(rows.values()) / len(workers), dict.fromkeys(workers, 0), {}
    for split in sorted(rows):
        if (holder := holders[split]) in loads and loads[holder] + rows[split] / 2 <= even:
            preferred_workers[split], loads[holder] = holder, loads[holder] + rows[split]
    for split in sorted(rows.keys() - preferred_workers.keys()):
        preferred_workers[split] = lightest = min(loads, key=loads.__getitem__)
        loads[lightest] += rows[split]
    return preferred_workers
