"""On the driver, finding and freeing the workers' spills, which may be left from an earlier attempt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from daskgbm.cluster.pool import WorkerPool
from daskgbm.data.source import Source
from daskgbm.streaming.worker_spill import free_spill, list_spilled_splits


def find_spill_owners(pool: WorkerPool, sources: Sequence[Source]) -> list[Mapping[int, str]]:
    """Return, for each dataset, the address of a worker that has a copy of each spilled split, by the split's index."""
    owners: defaultdict[int, dict[int, str]] = defaultdict(dict)
    if any(source.needs_spill for source in sources):
        for worker, splits in zip(pool.workers, pool.run_on_all(list_spilled_splits, None), strict=True):
            for key, split_index in splits:
                owners[key][split_index] = worker.address
    return [owners[key] for key in range(len(sources))]


def free_spills(pool: WorkerPool) -> bool:
    """Free all workers' spills, and return whether any of them held a split."""
    return any(pool.run_on_all(free_spill, None))
