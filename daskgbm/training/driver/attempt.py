"""One attempt at the remaining rounds: a new tracker, and one long task for each rank."""

from contextlib import suppress

from daskgbm.cluster.pool import WorkerPool
from daskgbm.errors import DaskGBMError
from daskgbm.events import Listener, notice
from daskgbm.planning.inputs import TableShape
from daskgbm.planning.memory import table_row_bytes
from daskgbm.planning.planner import ExecutionPlan
from daskgbm.streaming.matrix import count_passes
from daskgbm.streaming.placeholders import choose_placeholder
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.preprocessing.manifest import DataManifest
from daskgbm.training.protocol import (
    AttemptSpec,
    MatricesBuilt,
    MatrixCacheRef,
    Notice,
    RankJob,
    RankMessage,
    RoundFinished,
    RowsRead,
    SegmentFinished,
)
from daskgbm.training.worker.rank import run_rank
from daskgbm.xgb.collective import start_tracker
from daskgbm.xgb.constraints import column_weights, params_for_packing

#: After an interrupt, how long the round under way may take to complete.
_FINISH_SECONDS = 10.0


class Attempt:
    def __init__(
        self,
        pool: WorkerPool,
        request: TrainRequest,
        run_state: RunState,
        listener: Listener,
        cache_ref: MatrixCacheRef | None,
    ) -> None:
        self._pool, self._request, self._run_state, self._listener = pool, request, run_state, listener
        self._cache_ref, self._built, self._boosting = cache_ref, False, False

    def run(self, manifest: DataManifest, schedule: ExecutionPlan) -> None:
        """Each segment goes to the journal as it ends, so a failure loses only the one under way."""
        plan, shards = schedule.plan, schedule.shards
        self._listener.planned(plan)
        self._listener.begin(
            "Reading", sum(table.rows for table in manifest.datasets) * count_passes(plan.device, plan.tier)
        )
        shapes = [manifest.shape(table) for table in manifest.datasets]
        row_bytes = [table_row_bytes(shape, plan.device == "cuda") for shape in shapes]
        attempt_spec, jobs = self._attempt_spec(manifest, schedule, shapes), {}
        addresses = [member.address for member in self._pool.workers]
        if self._request.hooks.metric and len(shards) > 1 and not self._run_state.snapshot.history.rounds:
            notice("The custom metric is the mean of each worker's value, weighted by rows.")
        for rank, shard in enumerate(shards):
            shares = (
                table.shard_for(own, addresses) for table, own in zip(manifest.datasets, shard.splits, strict=True)
            )
            split_rows = {split: manifest.datasets[0].split_rows[split] for split in sorted(shard.splits[0])}
            matrix_bytes = int(sum(rows * size for rows, size in zip(shard.rows, row_bytes, strict=True)))
            jobs[shard.worker.address] = RankJob(rank, shard, tuple(shares), attempt_spec, split_rows, matrix_bytes)
        try:
            peaks = self._pool.run(run_rank, jobs, self._hear)
        except KeyboardInterrupt:
            if self._boosting:
                with suppress(DaskGBMError):  # The signal may have reached the workers too.
                    self._pool.finish(self._hear, _FINISH_SECONDS)
            raise
        by_name = {shard.worker.name: peaks[shard.worker.address] for shard in shards}
        self._run_state.ram_peaks = {name: peak.ram for name, peak in by_name.items()}
        self._run_state.vram_peaks = {name: peak.vram for name, peak in by_name.items() if plan.device == "cuda"}

    def _attempt_spec(self, manifest: DataManifest, schedule: ExecutionPlan, shapes: list[TableShape]) -> AttemptSpec:
        request, rendezvous = self._request, None
        if len(schedule.shards) > 1:
            host = schedule.shards[0].worker.address
            rendezvous = self._pool.run(start_tracker, {host: len(schedule.shards)})[host]
        return AttemptSpec(
            rendezvous=rendezvous,
            params=params_for_packing(manifest.resolve_params(request.params), manifest.packing),
            hooks=request.hooks,
            init_model=request.init_model,
            feature_weights=column_weights(request.datasets[0].feature_weights, manifest.packing),
            device=schedule.plan.device,
            tier_config=schedule.tier_config,
            packing=manifest.packing,
            dense=tuple(shape.dense and not shape.sparse for shape in shapes),
            placeholders=tuple(choose_placeholder(shape, schedule.plan.device == "cuda") for shape in shapes),
            bins=manifest.bins,
            evals=request.evals,
            rounds=request.rounds,
            snapshot=self._run_state.snapshot,
            checkpoint_every=request.checkpoint_every if self._run_state.folder else None,
            cache_ref=self._cache_ref,
            requires_cudf=request.limits.requires_cudf,
        )

    def _hear(self, messages: list[RankMessage]) -> None:
        if snapshots := [message.snapshot for message in messages if isinstance(message, SegmentFinished)]:
            self._run_state.advance(snapshots)
        for message in messages:
            match message:
                case RoundFinished(iteration, scores):
                    self._boosting = True
                    self._listener.boosted(iteration, self._request.rounds, scores)
                case MatricesBuilt():
                    self._built = True
                    self._listener.begin("Boosting", self._request.rounds)
                case Notice(text):
                    notice(text)
                case RowsRead(rows) if not self._built:
                    self._listener.advance(rows)
