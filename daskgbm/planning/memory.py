"""Predicting how much RAM, VRAM and disk one rank takes.

docs/reference/memory-and-tiers.md gives the origin of each figure. Sizes are in bytes. An argument ``table_rows`` is a
rank's number of rows of the training set, and then of each eval set.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from daskgbm.planning import ellpack
from daskgbm.planning.inputs import FeatureShape, TableShape, TreeShape, WorkerResources, Workload
from daskgbm.planning.sampling import RedrawSchedule

MIB = 2**20

#: How many pages the sampled tier has on a GPU at once.
GPU_PAGES_SCANNED_AT_ONCE = 2
#: AUC takes this many rows at a time on a GPU.
GPU_AUC_CHUNK_ROWS = 2**20
#: On the CPU XGBoost expands 256 nodes at a time, so this many histograms exist whatever the cache's limit.
MIN_CACHED_NODES = 512

#: Code, thread stacks and allocator slack that appear only once a worker reads and trains.
_WARM_UP_BYTES = 64 * MIB
#: Kernels that are loaded on first use, and XGBoost's small buffers. NCCL's share is measured, and not part of this.
_CUDA_RESERVE_BYTES = 64 * MIB
#: A batch on the CPU is no larger than the larger of these two.
_CPU_BATCH_BYTES = 8 * MIB
_CPU_BATCH_ROWS = 2**16
#: One batch is being decoded, one is waiting, and one is in use.
_BATCHES_IN_FLIGHT = 3
#: On a GPU one batch is being binned, while the next arrives in compact types, is widened, and is made row-major.
_GPU_BATCH_COPIES = 4
#: On the CPU XGBoost holds the page in use and reads three ahead.
_CPU_PAGES_IN_FLIGHT = 4
#: On a GPU every paged matrix, an eval set's too, keeps buffers for this many pages.
_GPU_PAGES_PER_MATRIX = 2
#: XGBoost splits this many nodes at once on a GPU. Their children's histograms exist whatever the cache's limit.
_GPU_NODES_AT_ONCE = 1024
#: XGBoost's default ``max_cached_hist_node`` on the CPU.
_CPU_DEFAULT_CACHED_NODES = 2**16
#: What each page on the CPU keeps, for each node that is split at once. Small pages make deep trees costly.
_PARTITION_BYTES = 10 * 2**10
#: On the CPU XGBoost stores row indices for a column that has a value in a smaller fraction of the rows.
_SPARSE_COLUMN_THRESHOLD = 0.2
#: A histogram has a gradient and a hessian for each bin, of 64 bits each.
_HISTOGRAM_BIN_BYTES = 16
#: The working space for each row of a chunk of the AUC on a GPU.
_AUC_WORKSPACE_ROW_BYTES = 48
#: A rank has fewer than 2**32 rows, so a depth beyond this adds no nodes.
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Resampling:
    """How the sampled tier draws its samples."""

    #: The sample's fraction of the training rows.
    fraction: float
    schedule: RedrawSchedule
    #: The most sampled rows that each rank can hold, in case a draw gives it more than its share.
    max_sample_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class TierConfig:
    """The settings that decide a rank's memory. The driver chooses them for an attempt, and all ranks use the same."""

    tier: str
    batch_rows: int
    #: The ``max_cached_hist_node`` to train with, or ``None`` for XGBoost's default.
    cached_nodes: int | None = None
    #: For the ``host`` tier, the fraction of the matrix that is outside VRAM.
    cache_host_ratio: float | None = None
    #: For the ``host`` tier, the size of a page.
    page_bytes: int = 0
    #: For the ``disk`` tier, the most that a row takes in the cache.
    cache_row_bytes: float = 0
    #: Set only for the ``sampled`` tier.
    resampling: Resampling | None = None

    def with_pages_of(self, rows: int) -> "TierConfig":
        """Return these settings with a page for every ``rows`` rows. The ``host`` tier keeps half of each in VRAM."""
        ratio = 0.5 if self.tier == "host" else None
        return replace(self, batch_rows=rows, page_bytes=0, cache_host_ratio=ratio)


@dataclass(frozen=True)
class Usage:
    """One rank's predicted peaks."""

    ram: int
    vram: int
    disk: int


def predict_usage(
    workload: Workload, worker: WorkerResources, table_rows: Sequence[int], tier_config: TierConfig
) -> Usage:
    """Return the peaks of a rank on this worker, from reading its rows to the end of training."""
    tables = zip(table_rows, workload.tables, strict=True)
    spill = int(sum(rows * table.row_bytes for rows, table in tables if table.spilled))
    spill_in_ram = min(spill, spill_budget(worker.ram))

    batches = int(_BATCHES_IN_FLIGHT * _largest_batch_rows(table_rows, tier_config) * workload.train.row_bytes)
    decoder = max(table.decoder_bytes for table in workload.tables)
    reading = batches + decoder + spill_in_ram

    if tier_config.resampling is not None:
        usage = _predict_sampled_usage(workload, table_rows, tier_config, threads=worker.threads, reading=reading)
    elif workload.gpu:
        usage = _predict_gpu_usage(workload, table_rows, tier_config, reading=reading)
    else:
        usage = _predict_cpu_usage(workload, table_rows, tier_config, threads=worker.threads, reading=reading)
    return Usage(
        ram=worker.ram_in_use + _WARM_UP_BYTES + usage.ram,
        vram=usage.vram,
        disk=spill - spill_in_ram + usage.disk,
    )


def _predict_cpu_usage(
    workload: Workload, table_rows: Sequence[int], tier_config: TierConfig, *, threads: int, reading: int
) -> Usage:
    """Return the peaks of an exact tier on the CPU. ``reading`` is the RAM that reading the rows takes."""
    batch_rows = _largest_batch_rows(table_rows, tier_config)
    matrix = matrix_bytes(workload, table_rows)
    page = matrix_bytes(workload, [min(rows, batch_rows) for rows in table_rows])
    resident = matrix if tier_config.tier == "memory" else min(matrix, _CPU_PAGES_IN_FLIGHT * page)

    # A batch of nothing but float32 is used as it was encoded.
    widened_batch = 0 if workload.train.all_float else int(batch_rows * workload.batch_row_bytes)
    # A dense batch goes to XGBoost as CSR, which takes a copy of the values in row order, and an index for each.
    csr_batch = 0 if workload.train.sparse else 2 * int(batch_rows * workload.batch_row_bytes)
    building = reading + widened_batch + csr_batch + 16 * sum(table_rows)

    histograms = histogram_bytes(workload, table_rows[0], tier_config.cached_nodes) + threads * node_bytes(workload)
    boosting = row_state_bytes(workload, table_rows) + histograms
    if tier_config.tier == "disk":
        page_count = math.ceil(table_rows[0] / batch_rows)
        nodes_at_once = min(max_histogram_nodes(workload.trees, batch_rows) // 2, MIN_CACHED_NODES // 2)
        boosting += page_count * nodes_at_once * _PARTITION_BYTES

    return Usage(ram=resident + max(building, boosting), vram=0, disk=matrix if tier_config.tier == "disk" else 0)


def _predict_gpu_usage(
    workload: Workload, table_rows: Sequence[int], tier_config: TierConfig, *, reading: int
) -> Usage:
    """Return the peaks of an exact tier on a GPU. ``reading`` is the RAM that reading would take on the CPU."""
    trees = workload.trees
    batch_rows = _largest_batch_rows(table_rows, tier_config)
    matrix = matrix_bytes(workload, table_rows)
    matrix_on_host = math.ceil(matrix * (tier_config.cache_host_ratio or 0))
    pages = _gpu_page_bytes(workload, table_rows, tier_config)

    resident = {"memory": matrix, "host": matrix - matrix_on_host + pages, "disk": pages}[tier_config.tier]
    building = _GPU_BATCH_COPIES * int(batch_rows * workload.batch_row_bytes)
    boosting = histogram_bytes(workload, table_rows[0], tier_config.cached_nodes)
    if trees.computes_auc:
        boosting += _AUC_WORKSPACE_ROW_BYTES * min(max(table_rows), GPU_AUC_CHUNK_ROWS)
    vram = _CUDA_RESERVE_BYTES + row_state_bytes(workload, table_rows) + resident + max(building, boosting)

    # CuPy rounds each pinned block up to a power of two, and one more batch is read while the others are encoded.
    pinned_reading = 2 * reading + int(batch_rows * workload.train.row_bytes)
    label_row_bytes = 8 + (8 * trees.outputs if trees.computes_auc else 0)
    ram = pinned_reading + label_row_bytes * sum(table_rows) + matrix_on_host

    if tier_config.tier == "disk":
        return Usage(ram=ram + pages, vram=vram, disk=matrix)
    return Usage(ram=ram, vram=vram, disk=0)


def _predict_sampled_usage(
    workload: Workload, table_rows: Sequence[int], tier_config: TierConfig, *, threads: int, reading: int
) -> Usage:
    """Return the peaks of the sampled tier. ``reading`` is the RAM that reading the rows takes."""
    resampling = tier_config.resampling
    assert resampling is not None
    outputs = workload.trees.outputs
    batch_rows = _largest_batch_rows(table_rows, tier_config)
    sample_rows = math.ceil(resampling.fraction * table_rows[0])
    codes_per_row = code_row_bytes(workload.train)

    # First, each batch is widened to float32, turned into bin codes, and written to disk as a page.
    paging = reading + batch_rows * (4 * len(workload.train.features) + 2 * codes_per_row)
    disk = sample_rows * codes_per_row
    trees_per_period = resampling.schedule.max_rounds * outputs
    leaves_per_row = trees_per_period * leaf_bytes(workload.trees)
    for rows, table in zip(table_rows, workload.tables, strict=True):
        stored_codes = 0 if table.codes_in_place else code_row_bytes(table)
        disk += rows * (stored_codes + row_metadata_bytes(workload, table) + leaves_per_row)

    # These are the sample's labels, weights and margins.
    metadata = sample_rows * (8 + 4 * outputs)
    growing = _sample_training_bytes(workload, sample_rows, tier_config.cached_nodes)
    # With missing values, the page in use may be widened for XGBoost.
    codes_in_flight = 3 if workload.train.dense else 6
    assigning_leaves = batch_rows * (codes_in_flight * codes_per_row + 10 * trees_per_period)
    # What the allocator has given to the scanning threads stays with them.
    pages_at_once = GPU_PAGES_SCANNED_AT_ONCE if workload.gpu else threads
    scanning = min(pages_at_once * batch_rows, max(table_rows)) * (48 + 48 * outputs)

    if any(table.codes_in_place for table in workload.tables):
        scanning += reading

    if workload.gpu:
        boosting = scanning + assigning_leaves + 2 * metadata
        vram = _CUDA_RESERVE_BYTES + metadata + growing + assigning_leaves + scanning
    else:
        csr_page = math.ceil(resampling.fraction * batch_rows) * 4 * len(workload.train.features)
        boosting = scanning + max(assigning_leaves, metadata + growing + csr_page + threads * node_bytes(workload))
        vram = 0
    return Usage(ram=max(paging, boosting), vram=vram, disk=disk)


def _sample_training_bytes(workload: Workload, sample_rows: int, cached_nodes: int | None) -> int:
    """Return what XGBoost takes to grow trees on a sample: the per-row state, the matrix and the histograms."""
    table = workload.train
    if workload.gpu:
        row_bytes = ellpack.worst_case_row_bytes(table.features, table.longest_row)
    else:
        row_bytes = table_row_bytes(table, gpu=False)

    # For each output, the objective gets a copy of the margin, and returns a gradient and a hessian.
    state = sample_rows * (_training_row_bytes(workload) + 12 * workload.trees.outputs)
    return state + int(sample_rows * row_bytes) + histogram_bytes(workload, sample_rows, cached_nodes)


# Batches


def spill_budget(ram: int) -> int:
    """Return the RAM in which a worker keeps spilled rows. The rest of them go to disk."""
    return ram // 16


def batch_bytes(ram: int) -> int:
    """Return the size, as float32, of a batch that a worker can afford."""
    return min(max(ram // 48, 2 * MIB), 64 * MIB)


def cpu_batch_rows(row_bytes: float, ram: int) -> int:
    """Return the rows of a CPU batch: few enough to stay in the cache, yet enough to repay each column's calls."""
    size = min(batch_bytes(ram), max(_CPU_BATCH_BYTES, _CPU_BATCH_ROWS * row_bytes))
    return max(1, int(size / row_bytes))


def read_ahead_bytes(batch_size: int) -> int:
    """Return how many bytes may be read ahead of the batch in use."""
    return min(batch_size, 256 * MIB)


def _largest_batch_rows(table_rows: Sequence[int], tier_config: TierConfig) -> int:
    return min(tier_config.batch_rows, max(table_rows))


# Per-row state


def row_state_bytes(workload: Workload, table_rows: Sequence[int]) -> int:
    """Return what stays in memory for the rows in every exact tier: labels, weights, margins and gradients."""
    # An eval row has a label, and for each output a cached margin and a working copy of it.
    eval_row_bytes = 4 + 8 * workload.trees.outputs

    total = 0
    for index, (rows, table) in enumerate(zip(table_rows, workload.tables, strict=True)):
        row_bytes = _training_row_bytes(workload) if index == 0 else eval_row_bytes
        total += rows * (row_bytes + _weight_bytes(table) + _auc_row_bytes(workload, table) + workload.row_extras)
    return total


def _training_row_bytes(workload: Workload) -> int:
    """Return what XGBoost keeps for an unweighted training row, besides its features."""
    trees = workload.trees
    # Each output has a cached margin, a working copy of it and a gradient pair.
    output_bytes = 16 * trees.outputs
    if trees.projects_gradients:
        output_bytes += 8 * trees.outputs
    if not workload.gpu:
        return 24 + output_bytes

    # A GPU keeps the label, two row indices for partitioning, and the row's leaf.
    fixed_bytes = 4 + 8 + 4
    if trees.vector_leaves:
        return fixed_bytes + output_bytes + 16 * trees.outputs
    # One output's gradient pair is converted to 64-bit integers, after being copied out of the matrix of all outputs.
    return fixed_bytes + output_bytes + 16 + (8 if trees.outputs > 1 else 0)


def _auc_row_bytes(workload: Workload, table: TableShape) -> int:
    """Return the size of XGBoost's copy of the scores and of ours. A GPU also keeps our copy of label and weight."""
    if not workload.trees.computes_auc:
        return 0
    return 8 * workload.trees.outputs + (4 + _weight_bytes(table) if workload.gpu else 0)


def _weight_bytes(table: TableShape) -> int:
    return 4 if table.weighted else 0


# The binned matrix


def matrix_bytes(workload: Workload, table_rows: Sequence[int]) -> int:
    """Return the total size of a rank's binned matrices."""
    tables = zip(table_rows, workload.tables, strict=True)
    return int(sum(rows * table_row_bytes(table, workload.gpu) for rows, table in tables))


def cache_row_bytes(workload: Workload) -> float:
    """Return the most that a row of any table takes in XGBoost's disk cache."""
    return max(table_row_bytes(table, workload.gpu) for table in workload.tables)


def table_row_bytes(table: TableShape, gpu: bool) -> float:
    """Return the size of one row of a table's binned matrix."""
    return binned_row_bytes(table.features, gpu, table.longest_row)


def binned_row_bytes(features: Sequence[FeatureShape], gpu: bool, longest_row: int | None = None) -> float:
    """Return the size of one row of a binned matrix with these columns."""
    if gpu:
        return ellpack.row_bytes(features, longest_row)

    # The CPU keeps the bins twice. By row, there is an 8-byte offset and then a bin number for each value. By column,
    # there is a slot for each value, with a bin number and one bit that marks a missing value.
    bin_bytes = code_bytes(max(feature.bins for feature in features))
    missing_per_row = sum(1 - feature.present for feature in features)
    if not missing_per_row:
        return 8 + len(features) * (2 * bin_bytes + 1 / 8)

    # With any missing value, a bin number in the copy by row takes 4 bytes.
    by_row = 8 + 4 * (len(features) - missing_per_row)
    slots = sum(1 if feature.present >= _SPARSE_COLUMN_THRESHOLD else feature.present for feature in features)
    # One sparse column gives every slot of every column a row index.
    row_index_bytes = 8 if any(feature.present < _SPARSE_COLUMN_THRESHOLD for feature in features) else 0
    return by_row + slots * (bin_bytes + 1 / 8 + row_index_bytes)


def _gpu_page_bytes(workload: Workload, table_rows: Sequence[int], tier_config: TierConfig) -> int:
    """Return the VRAM for the pages that are being copied to the GPU or worked on."""
    buffers = 0.0
    largest_page = 0.0
    for rows, table in zip(table_rows, workload.tables, strict=True):
        row_bytes = table_row_bytes(table, gpu=True)
        # Batches are joined into a page until it has reached its planned size.
        page = min(rows * row_bytes, tier_config.page_bytes + tier_config.batch_rows * row_bytes)
        buffers += min(rows * row_bytes, _GPU_PAGES_PER_MATRIX * page)
        largest_page = max(largest_page, page)
    # While both of a matrix's buffers are in use, XGBoost allocates a third for the moment.
    return int(buffers + largest_page)


# Histograms


def histogram_bytes(workload: Workload, rows: int, cached_nodes: int | None) -> int:
    """Return the peak size of one tree's histograms, with ``cached_nodes`` as ``max_cached_hist_node``."""
    nodes = max_histogram_nodes(workload.trees, rows)
    if not workload.gpu:
        unavoidable = min(nodes // 2, MIN_CACHED_NODES)
        return min(nodes, max(cached_nodes or _CPU_DEFAULT_CACHED_NODES, unavoidable)) * node_bytes(workload)

    cached = min(nodes, cached_nodes or nodes)
    # The cache grows by copying itself. Nodes that it has no room for go to a second buffer.
    overflow = min(nodes // 2, 2 * _GPU_NODES_AT_ONCE) if cached < nodes else 0
    return (cached + max(cached // 2, overflow)) * node_bytes(workload)


def node_bytes(workload: Workload) -> int:
    """Return the size of one node's histogram."""
    outputs = workload.trees.outputs if workload.trees.vector_leaves else 1
    return _HISTOGRAM_BIN_BYTES * sum(feature.bins for feature in workload.train.features) * outputs


def max_histogram_nodes(trees: TreeShape, rows: int) -> int:
    """Return how many nodes of one tree can have a histogram. The nodes of the deepest level have none."""
    limit_by_depth = _max_leaves_by_depth(trees)
    limit_by_leaves = 2 * trees.max_leaves or limit_by_depth
    return max(1, min(limit_by_depth, limit_by_leaves, rows))


def max_leaves(trees: TreeShape) -> int:
    limit_by_depth = _max_leaves_by_depth(trees)
    return min(limit_by_depth, trees.max_leaves or limit_by_depth)


def _max_leaves_by_depth(trees: TreeShape) -> int:
    return 1 << min(trees.max_depth or _MAX_DEPTH, _MAX_DEPTH)


# The sampled tier's pages


def code_bytes(code_count: int) -> int:
    """Return the size of the smallest unsigned integer that has this many values."""
    return next(size for size in (1, 2, 4) if code_count <= 2 ** (8 * size))


def code_row_bytes(table: TableShape) -> int:
    """Return the size of one row's bin codes. A column with missing values needs one more code than it has bins."""
    most_codes = max(feature.bins + int(feature.present < 1) for feature in table.features)
    return len(table.features) * code_bytes(most_codes)


def row_metadata_bytes(workload: Workload, table: TableShape) -> int:
    """Return the size of a paged row's label, weight and margins."""
    return 4 + _weight_bytes(table) + 4 * workload.trees.outputs


def leaf_bytes(trees: TreeShape) -> int:
    """Return the size of the number that says which leaf of a tree a row is in."""
    return code_bytes(max_leaves(trees))
