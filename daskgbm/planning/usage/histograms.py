"""The memory that a tree's histograms take on each rank, and the bytes that the ranks exchange to add them up.

Every rank holds the histograms of the whole tree, so their number depends on all ranks' rows together. An argument
``tree_rows`` is the number of rows that a tree grows on.
"""

from daskgbm.planning.inputs import TreeShape, Workload

#: On the CPU XGBoost splits 256 nodes at a time, so this many histograms exist whatever the cache's limit.
MIN_CACHED_NODES = 512

#: XGBoost splits this many nodes at once on a GPU. Their children's histograms exist whatever the cache's limit.
_GPU_NODES_AT_ONCE = 1024
#: XGBoost's default ``max_cached_hist_node`` on the CPU.
_CPU_DEFAULT_CACHED_NODES = 2**16
#: A histogram has a gradient and a hessian for each bin, of 64 bits each.
_BIN_BYTES = 16


def node_bytes(workload: Workload) -> int:
    """Return the size of one node's histogram."""
    return _BIN_BYTES * workload.train.total_bins * workload.trees.outputs_per_tree


def count_nodes(trees: TreeShape, tree_rows: int) -> int:
    """Return how many nodes of one tree can have a histogram. The nodes of the deepest level have none."""
    all_nodes = 2 * min(trees.most_leaves, tree_rows)
    return max(1, min(all_nodes, 1 << trees.max_depth if trees.max_depth else all_nodes))


def count_splits_at_once(trees: TreeShape, tree_rows: int) -> int:
    """Return the most nodes that the CPU splits in one pass over the rows."""
    if trees.lossguide:
        return 1
    return max(1, min(count_nodes(trees, tree_rows) // 2, MIN_CACHED_NODES // 2))


def cpu_bytes(workload: Workload, tree_rows: int, cached_nodes: int | None, *, threads: int, ranks: int) -> int:
    """Return the peak size of one tree's histograms on the CPU, with ``cached_nodes`` as ``max_cached_hist_node``."""
    nodes = count_nodes(workload.trees, tree_rows)
    limit = cached_nodes or _CPU_DEFAULT_CACHED_NODES
    new_nodes = min(nodes // 2, MIN_CACHED_NODES)
    cached = min(nodes, max(limit, new_nodes))

    # The allreduce receives one rank's part of the new histograms into a buffer. Of two siblings only one is built,
    # unless their parent's histogram has left the cache.
    built_at_once = new_nodes if limit < nodes else new_nodes / 2
    received = built_at_once / ranks if ranks > 1 else 0
    # A thread that shares a node with another thread has a histogram of its own.
    return int((cached + received + threads) * node_bytes(workload))


def gpu_bytes(workload: Workload, tree_rows: int, cached_nodes: int | None) -> int:
    """Return the peak size of one tree's histograms on a GPU, with ``cached_nodes`` as ``max_cached_hist_node``."""
    nodes = count_nodes(workload.trees, tree_rows)
    cached = min(nodes, cached_nodes or nodes)
    # The cache grows by copying itself. Nodes that it has no room for go to a second buffer.
    overflow = min(nodes // 2, 2 * _GPU_NODES_AT_ONCE) if cached < nodes else 0
    return (cached + max(cached // 2, overflow)) * node_bytes(workload)


def sent_bytes_per_tree(workload: Workload, tree_rows: int, cached_nodes: int | None, ranks: int) -> int:
    """Return the most that each rank sends to its peers for one tree. It receives as much."""
    nodes = count_nodes(workload.trees, tree_rows)
    # A sibling's histogram is found by subtraction, as long as the parent's is in the cache.
    built = max(1, nodes // 2) if nodes <= (cached_nodes or _CPU_DEFAULT_CACHED_NODES) else nodes
    # XGBoost's ring allreduce sends one rank's part of the data in each step. The parts are added up in one step fewer
    # than there are ranks, and handed out in as many steps as there are ranks.
    steps = 2 * ranks - 1 if ranks > 1 else 0
    return steps * built * node_bytes(workload) // ranks
