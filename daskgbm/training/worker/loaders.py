"""Creating a rank's batch loaders."""

from collections.abc import Iterator

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.model.warm_start import InitModelMargins
from daskgbm.streaming.loader import BatchLoader
from daskgbm.streaming.worker_spill import get_spill
from daskgbm.training.protocol import RankJob


def make_loaders(context: WorkerContext, job: RankJob, device: Device) -> Iterator[BatchLoader]:
    """One for each dataset."""
    attempt_spec, spill = job.attempt, get_spill(context, job.shard.worker)
    init_model = (
        InitModelMargins(attempt_spec.init_model, attempt_spec.packing.layout, job.shard.worker.threads)
        if attempt_spec.init_model
        else None
    )
    paged = attempt_spec.tier_config.resampling is not None
    # On the CPU the cores are busy binning, and a paged feed's consumer has its own threads. A GPU leaves them free.
    threads = job.shard.worker.threads if device.name == "cuda" else 1
    batch_rows = attempt_spec.tier_config.batch_rows
    for share, rows in zip(job.dataset_shards, job.shard.rows, strict=True):
        yield BatchLoader(
            share,
            rows,
            attempt_spec.packing,
            batch_rows,
            device,
            spill,
            init_model,
            paged=paged,
            encoding_threads=threads,
        )
