"""A rank's task in the sampled tier: page its rows, and then boost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder
from daskgbm.training.protocol import RankJob
from daskgbm.training.worker.loaders import make_loaders
from daskgbm.training.worker.sampled.boosting import SampledConfig, SampledTrainer
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb.gradients import Loss


def build_sampled_trainer(desk: WorkerContext, job: RankJob, device: Device, coding: BinEncoder) -> SampledTrainer:
    """A collective call. The desk holds the pages."""
    orders, threads, resampling = job.orders, job.shard.worker.threads, job.orders.tuning.resampling
    assert resampling is not None
    held: ExitStack[bool | None] = desk.hold("pages", ExitStack)
    held.callback(device.trim)
    pool = ThreadPoolExecutor(threads, "daskgbm-pages")
    bench, loss = RankResources(desk.folder, device, coding, threads, pool, desk.check), Loss(orders.settings)
    ledgers = [held.enter_context(closing(PageStore(bench, dense))) for dense in orders.dense]
    held.callback(pool.shutdown, cancel_futures=True)
    for ledger, feed in zip(ledgers, make_loaders(desk, job, Device()), strict=True):
        ledger.fill(feed, orders.settings.trees.outputs, desk.post)

    notice = desk.post if job.rank == 0 else lambda news: None
    course = SampledConfig(loss, job.params, orders.feature_weights, resampling, orders.rounds, orders.evals, notice)
    drawing = GradientSampler(ledgers[0], loss, job.split_rows, resampling.rooms[job.rank])
    boosting = SampledTrainer(course, bench, ledgers, drawing, orders.progress.model)
    base = pool.submit(boosting.forest.base_margins).result()
    for ledger, share in zip(ledgers, job.shares, strict=True):
        if orders.earlier is None and not share.roles.margins:
            ledger.start_at(base)
    return boosting
