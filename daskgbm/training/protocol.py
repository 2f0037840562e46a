"""What the driver tells a rank."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from daskgbm.cluster.worker_context import Desk
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.packing import Packing
from daskgbm.ingest.survey import spill_of
from daskgbm.model.warm_start import Earlier, Margins
from daskgbm.planning.memory import Tuning
from daskgbm.planning.shards import Shard
from daskgbm.streaming.loader import Feed, Share
from daskgbm.streaming.placeholders import Placeholder
from daskgbm.training.config.history import Progress
from daskgbm.training.config.hooks import Hooks
from daskgbm.training.worker.matrix_cache import Keeping
from daskgbm.xgb import collective
from daskgbm.xgb.params import Settings


@dataclass(frozen=True)
class Orders:
    """What is the same for all ranks."""

    rendezvous: collective.Rendezvous | None
    settings: Settings
    hooks: Hooks
    earlier: Earlier | None
    #: For each of the packing's columns.
    feature_weights: list[float] | None
    device: str
    tuning: Tuning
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
    progress: Progress
    #: End a segment at each multiple of this many rounds.
    checkpoint_every: int | None
    keeping: Keeping | None = None
    #: For the self-test: whether falling back from cuDF to Arrow is an error.
    requires_cudf: bool = False


@dataclass(frozen=True)
class RankJob:
    rank: int
    shard: Shard
    shares: tuple[Share, ...]
    orders: Orders
    #: The rows of each of its splits of the training set.
    split_rows: Mapping[int, int]
    #: The planned size of its matrices.
    matrix_bytes: int

    @property
    def params(self) -> dict[str, Any]:
        orders, nodes = self.orders, self.orders.tuning.cached_nodes
        params = orders.settings.booster_params(orders.device) | {"nthread": self.shard.worker.threads}
        return params | ({} if nodes is None else {"max_cached_hist_node": nodes})


def feeds(desk: Desk, job: RankJob, device: Device) -> Iterator[Feed]:
    """One for each dataset."""
    orders, spill = job.orders, spill_of(desk, job.shard.worker)
    earlier = Margins(orders.earlier, orders.packing.layout, job.shard.worker.threads) if orders.earlier else None
    paged = orders.tuning.resampling is not None
    # On the CPU the cores are busy binning, and a paged feed's consumer has its own threads. A GPU leaves them free.
    threads = job.shard.worker.threads if device.name == "cuda" else 1
    batch_rows = orders.tuning.batch_rows
    for share, rows in zip(job.shares, job.shard.rows, strict=True):
        yield Feed(
            share, rows, orders.packing, batch_rows, device, spill, earlier, paged=paged, encoding_threads=threads
        )
