"""How many bytes a tier reads for each tree: from the scratch disk, or for the ``host`` tier from host memory."""

from daskgbm.planning import memory
from daskgbm.planning.inputs import Workload
from daskgbm.planning.memory import Resampling, TierConfig


def read_bytes_per_tree(workload: Workload, tier_config: TierConfig) -> int:
    """Return what all workers together read of the training set for one tree, if the page cache holds none of it."""
    trees = workload.trees
    rows = workload.train.rows
    if tier_config.resampling is not None:
        return int(rows * _sampled_row_bytes_per_round(workload, tier_config.resampling) / trees.outputs)

    # A tree grows by one node at each step with `lossguide`, and otherwise by one level.
    nodes = memory.max_histogram_nodes(trees, rows)
    steps = nodes if trees.lossguide else (trees.max_depth or nodes.bit_length())
    scans = steps + 1 if workload.gpu else 2 * steps + 1
    fraction_read = {"memory": 0, "host": tier_config.cache_host_ratio or 0, "disk": 1}[tier_config.tier]
    return int(scans * fraction_read * rows * memory.table_row_bytes(workload.train, workload.gpu))


def _sampled_row_bytes_per_round(workload: Workload, resampling: Resampling) -> float:
    codes = memory.code_row_bytes(workload.train)
    metadata = memory.row_metadata_bytes(workload, workload.train)
    leaves = workload.trees.outputs * memory.leaf_bytes(workload.trees)
    # All codes are read twice, to draw a sample and to assign leaves. The sample's own codes are read three times.
    per_sample = (2 + 3 * resampling.fraction) * codes + 2 * metadata
    return per_sample / resampling.schedule.max_rounds + metadata + 2 * leaves
