"""What the planner is told: of the workers, the tables and the trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from daskgbm.planning.sampling import SampleFraction


@dataclass(frozen=True)
class WorkerResources:
    """What one worker can use, in bytes."""

    address: str
    name: str
    threads: int
    #: The most that its process may hold, and what it holds before any data.
    ram: int
    ram_in_use: int
    scratch: str
    #: Workers with the same `disk` share its free space.
    disk: str
    disk_free: int
    #: Zero when training on the CPU.
    vram: int = 0
    #: The GPU memory that was free, whatever the user's limit. Measured peaks are counted from here.
    vram_free: int = 0


@dataclass(frozen=True)
class FeatureShape:
    """A column as XGBoost gets it."""

    bins: int
    #: The share of rows that have a value.
    present: float
    #: Whether it is a flag of which only the true values are stored.
    sparse: bool = False
    #: Whether its field in the GPU matrix is only as wide as its own bins need, and not as wide as the widest field.
    #: That depends on XGBoost's version: see `ellpack.has_own_field_widths`.
    own_field_width: bool = True


@dataclass(frozen=True)
class TableShape:
    #: The labelled rows of each split.
    split_rows: Mapping[int, int]
    features: tuple[FeatureShape, ...]
    #: One row as it is read, and as it is spilled.
    row_bytes: float
    decoder_bytes: int
    all_float: bool = True
    weighted: bool = False
    spilled: bool = False
    #: Who spilled each split, as a place in the list of workers. A replacement takes over the place, so that a
    #: resumed run has the same shards, and samples the same rows.
    preferred_workers: Mapping[int, int] = field(default_factory=dict)
    #: Whether a batch is a sparse matrix on the CPU.
    sparse: bool = False
    #: The most values that one row has. It is known only for sparse input.
    longest_row: int | None = None

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())

    @property
    def dense(self) -> bool:
        return all(feature.present == 1 for feature in self.features)


@dataclass(frozen=True)
class TreeShape:
    #: Predictions for each row.
    outputs: int = 1
    #: Zero means no limit, as in XGBoost.
    max_depth: int = 6
    max_leaves: int = 0
    #: Whether a leaf holds all outputs, so that a histogram does too.
    vector_leaves: bool = False
    #: The user's ``max_cached_hist_node``.
    cached_nodes: int | None = None
    #: Whether AUC or AUCPR is computed.
    computes_auc: bool = False
    #: Whether nodes are split one at a time, and not a level at a time.
    lossguide: bool = False
    #: Whether vector leaves are grown on a random projection of the gradients, which is one more copy of them.
    projects_gradients: bool = False


@dataclass(frozen=True)
class Workload:
    train: TableShape
    evals: tuple[TableShape, ...]
    trees: TreeShape
    gpu: bool
    #: Whether rows form queries.
    grouped: bool = False
    #: The bytes of a row's margins, bounds and further targets, and of what ranking keeps for it.
    row_extras: int = 0
    #: Why one worker must have all rows, if it must.
    single_worker_reason: str | None = None
    #: Whether the sampled tier could train it.
    samplable: bool = False
    fraction: SampleFraction = field(default_factory=SampleFraction)
    #: How often a worker has run out of GPU memory under a plan that was predicted to fit.
    vram_failures: int = 0

    @property
    def batch_row_bytes(self) -> float:
        """A row of a batch as XGBoost gets it."""
        return self.train.row_bytes if self.train.sparse and not self.gpu else 4 * len(self.train.features)
