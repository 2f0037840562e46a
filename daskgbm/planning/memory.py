"""How much RAM, VRAM and disk one rank takes. docs/reference/memory-and-tiers.md gives the origin of each figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from daskgbm.planning import ellpack
from daskgbm.planning.inputs import FeatureShape, TableShape, TreeShape, WorkerResources, Workload

MIB = 2**20
#: Code, thread stacks and allocator slack that appear only once a worker reads and trains.
_WARM_UP_BYTES = 64 * MIB
_BRISK_BYTES, _BRISK_ROWS = 8 * MIB, 2**16
#: Kernels that are loaded on first use, and XGBoost's small buffers. NCCL's share is measured, and not part of this.
_CUDA_RESERVE_BYTES = 64 * MIB
#: On the CPU XGBoost holds the page in use and reads three ahead.
_PAGES_IN_FLIGHT = 4
#: On a GPU every paged matrix, an eval set's too, keeps buffers for this many pages.
_GPU_PAGES_FOR_EACH_MATRIX = 2
#: XGBoost splits this many nodes at once on a GPU. Their children's histograms exist whatever the cache's limit.
_GPU_NODES_AT_ONCE = 1024
#: How many pages the sampled tier has on a GPU at once.
GPU_PAGES_SCANNED_AT_ONCE = 2
#: AUC takes this many rows at a time on a GPU.
GPU_AUC_CHUNK_ROWS = 2**20
#: What each page on the CPU keeps, for each node that is split at once. Small pages make deep trees costly.
_PARTITION_BYTES = 10 * 2**10
#: XGBoost lists the rows of a column that fewer than this share of them have.
_SPARSE_COLUMN = 0.2
#: On the CPU XGBoost expands 256 nodes at a time, so this many histograms exist whatever the cache's limit.
FEWEST_CACHED_NODES = 512


@dataclass(frozen=True)
class Resampling:
    fraction: float
    #: How many rounds grow on one sample.
    rounds: int
    #: The most rows that each rank can hold, should the draw favour it.
    max_sample_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class TierConfig:
    """The choices that decide a rank's memory."""

    tier: str
    batch_rows: int
    cached_nodes: int | None = None
    #: For the ``host`` tier: the share of the matrix outside VRAM, and the size of its pages.
    cache_host_ratio: float | None = None
    page_bytes: int = 0
    #: For the ``disk`` tier: the most that a row takes in the cache.
    cache_row_bytes: float = 0
    resampling: Resampling | None = None

    def with_pages_of(self, rows: int) -> "TierConfig":
        """Return these settings with a page for every ``rows`` rows. The ``host`` tier keeps half of each in VRAM."""
        ratio = 0.5 if self.tier == "host" else None
        return replace(self, batch_rows=rows, page_bytes=0, cache_host_ratio=ratio)


@dataclass(frozen=True)
class Usage:
    ram: int
    vram: int
    disk: int


def spill_budget(ram: int) -> int:
    """The RAM in which a worker keeps costly rows, before the rest go to disk."""
    return ram // 16


def batch_bytes(ram: int) -> int:
    """The float32 size of a batch that a worker can afford."""
    return min(max(ram // 48, 2 * MIB), 64 * MIB)


def cpu_batch_rows(row_bytes: float, ram: int) -> int:
    """The rows of a batch on the CPU: few enough to stay in its cache, yet enough to pay for each column's calls."""
    return max(1, int(min(batch_bytes(ram), max(_BRISK_BYTES, _BRISK_ROWS * row_bytes)) / row_bytes))


def read_ahead_bytes(batch: int) -> int:
    return min(batch, 256 * MIB)


def row_state_bytes(work: Workload, rows: Sequence[int]) -> int:
    """What stays resident for the rows of the training set and of each eval set, whatever the tier."""
    further = work.trees.outputs - 1
    train = _training_row_bytes(work) + 4 * work.train.weighted + _auc_row_bytes(work, work.train)
    evals = (12 + 4 * table.weighted + 8 * further + _auc_row_bytes(work, table) for table in work.evals)
    return sum(count * (each + work.row_extras) for count, each in zip(rows, (train, *evals), strict=True))


def _training_row_bytes(work: Workload) -> int:
    """Return what XGBoost keeps for an unweighted training row, besides its features."""
    trees = work.trees
    # Each output has a cached margin, a working copy of it and a gradient pair.
    outputs = 16 * trees.outputs + 8 * trees.outputs * trees.projects_gradients
    if not work.gpu:
        return 24 + outputs
    # The label, two row indices for partitioning, and the row's leaf.
    fixed = 4 + 8 + 4
    if trees.vector_leaves:
        return fixed + outputs + 16 * trees.outputs
    # One output's gradient pair as 64-bit integers, and before that its copy out of the matrix of all outputs.
    return fixed + outputs + 16 + (8 if trees.outputs > 1 else 0)


def _auc_row_bytes(work: Workload, table: TableShape) -> int:
    """Return the size of XGBoost's copy of the scores and of ours. A GPU also keeps our copy of label and weight."""
    if not work.trees.computes_auc:
        return 0
    return 8 * work.trees.outputs + (4 + 4 * table.weighted if work.gpu else 0)


def matrix_bytes(work: Workload, rows: Sequence[int]) -> int:
    tables = (work.train, *work.evals)
    each = (table_row_bytes(table, work.gpu) for table in tables)
    return int(sum(count * size for count, size in zip(rows, each, strict=True)))


def cache_row_bytes(work: Workload) -> float:
    return max(table_row_bytes(table, work.gpu) for table in (work.train, *work.evals))


def table_row_bytes(table: TableShape, gpu: bool) -> float:
    return binned_row_bytes(table.features, gpu, table.longest_row)


def histogram_bytes(work: Workload, rows: int, cached_nodes: int | None) -> int:
    nodes = max_histogram_nodes(work.trees, rows)
    if not work.gpu:
        return min(nodes, max(cached_nodes or 2**16, min(nodes // 2, FEWEST_CACHED_NODES))) * node_bytes(work)
    cached = min(nodes, cached_nodes or nodes)
    # The cache grows by copying itself. Nodes that it has no room for go to a second buffer.
    overflow = min(nodes // 2, 2 * _GPU_NODES_AT_ONCE) if cached < nodes else 0
    return (cached + max(cached // 2, overflow)) * node_bytes(work)


def node_bytes(work: Workload) -> int:
    outputs = work.trees.outputs if work.trees.vector_leaves else 1
    return 16 * sum(feature.bins for feature in work.train.features) * outputs


def max_histogram_nodes(trees: TreeShape, rows: int) -> int:
    """How many nodes of one tree can have a histogram: all but those of the deepest level."""
    by_depth = 1 << min(trees.max_depth or 32, 32)
    return max(1, min(by_depth, 2 * trees.max_leaves or by_depth, rows))


def predict_usage(work: Workload, worker: WorkerResources, rows: Sequence[int], tier_config: TierConfig) -> Usage:
    """The peak of a rank with ``rows`` of the training set and of each eval set."""
    tables = (work.train, *work.evals)
    spill = int(sum(count * table.row_bytes for count, table in zip(rows, tables, strict=True) if table.spilled))
    spill_ram = min(spill, spill_budget(worker.ram))
    batch_rows = min(tier_config.batch_rows, max(rows))
    base = worker.ram_in_use + _WARM_UP_BYTES
    widened = int(batch_rows * work.batch_row_bytes)
    # A batch each being decoded, waiting and in use.
    reading = int(3 * batch_rows * work.train.row_bytes) + max(table.decoder_bytes for table in tables) + spill_ram
    if tier_config.resampling is not None:
        building = reading + batch_rows * (4 * len(work.train.features) + 2 * code_row_bytes(work.train))
        own = _sampled_usage(work, worker.threads, rows, tier_config, tier_config.resampling)
        return Usage(base + max(building, own.ram), own.vram, spill - spill_ram + own.disk)

    state, matrix = row_state_bytes(work, rows), matrix_bytes(work, rows)
    histograms = histogram_bytes(work, rows[0], tier_config.cached_nodes)
    disk = spill - spill_ram + (matrix if tier_config.tier == "disk" else 0)

    if work.gpu:
        on_host = math.ceil(matrix * (tier_config.cache_host_ratio or 0))
        pages = _gpu_page_bytes(work, rows, tier_config)
        resident = {"memory": matrix, "host": matrix - on_host + pages, "disk": pages}[tier_config.tier]
        # One batch is being binned, while the next arrives compact, is widened, and is turned row-major.
        building = 4 * widened
        vram = _CUDA_RESERVE_BYTES + state + resident + max(building, histograms + _auc_chunk_bytes(work, max(rows)))
        labels = (8 + 8 * work.trees.outputs * work.trees.computes_auc) * sum(rows)
        # CuPy rounds each pinned block up to a power of two, and one more batch is read while the others are encoded.
        reading = 2 * reading + int(batch_rows * work.train.row_bytes)
        return Usage(base + reading + labels + on_host + (pages if tier_config.tier == "disk" else 0), vram, disk)

    page = matrix_bytes(work, [min(count, batch_rows) for count in rows])
    paged = min(matrix, _PAGES_IN_FLIGHT * page)
    resident = matrix if tier_config.tier == "memory" else paged
    # A batch of nothing but float32 is used as it was encoded.
    building = reading + widened * (not work.train.all_float) + 16 * sum(rows)
    boosting = state + histograms + worker.threads * node_bytes(work)
    if tier_config.tier == "disk":
        pages = math.ceil(rows[0] / batch_rows)
        level = min(max_histogram_nodes(work.trees, batch_rows) // 2, FEWEST_CACHED_NODES // 2)
        boosting += pages * level * _PARTITION_BYTES
    return Usage(base + resident + max(building, boosting), 0, disk)


def _gpu_page_bytes(work: Workload, rows: Sequence[int], tier_config: TierConfig) -> int:
    """Return the VRAM for the pages that are being copied to the GPU or worked on."""
    buffers, largest = 0.0, 0.0
    for count, table in zip(rows, (work.train, *work.evals), strict=True):
        row_bytes = table_row_bytes(table, gpu=True)
        # Batches are joined into a page until it has reached its planned size.
        page = min(count * row_bytes, tier_config.page_bytes + tier_config.batch_rows * row_bytes)
        buffers += min(count * row_bytes, _GPU_PAGES_FOR_EACH_MATRIX * page)
        largest = max(largest, page)
    # While both of a matrix's buffers are in use, XGBoost allocates a third for the moment.
    return int(buffers + largest)


def _auc_chunk_bytes(work: Workload, rows: int) -> int:
    return 48 * min(rows, GPU_AUC_CHUNK_ROWS) if work.trees.computes_auc else 0


def _sampled_usage(
    work: Workload, threads: int, rows: Sequence[int], tier_config: TierConfig, resampling: Resampling
) -> Usage:
    """Once the rows are paged."""
    outputs, codes, batch_rows = work.trees.outputs, code_row_bytes(work.train), min(tier_config.batch_rows, max(rows))
    drawn = math.ceil(resampling.fraction * rows[0])
    # The rows' labels, weights and margins, before XGBoost has its copy.
    facts = drawn * (8 + 4 * outputs)
    state = drawn * (_training_row_bytes(work) + 4 + 4 * outputs)
    features, longest_row = work.train.features, work.train.longest_row
    row_bytes = ellpack.worst_case_row_bytes(features, longest_row) if work.gpu else binned_row_bytes(features, False)
    growing = state + int(drawn * row_bytes)
    growing += histogram_bytes(work, drawn, tier_config.cached_nodes)
    routing = batch_rows * (3 * codes + 10 * resampling.rounds * outputs)
    # What the allocator has given to the scanning threads stays with them.
    pages = GPU_PAGES_SCANNED_AT_ONCE if work.gpu else threads
    scanning = min(pages * batch_rows, max(rows)) * (48 + 48 * outputs)
    leaves = resampling.rounds * outputs * leaf_bytes(work.trees)
    tables = zip(rows, (work.train, *work.evals), strict=True)
    disk = drawn * codes + sum(n * (code_row_bytes(own) + row_metadata_bytes(work, own) + leaves) for n, own in tables)
    if work.gpu:
        return Usage(scanning + routing + 2 * facts, _CUDA_RESERVE_BYTES + growing + routing + scanning, disk)
    return Usage(scanning + max(routing, facts + growing + threads * node_bytes(work)), 0, disk)


def code_bytes(bins: int, dense: bool) -> int:
    """The size of a bin's number. With gaps, one more number stands for missing."""
    return next(size for size in (1, 2, 4) if bins + (not dense) <= 2 ** (8 * size))


def code_row_bytes(table: TableShape) -> int:
    return len(table.features) * code_bytes(
        max(feature.bins for feature in table.features), table.dense and not table.sparse
    )


def row_metadata_bytes(work: Workload, table: TableShape) -> int:
    """A paged row's label, weight and margins."""
    return 4 * (1 + table.weighted + work.trees.outputs)


def leaf_bytes(trees: TreeShape) -> int:
    return code_bytes(min(1 << min(trees.max_depth or 32, 32), trees.max_leaves or 2**32), True)


def binned_row_bytes(features: Sequence[FeatureShape], gpu: bool, longest_row: int | None = None) -> float:
    if gpu:
        return ellpack.row_bytes(features, longest_row)
    widest, lacking = max(feature.bins for feature in features), sum(1 - feature.present for feature in features)
    # The CPU keeps the bins twice, by row and by column.
    width = 1 if widest <= 2**8 else 2 if widest <= 2**16 else 4
    if not lacking:
        return 8 + len(features) * (2 * width + 1 / 8)
    slots = sum(1 if feature.present >= _SPARSE_COLUMN else feature.present for feature in features)
    # One sparse column gives every slot of every column a row number.
    numbered = any(feature.present < _SPARSE_COLUMN for feature in features)
    return 8 + 4 * (len(features) - lacking) + slots * (width + 1 / 8 + 8 * numbered)
