"""Setting a rank up for the sampled tier: writing its rows to pages, and creating its trainer."""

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
    """Return the rank's trainer. This is a collective call. The pages last as long as the worker's ``context``."""
    attempt = job.attempt
    resampling = attempt.tier_config.resampling
    assert resampling is not None

    threads = job.shard.worker.threads
    resources = RankResources(
        folder=context.scratch_dir,
        device=device,
        bin_encoder=bin_encoder,
        threads=threads,
        pool=ThreadPoolExecutor(threads, "daskgbm-pages"),
        check_canceled=context.check,
    )
    page_stores = _build_page_stores(context, job, resources)

    def send_notice(text: str) -> None:
        if job.rank == 0:
            context.send(Notice(text))

    config = SampledConfig(
        loss=Loss(attempt.params),
        booster_params=job.booster_params,
        feature_weights=attempt.feature_weights,
        resampling=resampling,
        rounds=attempt.rounds,
        evals=attempt.evals,
        notice=send_notice,
    )
    sampler = GradientSampler(page_stores[0], config.loss, job.split_rows, resampling.max_sample_rows[job.rank])
    trainer = SampledTrainer(config, resources, page_stores, sampler, attempt.snapshot.model)

    intercept = resources.pool.submit(trainer.forest.predict_intercept).result()
    for page_store, shard in zip(page_stores, job.dataset_shards, strict=True):
        if attempt.init_model is None and not shard.roles.margins:
            page_store.reset_margins(intercept)
    return trainer


def _build_page_stores(context: WorkerContext, job: RankJob, resources: RankResources) -> list[PageStore]:
    """Return a filled page store for each dataset, and make the worker's context free them and the thread pool."""
    # The stack unwinds in reverse: the pool stops, the files close, and then the freed memory is given back.
    cleanup: ExitStack[bool | None] = context.get_or_create("pages", ExitStack)
    cleanup.callback(resources.device.trim)
    code_formats = map(resources.bin_encoder.get_code_format, job.attempt.has_missing)
    page_stores = [cleanup.enter_context(closing(PageStore(resources, code_format))) for code_format in code_formats]
    cleanup.callback(resources.pool.shutdown, cancel_futures=True)

    # The rows are binned on the CPU, whichever device trains.
    loaders = make_loaders(context, job, Device())
    outputs = job.attempt.params.trees.outputs
    for page_store, loader, in_place in zip(page_stores, loaders, job.attempt.codes_in_place, strict=True):
        page_store.fill(loader, outputs, lambda rows: context.send(RowsRead(rows)), in_place=in_place)
    return page_stores
