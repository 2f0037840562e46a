"""The long task of one rank: take in the rows, then boost in segments and report."""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Protocol

import xgboost

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.devices.cpu import Device
from daskgbm.devices.probe import get_device
from daskgbm.devices.vram import VramMonitor
from daskgbm.encoding.bin_codes import BinEncoder
from daskgbm.errors import DaskGBMError
from daskgbm.events import Scores
from daskgbm.streaming.cache_space import CacheSpace
from daskgbm.streaming.matrix import build_matrix, placeholder_is_safe
from daskgbm.streaming.placeholders import PLACEHOLDERS_REFUSED
from daskgbm.streaming.worker_spill import SPILL, explain_full_scratch
from daskgbm.training.config.history import Snapshot
from daskgbm.training.protocol import (
    MatricesBuilt,
    MemoryPeaks,
    Notice,
    RankJob,
    RoundFinished,
    RowsRead,
    SegmentFinished,
)
from daskgbm.training.worker.callbacks import CallbackRunner
from daskgbm.training.worker.exact import ExactTrainer, can_seed_itself
from daskgbm.training.worker.loaders import make_loaders
from daskgbm.training.worker.matrix_cache import MatrixCache
from daskgbm.training.worker.sampled.build import build_sampled_trainer
from daskgbm.xgb import collective

_CACHE_SPACE = "cache space"
_SHORTEST_SEGMENT_SECONDS = 1.0
#: A segment lasts this many times as long as saving the model took, so that saving stays a small share.
_SEGMENT_FACTOR = 100


class Trainer(Protocol):
    def boost(self, iteration: int) -> Scores: ...

    def model(self) -> bytes: ...


class Matrices(list[xgboost.DMatrix]):
    """A rank's matrices by dataset key. The desk holds them, so they can outlive a task."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

    def close(self) -> None:
        self.clear()
        self._device.trim()


def run_rank(context: WorkerContext, job: RankJob) -> MemoryPeaks:
    attempt_spec, device = job.attempt, get_device(job.attempt.device)
    keep = (
        MatrixCache.acquire(context, attempt_spec.cache_ref.name, attempt_spec.device)
        if attempt_spec.cache_ref
        else None
    )
    if keep:
        keep.content = None
    take_in: Callable[[], Trainer]
    with device.active(job.shard.worker.threads), VramMonitor(device.free_vram, job.shard.worker.vram_free) as vram:
        with explain_full_scratch(context):  # What XGBoost must do alone comes before the communicator.
            if attempt_spec.tier_config.resampling:
                take_in = partial(
                    build_sampled_trainer, context, job, device, BinEncoder(attempt_spec.bins, attempt_spec.packing)
                )
            elif keep and keep.matrices:
                take_in = partial(_on, keep.matrices, job, device)
            else:
                take_in = _prepare_exact(context, job, keep, device)
        large = sum(job.shard.rows) * (len(attempt_spec.packing.columns) + 20) > 2**26
        with (
            collective.communicator(
                context, attempt_spec.rendezvous, job.rank, attempt_spec.device, holds_much_memory=large
            ),
            explain_full_scratch(context),
        ):
            trainer = take_in()
            collective.allreduce_any(True)  # Until all are here, one may still borrow from this spill.
            context.drop(SPILL)
            device.trim()
            before = (
                keep.compute_checksums()
                if keep and (attempt_spec.hooks.objective or attempt_spec.hooks.metric)
                else None
            )
            if attempt_spec.rounds:
                _boost(context, job, trainer)
    if keep and attempt_spec.cache_ref and (before is None or before == keep.compute_checksums()):
        keep.content = attempt_spec.cache_ref.cache_key
    return MemoryPeaks(context.peak_rss, vram.peak_bytes)


def _prepare_exact(
    context: WorkerContext, job: RankJob, keep: MatrixCache | None, device: Device
) -> Callable[[], ExactTrainer]:
    """Do what a rank must do alone, and return the collective part: building the matrices."""
    attempt_spec, folder = job.attempt, keep.cache_folder if keep else context.cache_folder
    reference, space = attempt_spec.bins.reference(attempt_spec.packing), None
    if attempt_spec.tier_config.tier == "disk":
        bins = sum(attempt_spec.bins.counts(attempt_spec.packing))
        space = context.get_or_create(_CACHE_SPACE, partial(CacheSpace, folder, job.matrix_bytes, bins))
        space.make_room(folder / "trial", 0)
    kinds = set(filter(None, attempt_spec.placeholders))
    safe = {kind for kind in kinds if placeholder_is_safe(kind, device, attempt_spec.tier_config, folder)}
    if safe != kinds and job.rank == 0:
        context.send(Notice(PLACEHOLDERS_REFUSED))

    def build_matrices() -> ExactTrainer:
        matrices = keep.matrices if keep else context.get_or_create("matrices", partial(Matrices, device))
        for key, loader in enumerate(make_loaders(context, job, device)):
            loader.prefer_cudf(lambda text: context.send(Notice(text)))
            if attempt_spec.requires_cudf and loader.rows and not loader.uses_cudf:
                raise DaskGBMError(f"Worker {context.worker.name} decoded with Arrow, and not with cuDF.")
            # XGBoost wants an eval matrix to refer to the training matrix itself.
            ref = matrices[0] if matrices else reference
            placeholder = attempt_spec.placeholders[key] if attempt_spec.placeholders[key] in safe else None
            cache, max_bin = folder / f"cache-{key}", attempt_spec.bins.max_bin
            matrices.append(
                build_matrix(
                    loader,
                    ref,
                    max_bin,
                    attempt_spec.tier_config,
                    cache,
                    lambda rows: context.send(RowsRead(rows)),
                    placeholder,
                    space,
                )
            )
        context.drop(_CACHE_SPACE)
        matrices[0].set_info(feature_weights=attempt_spec.feature_weights)
        return _on(matrices, job, device)

    return build_matrices


def _on(matrices: list[xgboost.DMatrix], job: RankJob, device: Device) -> ExactTrainer:
    attempt_spec = job.attempt
    evals = {name: matrices[key] for name, key in attempt_spec.evals.items()}
    model, seeds_itself = attempt_spec.snapshot.model, can_seed_itself(attempt_spec.params, device.name)
    return ExactTrainer(
        attempt_spec.params,
        attempt_spec.hooks,
        job.booster_params,
        matrices[0],
        evals,
        model,
        device,
        seeds_itself=seeds_itself,
    )


def _boost(context: WorkerContext, job: RankJob, trainer: Trainer) -> None:
    attempt_spec, history = job.attempt, deepcopy(job.attempt.snapshot.history)
    calls = CallbackRunner(attempt_spec.hooks, trainer, history)
    # The sampled tier is about to work for long at the end of each period.
    periods = [
        attempt_spec.checkpoint_every,
        attempt_spec.tier_config.resampling and attempt_spec.tier_config.resampling.rounds,
    ]
    report = context.send if job.rank == 0 else lambda news: context.check()
    report(MatricesBuilt())
    segment_end, last = time.monotonic() + _SHORTEST_SEGMENT_SECONDS, False
    while not last:
        calls.before_round()
        if not history.stopped:
            scores = trainer.boost(history.rounds)
            # Every rank has the same scores, so all stop at the same round without waiting for the driver.
            history.add(scores)
            calls.after_round()
            report(RoundFinished(history.rounds - 1, scores))
        last, due = collective.allreduce_any(
            history.ends(attempt_spec.rounds) or context.should_finish,
            time.monotonic() >= segment_end or any(history.rounds % period == 0 for period in periods if period),
        )
        if history.ends(attempt_spec.rounds):
            calls.after_training()
        if last or due:
            began = time.monotonic()
            model = trainer.model()
            collective.require_same_model(model)
            report(SegmentFinished(Snapshot(deepcopy(history), model)))
            now = time.monotonic()
            segment_end = now + max(_SHORTEST_SEGMENT_SECONDS, _SEGMENT_FACTOR * (now - began))
