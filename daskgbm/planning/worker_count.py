"""Finding the fewest workers with which a job fits a tier."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskgbm.planning.inputs import Load, WorkerResources, Workload
from daskgbm.planning.search import find_fitting_config, find_smallest
from daskgbm.planning.shards import count_largest_share

#: The most workers that a plan is made for.
MAX_WORKERS = 2**14


def find_fewest_workers(workload: Workload, workers: Sequence[WorkerResources], tier: str) -> int | None:
    """Return how many workers the tier needs, if each is like the smallest of these, or ``None`` if no number fits."""
    worker = _find_smallest_resources(workers)
    split_rows_by_table = [
        np.array([rows for _, rows in sorted(table.split_rows.items()) if rows], np.int64) for table in workload.tables
    ]

    def is_enough(worker_count: int) -> bool:
        table_rows = tuple(count_largest_share(split_rows, worker_count) for split_rows in split_rows_by_table)
        return find_fitting_config(workload, [Load(worker, table_rows, worker_count)], tier) is not None

    # A lone worker needs no buffer for the allreduce, so it may fit where two workers do not.
    if is_enough(1):
        return 1
    if workload.single_worker_reason:
        return None
    return find_smallest(is_enough, 2, min(len(split_rows_by_table[0]), MAX_WORKERS))


def _find_smallest_resources(workers: Sequence[WorkerResources]) -> WorkerResources:
    """Return a worker with the least free RAM, the least VRAM and the smallest share of a disk among these."""
    workers_by_disk = Counter(worker.disk for worker in workers)
    return replace(
        min(workers, key=lambda worker: worker.ram - worker.ram_in_use),
        vram=min(worker.vram for worker in workers),
        disk_free=min(worker.disk_free // workers_by_disk[worker.disk] for worker in workers),
    )
