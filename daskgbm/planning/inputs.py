"""What the planner is told about the workers, the tables and the trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from daskgbm.planning.sampling import RedrawSchedule, SampleFraction


@dataclass(frozen=True)
class WorkerResources:
    """What one worker can use. Sizes are in bytes."""

    address: str
    name: str
    threads: int
    #: The most memory that the worker's process may hold.
    ram: int
    #: The memory that the process holds before it has any data.
    ram_in_use: int
    scratch: str
    #: An id of the scratch folder's disk. Workers with the same id share its free space.
    disk: str
    disk_free: int
    #: The most GPU memory that the worker may use, or 0 when training on the CPU.
    vram: int = 0
    #: The GPU memory that was free, whatever the user's limit. Measured peaks are counted from here.
    vram_free: int = 0


@dataclass(frozen=True)
class FeatureShape:
    """What decides the size of one column, as XGBoost gets it."""

    bins: int
    #: The fraction of the rows that have a value.
    present: float
    #: Whether the column is a 0/1 flag of which only the true values are stored.
    sparse: bool = False
    #: Whether its field in the GPU matrix is only as wide as its own bins need, and not as wide as the widest field.
    #: That depends on XGBoost's version: see `ellpack.has_own_field_widths`.
    own_field_width: bool = True


@dataclass(frozen=True)
class TableShape:
    """What decides the size of one dataset."""

    #: The number of labeled rows in each split.
    split_rows: Mapping[int, int]
    features: tuple[FeatureShape, ...]
    #: The size of one row as it is read, and as it is spilled.
    row_bytes: float
    #: The size of the buffers that decoding a file takes.
    decoder_bytes: int
    #: Whether every column is encoded as float32, so that a batch needs no widened copy.
    all_float: bool = True
    weighted: bool = False
    #: Whether the survey spills the decoded rows, because reading them again is costly.
    spilled: bool = False
    #: The worker that spilled each split, as an index into the list of workers. A replacement worker takes over the
    #: index, so that a resumed run has the same shards and samples the same rows.
    preferred_workers: Mapping[int, int] = field(default_factory=dict)
    #: Whether a batch is a sparse matrix on the CPU.
    sparse: bool = False
    #: The most values that one row has. It is known only for sparse input.
    longest_row: int | None = None
    #: Whether the sampled tier reads the bin codes from a quantized dataset, and so needs no scratch space for them.
    codes_in_place: bool = False

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())

    @property
    def dense(self) -> bool:
        """Whether the table has no missing values."""
        return all(feature.present == 1 for feature in self.features)


@dataclass(frozen=True)
class TreeShape:
    """The training parameters that affect memory."""

    #: The number of predictions for each row.
    outputs: int = 1
    #: As in XGBoost, 0 means no limit, for both the depth and the leaves.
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
    """A training job, as far as the planner needs to know it."""

    train: TableShape
    evals: tuple[TableShape, ...]
    trees: TreeShape
    gpu: bool
    #: Whether the rows form ranking queries.
    grouped: bool = False
    #: The bytes of a row's margins, bounds and further targets, and of what ranking keeps for the row.
    row_extras: int = 0
    #: Why one worker must have all rows, if it must.
    single_worker_reason: str | None = None
    #: Whether the sampled tier could train this job.
    samplable: bool = False
    fraction: SampleFraction = field(default_factory=SampleFraction)
    #: The sampled tier's schedule, if an earlier attempt has fixed it.
    schedule: RedrawSchedule | None = None
    #: How often a worker has run out of GPU memory under a plan that was predicted to fit.
    vram_failures: int = 0

    @property
    def tables(self) -> tuple[TableShape, ...]:
        """The training set, and then each eval set."""
        return (self.train, *self.evals)

    @property
    def batch_row_bytes(self) -> float:
        """The size of one row of a batch as XGBoost gets it: sparse, or else a float32 for each column."""
        return self.train.row_bytes if self.train.sparse and not self.gpu else 4 * len(self.train.features)
