"""The messages between the driver and a rank: the job that a rank is given, and what the rank reports back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from daskgbm.encoding.bins import Bins
from daskgbm.encoding.packing import Packing
from daskgbm.events import Scores
from daskgbm.model.warm_start import InitModel
from daskgbm.planning.memory import TierConfig
from daskgbm.planning.shards import Shard
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.placeholders import Placeholder
from daskgbm.training.config.history import Snapshot
from daskgbm.training.config.hooks import Hooks
from daskgbm.xgb import collective
from daskgbm.xgb.params import BoosterParams


@dataclass(frozen=True)
class MatrixCacheRef:
    """An order to boost on a keep's matrices, after building them if it has none."""

    name: str
    #: Stands for all that decides what the matrices hold.
    cache_key: str


@dataclass(frozen=True)
class AttemptSpec:
    """What is the same for all ranks."""

    rendezvous: collective.Rendezvous | None
    params: BoosterParams
    hooks: Hooks
    init_model: InitModel | None
    #: For each of the packing's columns.
    feature_weights: list[float] | None
    device: str
    tier_config: TierConfig
    packing: Packing
    #: For each dataset, whether its columns have no missing value.
    dense: tuple[bool, ...]
    #: For each dataset, what can stand in for its rows while XGBoost counts them.
    placeholders: tuple[Placeholder | None, ...]
    bins: Bins
    #: Each eval set's name, and the key of its dataset.
    evals: Mapping[str, int]
    rounds: int
    #: Where to go on from.
    snapshot: Snapshot
    #: End a segment at each multiple of this many rounds.
    checkpoint_every: int | None
    cache_ref: MatrixCacheRef | None = None
    #: For the self-test: whether falling back from cuDF to Arrow is an error.
    requires_cudf: bool = False


@dataclass(frozen=True)
class RankJob:
    rank: int
    shard: Shard
    dataset_shards: tuple[DatasetShard, ...]
    attempt: AttemptSpec
    #: The rows of each of its splits of the training set.
    split_rows: Mapping[int, int]
    #: The planned size of its matrices.
    matrix_bytes: int

    @property
    def booster_params(self) -> dict[str, Any]:
        attempt_spec, nodes = self.attempt, self.attempt.tier_config.cached_nodes
        params = attempt_spec.params.booster_params(attempt_spec.device) | {"nthread": self.shard.worker.threads}
        return params | ({} if nodes is None else {"max_cached_hist_node": nodes})


@dataclass(frozen=True)
class RowsRead:
    """A rank has read this many more rows into its matrices."""

    rows: int


@dataclass(frozen=True)
class Notice:
    """A rank has something to tell the user."""

    text: str


@dataclass(frozen=True)
class MatricesBuilt:
    """All ranks have their rows, and the first round begins."""


@dataclass(frozen=True)
class RoundFinished:
    iteration: int
    scores: Scores


@dataclass(frozen=True)
class MemoryPeaks:
    """The most memory that a rank was seen to use, in bytes."""

    ram: int
    vram: int


@dataclass(frozen=True)
class SegmentFinished:
    """All ranks agree on the model so far, so a later attempt can start from it."""

    snapshot: Snapshot


#: Everything that a rank sends to the driver while it runs.
RankMessage = RowsRead | Notice | MatricesBuilt | RoundFinished | SegmentFinished
