"""Creating a rank's batch loaders."""

from collections.abc import Iterator

from daskgbm.cluster.worker_context import Desk
from daskgbm.devices.cpu import Device
from daskgbm.model.warm_start import Margins
from daskgbm.streaming.loader import Feed
from daskgbm.streaming.worker_spill import spill_of
from daskgbm.training.protocol import RankJob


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
