"""How many bytes a tier reads for each tree: from the scratch disk, or for ``host`` from host memory."""

from daskgbm.planning import memory
from daskgbm.planning.inputs import Workload
from daskgbm.planning.memory import Resampling, TierConfig


def read_bytes_per_tree(work: Workload, tier_config: TierConfig) -> int:
    """Over all workers, for the training set, if the page cache holds none of it."""
    trees, rows = work.trees, work.train.rows
    if tier_config.resampling is not None:
        return int(rows * _sampled_row_bytes(work, tier_config.resampling) / trees.outputs)
    steps = (
        memory.max_histogram_nodes(trees, rows)
        if trees.lossguide
        else trees.max_depth or memory.max_histogram_nodes(trees, rows).bit_length()
    )
    scans = steps + 1 if work.gpu else 2 * steps + 1
    outside = {"memory": 0, "host": tier_config.cache_host_ratio or 0, "disk": 1}[tier_config.tier]
    return int(scans * outside * rows * memory.table_row_bytes(work.train, work.gpu))


def _sampled_row_bytes(work: Workload, resampling: Resampling) -> float:
    """In a round. The codes are read to draw and to route, and the sample's own thrice."""
    codes, facts = memory.code_row_bytes(work.train), memory.row_metadata_bytes(work, work.train)
    each_sample = (2 + 3 * resampling.fraction) * codes + 2 * facts
    return each_sample / resampling.rounds + facts + 2 * work.trees.outputs * memory.leaf_bytes(work.trees)
