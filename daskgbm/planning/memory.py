"""How much RAM, VRAM and disk one rank takes. docs/planning.md gives the origin of each figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from daskgbm.planning.facts import FeatureShape, Resources, TableShape, TreeShape, Workload

MIB = 2**20
#: Code, thread stacks and allocator slack that appear only once a worker reads and trains.
_WARM_UP_BYTES = 64 * MIB
_BRISK_BYTES, _BRISK_ROWS = 8 * MIB, 2**16
_CUDA_RESERVE_BYTES = 64 * MIB
#: XGBoost holds the page in use and reads three ahead.
_PAGES_IN_FLIGHT = 4
#: What each page on the CPU keeps, for each node that is split at once. Small pages make deep trees costly.
_PARTITION_BYTES = 10 * 2**10
#: XGBoost lists the rows of a column that fewer than this share of them have.
_SPARSE_COLUMN = 0.2
#: XGBoost expands 256 nodes at a time, so this many histograms exist whatever the cache's limit.
FEWEST_CACHED_NODES = 512


@dataclass(frozen=True)
class Resampling:
    fraction: float
    #: How many rounds grow on one sample.
    rounds: int
    #: The most rows that each rank can hold, should the draw favour it.
    rooms: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tuning:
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


def brisk_rows(row_bytes: float, ram: int) -> int:
    """The rows of a batch on the CPU: few enough to stay in its cache, yet enough to pay for each column's calls."""
    return max(1, int(min(batch_bytes(ram), max(_BRISK_BYTES, _BRISK_ROWS * row_bytes)) / row_bytes))


def read_ahead_bytes(batch: int) -> int:
    return min(batch, 256 * MIB)


def row_state_bytes(work: Workload, rows: Sequence[int]) -> int:
    """What stays resident for the rows of the training set and of each eval set, whatever the tier."""
    further = work.trees.outputs - 1
    scoring = 8 * work.trees.outputs * work.trees.ranks_scores * (not work.gpu)
    train = 40 + 4 * work.train.weighted + (12 if work.gpu else 16) * further + scoring
    evals = (12 + 4 * table.weighted + 8 * further + scoring for table in work.evals)
    return sum(count * (each + work.row_extras) for count, each in zip(rows, (train, *evals), strict=True))


def matrix_bytes(work: Workload, rows: Sequence[int]) -> int:
    tables = (work.train, *work.evals)
    each = (binned_row_bytes(table.features, work.gpu) for table in tables)
    return int(sum(count * size for count, size in zip(rows, each, strict=True)))


def cache_row_bytes(work: Workload) -> float:
    return max(binned_row_bytes(table.features, work.gpu) for table in (work.train, *work.evals))


def histogram_bytes(work: Workload, rows: int, cached_nodes: int | None) -> int:
    nodes = most_nodes(work.trees, rows)
    limit = cached_nodes or (2**12 if work.gpu else 2**16)
    return min(nodes, max(limit, min(nodes // 2, FEWEST_CACHED_NODES))) * node_bytes(work)


def node_bytes(work: Workload) -> int:
    outputs = work.trees.outputs if work.trees.vector_leaves else 1
    return 16 * sum(feature.bins for feature in work.train.features) * outputs


def most_nodes(trees: TreeShape, rows: int) -> int:
    """How many nodes of one tree can have a histogram: all but those of the deepest level."""
    by_depth = 1 << min(trees.max_depth or 32, 32)
    return max(1, min(by_depth, 2 * trees.max_leaves or by_depth, rows))


def usage(work: Workload, worker: Resources, rows: Sequence[int], tuning: Tuning) -> Usage:
    """The peak of a rank with ``rows`` of the training set and of each eval set."""
    tables = (work.train, *work.evals)
    spill = int(sum(count * table.row_bytes for count, table in zip(rows, tables, strict=True) if table.spilled))
    spill_ram = min(spill, spill_budget(worker.ram))
    batch_rows = min(tuning.batch_rows, max(rows))
    base = worker.ram_in_use + _WARM_UP_BYTES
    widened = int(batch_rows * work.batch_row_bytes)
    # A batch each being decoded, waiting and in use.
    reading = int(3 * batch_rows * work.train.row_bytes) + max(table.decoder_bytes for table in tables) + spill_ram
    if tuning.resampling is not None:
        building = reading + batch_rows * (4 * len(work.train.features) + 2 * code_row_bytes(work.train))
        own = _sampled_usage(work, worker.threads, rows, tuning, tuning.resampling)
        return Usage(base + max(building, own.ram), own.vram, spill - spill_ram + own.disk)

    state, matrix = row_state_bytes(work, rows), matrix_bytes(work, rows)
    histograms = histogram_bytes(work, rows[0], tuning.cached_nodes)
    disk = spill - spill_ram + (matrix if tuning.tier == "disk" else 0)

    page = max(tuning.page_bytes, 0) + matrix_bytes(work, [min(count, batch_rows) for count in rows])
    paged = min(matrix, _PAGES_IN_FLIGHT * page)
    if work.gpu:
        on_host = math.ceil(matrix * (tuning.cache_host_ratio or 0))
        resident = {"memory": matrix, "host": matrix - on_host + paged, "disk": paged}[tuning.tier]
        # A batch arrives compact, is widened, and is turned row-major.
        vram = _CUDA_RESERVE_BYTES + state + resident + max(3 * widened, histograms)
        labels = (8 + 8 * work.trees.outputs * work.trees.ranks_scores) * sum(rows)
        # CuPy rounds each pinned block up to a power of two.
        return Usage(base + 2 * reading + labels + on_host + (paged if tuning.tier == "disk" else 0), vram, disk)

    resident = matrix if tuning.tier == "memory" else paged
    # A batch of nothing but float32 is used as it was encoded.
    building = reading + widened * (not work.train.all_float) + 16 * sum(rows)
    boosting = state + histograms + worker.threads * node_bytes(work)
    if tuning.tier == "disk":
        pages = math.ceil(rows[0] / batch_rows)
        level = min(most_nodes(work.trees, batch_rows) // 2, FEWEST_CACHED_NODES // 2)
        boosting += pages * level * _PARTITION_BYTES
    return Usage(base + resident + max(building, boosting), 0, disk)


def _sampled_usage(work: Workload, threads: int, rows: Sequence[int], tuning: Tuning, resampling: Resampling) -> Usage:
    """Once the rows are paged."""
    outputs, codes, batch_rows = work.trees.outputs, code_row_bytes(work.train), min(tuning.batch_rows, max(rows))
    drawn = math.ceil(resampling.fraction * rows[0])
    # The rows' labels, weights and margins, before XGBoost has its copy.
    facts = drawn * (8 + 4 * outputs)
    state = drawn * (44 + 4 * outputs + (12 if work.gpu else 16) * (outputs - 1))
    growing = state + int(drawn * binned_row_bytes(work.train.features, work.gpu))
    growing += histogram_bytes(work, drawn, tuning.cached_nodes)
    routing = batch_rows * (3 * codes + 10 * resampling.rounds * outputs)
    # What the allocator has given to the scanning threads stays with them.
    scanning = min(threads * batch_rows, max(rows)) * (48 + 48 * outputs)
    leaves = resampling.rounds * outputs * leaf_bytes(work.trees)
    tables = zip(rows, (work.train, *work.evals), strict=True)
    disk = drawn * codes + sum(n * (code_row_bytes(own) + fact_bytes(work, own) + leaves) for n, own in tables)
    if work.gpu:
        return Usage(scanning + routing + 2 * facts, _CUDA_RESERVE_BYTES + growing + routing, disk)
    return Usage(scanning + max(routing, facts + growing + threads * node_bytes(work)), 0, disk)


def code_bytes(bins: int, dense: bool) -> int:
    """The size of a bin's number. With gaps, one more number stands for missing."""
    return next(size for size in (1, 2, 4) if bins + (not dense) <= 2 ** (8 * size))


def code_row_bytes(table: TableShape) -> int:
    return len(table.features) * code_bytes(
        max(feature.bins for feature in table.features), table.dense and not table.sparse
    )


def fact_bytes(work: Workload, table: TableShape) -> int:
    """A paged row's label, weight and margins."""
    return 4 * (1 + table.weighted + work.trees.outputs)


def leaf_bytes(trees: TreeShape) -> int:
    return code_bytes(min(1 << min(trees.max_depth or 32, 32), trees.max_leaves or 2**32), True)


def binned_row_bytes(features: Sequence[FeatureShape], gpu: bool) -> float:
    widest, lacking = max(feature.bins for feature in features), sum(1 - feature.present for feature in features)
    if gpu:
        # There may be no complete row, and bins are then numbered across all features.
        symbols = widest + (lacking > 0) if lacking < 1 else sum(feature.bins for feature in features) + 1
        # Each row has room for as many values as the fullest. Flags that are stored only if set are seldom all set.
        flags = [feature.present for feature in features if feature.sparse]
        values = len(features) - len(flags) + min(len(flags), 3 * sum(flags) + 8)
        return values * max(1, math.ceil(math.log2(max(symbols, 1)))) / 8
    # The CPU keeps the bins twice, by row and by column.
    width = 1 if widest <= 2**8 else 2 if widest <= 2**16 else 4
    if not lacking:
        return 8 + len(features) * (2 * width + 1 / 8)
    slots = sum(1 if feature.present >= _SPARSE_COLUMN else feature.present for feature in features)
    # One sparse column gives every slot of every column a row number.
    numbered = any(feature.present < _SPARSE_COLUMN for feature in features)
    return 8 + 4 * (len(features) - lacking) + slots * (width + 1 / 8 + 8 * numbered)
