"""A rank's task in the sampled tier: page its rows, and then boost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from daskgbm.cluster.worker_context import Desk
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import Coding
from daskgbm.training.protocol import RankJob
from daskgbm.training.worker.loaders import feeds
from daskgbm.training.worker.sampled.boosting import Course, SampledBoosting
from daskgbm.training.worker.sampled.page_store import Bench, Ledger
from daskgbm.training.worker.sampled.sampler import Drawing
from daskgbm.xgb.gradients import Loss


def paged(desk: Desk, job: RankJob, device: Device, coding: Coding) -> SampledBoosting:
    """A collective call. The desk holds the pages."""
    orders, threads, resampling = job.orders, job.shard.worker.threads, job.orders.tuning.resampling
    assert resampling is not None
    held: ExitStack[bool | None] = desk.hold("pages", ExitStack)
    held.callback(device.trim)
    pool = ThreadPoolExecutor(threads, "daskgbm-pages")
    bench, loss = Bench(desk.folder, device, coding, threads, pool, desk.check), Loss(orders.settings)
    ledgers = [held.enter_context(closing(Ledger(bench, dense))) for dense in orders.dense]
    held.callback(pool.shutdown, cancel_futures=True)
    for ledger, feed in zip(ledgers, feeds(desk, job, Device()), strict=True):
        ledger.fill(feed, orders.settings.trees.outputs, desk.post)

    notice = desk.post if job.rank == 0 else lambda news: None
    course = Course(loss, job.params, orders.feature_weights, resampling, orders.rounds, orders.evals, notice)
    drawing = Drawing(ledgers[0], loss, job.split_rows, resampling.rooms[job.rank])
    boosting = SampledBoosting(course, bench, ledgers, drawing, orders.progress.model)
    base = pool.submit(boosting.forest.base_margins).result()
    for ledger, share in zip(ledgers, job.shares, strict=True):
        if orders.earlier is None and not share.roles.margins:
            ledger.start_at(base)
    return boosting
