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
from daskgbm.training.protocol import MatricesBuilt, MemoryPeaks, RankJob, RoundFinished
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


def run_rank(desk: WorkerContext, job: RankJob) -> MemoryPeaks:
    orders, device = job.orders, get_device(job.orders.device)
    keep = MatrixCache.on(desk, orders.keeping.name, orders.device) if orders.keeping else None
    if keep:
        keep.content = None
    take_in: Callable[[], Trainer]
    with device.active(job.shard.worker.threads), VramMonitor(device.free_vram, job.shard.worker.vram_free) as vram:
        with explain_full_scratch(desk):  # What XGBoost must do alone comes before the communicator.
            if orders.tuning.resampling:
                take_in = partial(build_sampled_trainer, desk, job, device, BinEncoder(orders.bins, orders.packing))
            elif keep and keep.matrices:
                take_in = partial(_on, keep.matrices, job, device)
            else:
                take_in = _prepare_exact(desk, job, keep, device)
        large = sum(job.shard.rows) * (len(orders.packing.columns) + 20) > 2**26
        with (
            collective.communicator(desk, orders.rendezvous, job.rank, orders.device, holds_much_memory=large),
            explain_full_scratch(desk),
        ):
            grower = take_in()
            collective.allreduce_any(True)  # Until all are here, one may still borrow from this spill.
            desk.drop(SPILL)
            device.trim()
            before = keep.digest() if keep and (orders.hooks.objective or orders.hooks.metric) else None
            if orders.rounds:
                _boost(desk, job, grower)
    if keep and orders.keeping and (before is None or before == keep.digest()):
        keep.content = orders.keeping.content
    return MemoryPeaks(desk.peak_rss, vram.peak_bytes)


def _prepare_exact(
    desk: WorkerContext, job: RankJob, keep: MatrixCache | None, device: Device
) -> Callable[[], ExactTrainer]:
    """Do what a rank must do alone, and return the collective part: building the matrices."""
    orders, folder = job.orders, keep.cache_folder if keep else desk.cache_folder
    reference, space = orders.bins.reference(orders.packing), None
    if orders.tuning.tier == "disk":
        bins = sum(orders.bins.counts(orders.packing))
        space = desk.hold(_CACHE_SPACE, partial(CacheSpace, folder, job.matrix_bytes, bins))
        space.make_room(folder / "trial", 0)
    kinds = set(filter(None, orders.placeholders))
    safe = {kind for kind in kinds if placeholder_is_safe(kind, device, orders.tuning, folder)}
    if safe != kinds and job.rank == 0:
        desk.post(PLACEHOLDERS_REFUSED)

    def build_matrices() -> ExactTrainer:
        matrices = keep.matrices if keep else desk.hold("matrices", partial(Matrices, device))
        for key, feed in enumerate(make_loaders(desk, job, device)):
            feed.prefer_cudf(desk.post)
            if orders.requires_cudf and feed.rows and not feed.uses_cudf:
                raise DaskGBMError(f"Worker {desk.worker.name} decoded with Arrow, and not with cuDF.")
            # XGBoost wants an eval matrix to refer to the training matrix itself.
            ref = matrices[0] if matrices else reference
            placeholder = orders.placeholders[key] if orders.placeholders[key] in safe else None
            cache, max_bin = folder / f"cache-{key}", orders.bins.max_bin
            matrices.append(build_matrix(feed, ref, max_bin, orders.tuning, cache, desk.post, placeholder, space))
        desk.drop(_CACHE_SPACE)
        matrices[0].set_info(feature_weights=orders.feature_weights)
        return _on(matrices, job, device)

    return build_matrices


def _on(matrices: list[xgboost.DMatrix], job: RankJob, device: Device) -> ExactTrainer:
    orders = job.orders
    evals = {name: matrices[key] for name, key in orders.evals.items()}
    model, seeds_itself = orders.progress.model, can_seed_itself(orders.settings, device.name)
    return ExactTrainer(
        orders.settings, orders.hooks, job.params, matrices[0], evals, model, device, seeds_itself=seeds_itself
    )


def _boost(desk: WorkerContext, job: RankJob, grower: Trainer) -> None:
    orders, history = job.orders, deepcopy(job.orders.progress.history)
    calls = CallbackRunner(orders.hooks, grower, history)
    # The sampled tier is about to work for long at the end of each period.
    periods = [orders.checkpoint_every, orders.tuning.resampling and orders.tuning.resampling.rounds]
    report = desk.post if job.rank == 0 else lambda news: desk.check()
    report(MatricesBuilt())
    segment_end, last = time.monotonic() + _SHORTEST_SEGMENT_SECONDS, False
    while not last:
        calls.before_round()
        if not history.stopped:
            scores = grower.boost(history.rounds)
            # Every rank has the same scores, so all stop at the same round without waiting for the driver.
            history.add(scores)
            calls.after_round()
            report(RoundFinished(history.rounds - 1, scores))
        last, due = collective.allreduce_any(
            history.ends(orders.rounds) or desk.finishing.is_set(),
            time.monotonic() >= segment_end or any(history.rounds % period == 0 for period in periods if period),
        )
        if history.ends(orders.rounds):
            calls.after_training()
        if last or due:
            began = time.monotonic()
            model = grower.model()
            collective.require_same_model(model)
            report(Snapshot(deepcopy(history), model))
            now = time.monotonic()
            segment_end = now + max(_SHORTEST_SEGMENT_SECONDS, _SEGMENT_FACTOR * (now - began))
