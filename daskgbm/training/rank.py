"""The long task of one rank: build the matrices, then boost in segments and report."""

import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import xgboost

from daskgbm.cluster.desk import Desk
from daskgbm.data.packing import Packing
from daskgbm.events import Scores
from daskgbm.model.earlier import Earlier, Margins
from daskgbm.planning.memory import Tuning
from daskgbm.planning.planner import Shard
from daskgbm.streaming.bins import Bins
from daskgbm.streaming.device import Device, device_named
from daskgbm.streaming.feed import Feed, Share
from daskgbm.streaming.matrix import blanks_are_safe, build_matrix
from daskgbm.training import group
from daskgbm.training.booster import Boosting
from daskgbm.training.history import Progress
from daskgbm.training.hooks import Calls, Hooks
from daskgbm.training.params import Settings
from daskgbm.training.surveying import SPILL, spill_of, writing_scratch
from daskgbm.training.ties import Ties

_SHORTEST_SEGMENT_SECONDS = 1.0
#: A segment lasts this many times as long as saving the model took, so that saving stays a small share.
_SEGMENT_FACTOR = 100


@dataclass(frozen=True)
class Orders:
    """What is the same for all ranks."""

    rendezvous: group.Rendezvous | None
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
    bins: Bins
    #: Each eval set's name, and the key of its dataset.
    evals: Mapping[str, int]
    rounds: int
    #: Where to go on from.
    progress: Progress
    #: End a segment at each multiple of this many rounds.
    checkpoint_every: int | None


@dataclass(frozen=True)
class RankJob:
    rank: int
    shard: Shard
    shares: tuple[Share, ...]
    orders: Orders


@dataclass(frozen=True)
class Round:
    iteration: int
    scores: Scores


class Matrices(list[xgboost.DMatrix]):
    """A rank's matrices by dataset key. The desk holds them, so they can outlive a task."""

    def close(self) -> None:
        self.clear()
        Device().trim()


def start_tracker(desk: Desk, ranks: int) -> group.Rendezvous:
    # The worker's own view of its address: the client may know it through a proxy.
    return desk.hold("tracker", lambda: group.Tracker(ranks, desk.worker.ip)).rendezvous


def run_rank(desk: Desk, job: RankJob) -> int:
    """Returns the worker's peak memory."""
    orders, device = job.orders, device_named(job.orders.device)
    with device.active(job.shard.worker.threads):
        reference = orders.bins.reference(orders.packing)
        with writing_scratch(desk):
            blanks = orders.device == "cpu" and blanks_are_safe(orders.tuning.tier, desk.folder)
        ties = Ties()
        desk.unblock = ties.cut
        desk.holds_much = orders.device == "cuda" or sum(job.shard.rows) * (len(orders.packing.columns) + 20) > 2**26
        with group.joined(orders.rendezvous, job.rank, ties):
            matrices = desk.hold("matrices", Matrices)
            with writing_scratch(desk):
                _build(desk, job, device, reference, matrices, blanks)
            _boost(desk, job, matrices)
    return desk.peak_rss


def _build(
    desk: Desk, job: RankJob, device: Device, reference: xgboost.DMatrix, matrices: Matrices, blanks: bool
) -> None:
    orders, spill = job.orders, spill_of(desk, job.shard.worker)
    earlier = Margins(orders.earlier, orders.packing.layout, job.shard.worker.threads) if orders.earlier else None
    for share, rows in zip(job.shares, job.shard.rows, strict=True):
        feed = Feed(share, rows, orders.packing, orders.tuning.batch_rows, device, spill, earlier)
        feed.prefer_cudf(desk.post)
        # XGBoost wants an eval matrix to refer to the training matrix itself.
        ref = matrices[0] if matrices else reference
        cache = desk.folder / f"cache-{share.key}"
        once = blanks and orders.dense[share.key]
        matrices.append(build_matrix(feed, ref, orders.bins.max_bin, orders.tuning, cache, desk.post, read_once=once))
    matrices[0].set_info(feature_weights=orders.feature_weights)
    group.anyone(True)  # Until all are here, one may still borrow from this spill.
    desk.drop(SPILL)
    device.trim()


def _boost(desk: Desk, job: RankJob, matrices: Matrices) -> None:
    orders, history = job.orders, deepcopy(job.orders.progress.history)
    params = orders.settings.booster_params(orders.device) | {"nthread": job.shard.worker.threads}
    if orders.tuning.cached_nodes is not None:
        params["max_cached_hist_node"] = orders.tuning.cached_nodes
    evals = {name: matrices[key] for name, key in orders.evals.items()}
    boosting = Boosting(orders.settings, orders.hooks, params, matrices[0], evals, orders.progress.model)
    calls = Calls(orders.hooks, boosting.booster, history)
    boosting.booster = calls.booster
    report = desk.post if job.rank == 0 else lambda news: desk.check()
    segment_end, last = time.monotonic() + _SHORTEST_SEGMENT_SECONDS, False
    while not last:
        calls.before_round()
        if not history.stopped:
            scores = boosting.boost(history.rounds)
            # Every rank has the same scores, so all stop at the same round without waiting for the driver.
            history.add(scores)
            calls.after_round()
            report(Round(history.rounds - 1, scores))
        last, due = group.anyone(
            history.ends(orders.rounds) or desk.finishing.is_set(),
            time.monotonic() >= segment_end or history.rounds % (orders.checkpoint_every or orders.rounds) == 0,
        )
        if history.ends(orders.rounds):
            calls.after_training()
        if last or due:
            began = time.monotonic()
            model = bytes(calls.booster.save_raw("ubj"))
            group.require_same_model(model)
            report(Progress(deepcopy(history), model))
            now = time.monotonic()
            segment_end = now + max(_SHORTEST_SEGMENT_SECONDS, _SEGMENT_FACTOR * (now - began))
