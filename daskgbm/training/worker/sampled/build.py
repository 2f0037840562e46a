"""A rank's task in the sampled tier: page its rows, and then boost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder
from daskgbm.training.protocol import Notice, RankJob, RowsRead
from daskgbm.training.worker.loaders import make_loaders
from daskgbm.training.worker.sampled.boosting import SampledConfig, SampledTrainer
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.sampler import GradientSampler
from daskgbm.xgb.gradients import Loss


def build_sampled_trainer(
    context: WorkerContext, job: RankJob, device: Device, bin_encoder: BinEncoder
) -> SampledTrainer:
    """A collective call. The desk holds the pages."""
    attempt_spec, threads, resampling = job.attempt, job.shard.worker.threads, job.attempt.tier_config.resampling
    assert resampling is not None
    held: ExitStack[bool | None] = context.get_or_create("pages", ExitStack)
    held.callback(device.trim)
    pool = ThreadPoolExecutor(threads, "daskgbm-pages")
    rank_resources, loss = (
        RankResources(context.scratch_dir, device, bin_encoder, threads, pool, context.check),
        Loss(attempt_spec.params),
    )
    page_stores = [held.enter_context(closing(PageStore(rank_resources, dense))) for dense in attempt_spec.dense]
    held.callback(pool.shutdown, cancel_futures=True)
    for page_store, loader in zip(page_stores, make_loaders(context, job, Device()), strict=True):
        page_store.fill(loader, attempt_spec.params.trees.outputs, lambda rows: context.send(RowsRead(rows)))

    def notice(text: str) -> None:
        if job.rank == 0:
            context.send(Notice(text))

    sampled_config = SampledConfig(
        loss,
        job.booster_params,
        attempt_spec.feature_weights,
        resampling,
        attempt_spec.rounds,
        attempt_spec.evals,
        notice,
    )
    sampler = GradientSampler(page_stores[0], loss, job.split_rows, resampling.max_sample_rows[job.rank])
    boosting = SampledTrainer(sampled_config, rank_resources, page_stores, sampler, attempt_spec.snapshot.model)
    base = pool.submit(boosting.forest.base_margins).result()
    for page_store, share in zip(page_stores, job.dataset_shards, strict=True):
        if attempt_spec.init_model is None and not share.roles.margins:
            page_store.start_at(base)
    return boosting
