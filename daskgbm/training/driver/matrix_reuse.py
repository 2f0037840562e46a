"""The groundwork of a trial on prepared data: it takes what earlier trials left wherever that gives the same model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from distributed import Client

from daskgbm.cluster.leases import Lease
from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.retry import MemoryFailures
from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.events import Listener, notice
from daskgbm.ingest.file_fingerprints import FileFingerprint
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.planner import ExecutionPlan
from daskgbm.survey.survey import Survey
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.driver.setup import DataSetup, SetupState
from daskgbm.training.preprocessing import manifest_json
from daskgbm.training.preprocessing.build import repack
from daskgbm.training.preprocessing.manifest import DataManifest
from daskgbm.training.protocol import MatrixCacheRef
from daskgbm.training.worker.matrix_cache import MatrixCache


@dataclass
class PreparedState:
    """What the driver has of prepared data."""

    name: str
    client: Client
    lease: Lease
    settled: SetupState
    fingerprints: list[list[FileFingerprint]] = field(default_factory=list)
    #: The latest survey: what it found, and the parameters that it depends on.
    manifest: DataManifest | None = None
    surveys: Sequence[Survey] = ()
    surveyed_for: object = None
    #: As they were before they held the matrices.
    workers: Sequence[WorkerResources] = ()
    threads: int | None = None
    content: str = ""
    memory_failures: MemoryFailures = field(default_factory=MemoryFailures)


class MatrixReuse(DataSetup):
    #: Rows in order suit every trial, also one that samples them.
    _in_order = True

    def __init__(
        self, prepared_state: PreparedState, request: TrainRequest, run_state: RunState, listener: Listener
    ) -> None:
        super().__init__(prepared_state.settled, request, run_state, listener)
        self._prepared_state, self.settled.manifest = prepared_state, None
        if prepared_state.fingerprints:
            run_state.verify_prepared_files(prepared_state.fingerprints)
        self._resumed = run_state.survey is not None
        if self._resumed:
            self._take_up_stored_study()
        elif prepared_state.manifest is not None and prepared_state.surveyed_for == _needs(request):
            self.settled.manifest = repack(
                prepared_state.manifest, prepared_state.surveys, request, self.settled.device == "cuda"
            )

    def open(self, pool: WorkerPool) -> None:
        """The data is opened only if it has to be read."""

    def schedule(self, pool: WorkerPool, failures: MemoryFailures, *, spills: bool) -> ExecutionPlan:
        prepared_state = self._prepared_state
        prepared_state.memory_failures = failures = max(failures, prepared_state.memory_failures)
        if (outcome := self._reused(pool, failures)) is not None:
            if isinstance(outcome, ExecutionPlan):
                return outcome
            notice(f"Building the prepared matrices again: {outcome}.")
        prepared_state.content = ""
        pool.run_on_all(_empty, (prepared_state.name, self.settled.device if prepared_state.workers else "cpu"))
        prepared_state.lease.addresses = frozenset(member.address for member in pool.workers)
        super().open(pool)
        prepared_state.fingerprints, prepared_state.workers, prepared_state.threads = (
            self._run_state.fingerprints,
            self._measure(pool),
            self._request.limits.threads,
        )
        if self.settled.manifest is None:
            prepared_state.surveyed_for = _needs(self._request)
            prepared_state.surveys, prepared_state.manifest = (), None
            prepared_state.surveys = self._survey(pool, prepared_state.workers, failures, spills=spills)
        if not self._resumed:  # Its partitions may have moved.
            prepared_state.manifest = self.settled.manifest
        scheduled = self._planned(prepared_state.workers, failures)
        prepared_state.content = self._content(scheduled)
        return scheduled

    def cache_ref(self) -> MatrixCacheRef:
        return MatrixCacheRef(self._prepared_state.name, self._prepared_state.content)

    def _reused(self, pool: WorkerPool, failures: MemoryFailures) -> ExecutionPlan | str | None:
        """The schedule on the kept matrices, or why they will not do. Nothing, if there are none yet."""
        prepared_state = self._prepared_state
        if not prepared_state.content:
            return None
        if self.settled.manifest is None:
            return "this trial needs other bins or classes"
        if [worker.address for worker in prepared_state.workers] != [member.address for member in pool.workers]:
            return "the workers have changed"
        if prepared_state.threads != self._request.limits.threads:
            return "nthread has changed"
        scheduled = self._planned(prepared_state.workers, failures)
        if self._content(scheduled) != prepared_state.content:
            return "this trial needs other columns, another tier or fewer workers"
        questions = {shard.worker.address: (prepared_state.name, self.settled.device) for shard in scheduled.shards}
        if set(pool.run(_content, questions).values()) != {prepared_state.content}:
            return "a worker has given them up, or a trial failed or changed them"
        return scheduled

    def _content(self, scheduled: ExecutionPlan) -> str:
        assert self.settled.manifest is not None
        stored, tier_config = (
            manifest_json.manifest_to_json(self.settled.manifest),
            replace(scheduled.tier_config, cached_nodes=None),
        )
        if tier_config.tier == "memory":  # The batches leave no trace.
            tier_config = replace(tier_config, batch_rows=0)
        shards = [(shard.worker.address, shard.splits) for shard in scheduled.shards]
        facts = [
            stored["layout"],
            stored["max_bin"],
            stored["knots"],
            self.settled.manifest.packing.columns,
            shards,
            tier_config,
        ]
        return hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()


def _needs(request: TrainRequest) -> object:
    """The parameters that decide the bins and the classes."""
    settings, task = request.params, request.params.objective.partition(":")[0]
    return settings.max_bin, task in ("binary", "multi") and task, settings.values.get("num_class")


def _empty(context: WorkerContext, which: tuple[str, str]) -> None:
    MatrixCache.acquire(context, *which).clear()
    context.drop(which[0])


def _content(context: WorkerContext, which: tuple[str, str]) -> str | None:
    return MatrixCache.acquire(context, *which).content
