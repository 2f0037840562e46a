"""Creating a rank's batch loaders."""

from collections.abc import Iterator

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.model.warm_start import InitModelMargins
from daskgbm.streaming.loader import BatchLoader
from daskgbm.streaming.worker_spill import get_spill
from daskgbm.training.protocol import RankJob


def make_loaders(desk: WorkerContext, job: RankJob, device: Device) -> Iterator[BatchLoader]:
    """One for each dataset."""
    orders, spill = job.orders, get_spill(desk, job.shard.worker)
    earlier = (
        InitModelMargins(orders.earlier, orders.packing.layout, job.shard.worker.threads) if orders.earlier else None
    )
    paged = orders.tuning.resampling is not None
    # On the CPU the cores are busy binning, and a paged feed's consumer has its own threads. A GPU leaves them free.
    threads = job.shard.worker.threads if device.name == "cuda" else 1
    batch_rows = orders.tuning.batch_rows
    for share, rows in zip(job.shares, job.shard.rows, strict=True):
        yield BatchLoader(
            share, rows, orders.packing, batch_rows, device, spill, earlier, paged=paged, encoding_threads=threads
        )
