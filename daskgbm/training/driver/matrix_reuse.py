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
    stamps: list[list[FileFingerprint]] = field(default_factory=list)
    #: The latest survey: what it found, and the parameters that it depends on.
    study: DataManifest | None = None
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

    def __init__(self, stock: PreparedState, request: TrainRequest, journal: RunState, listener: Listener) -> None:
        super().__init__(stock.settled, request, journal, listener)
        self._stock, self.settled.study = stock, None
        if stock.stamps:
            journal.adopt(stock.stamps)
        self._resumed = journal.survey is not None
        if self._resumed:
            self._take_up_stored_study()
        elif stock.study is not None and stock.surveyed_for == _needs(request):
            self.settled.study = repack(stock.study, stock.surveys, request, self.settled.device == "cuda")

    def open(self, crew: WorkerPool) -> None:
        """The data is opened only if it has to be read."""

    def schedule(self, crew: WorkerPool, failures: MemoryFailures, *, spills: bool) -> ExecutionPlan:
        stock = self._stock
        stock.memory_failures = failures = max(failures, stock.memory_failures)
        if (outcome := self._reused(crew, failures)) is not None:
            if isinstance(outcome, ExecutionPlan):
                return outcome
            notice(f"Building the prepared matrices again: {outcome}.")
        stock.content = ""
        crew.everyone(_empty, (stock.name, self.settled.device if stock.workers else "cpu"))
        stock.lease.addresses = frozenset(member.address for member in crew.members)
        super().open(crew)
        stock.stamps, stock.workers, stock.threads = (
            self._journal.stamps,
            self._measure(crew),
            self._request.limits.threads,
        )
        if self.settled.study is None:
            stock.surveyed_for = _needs(self._request)
            stock.surveys, stock.study = (), None
            stock.surveys = self._survey(crew, stock.workers, failures, spills=spills)
        if not self._resumed:  # Its partitions may have moved.
            stock.study = self.settled.study
        scheduled = self._planned(stock.workers, failures)
        stock.content = self._content(scheduled)
        return scheduled

    def keeping(self) -> MatrixCacheRef:
        return MatrixCacheRef(self._stock.name, self._stock.content)

    def _reused(self, crew: WorkerPool, failures: MemoryFailures) -> ExecutionPlan | str | None:
        """The schedule on the kept matrices, or why they will not do. Nothing, if there are none yet."""
        stock = self._stock
        if not stock.content:
            return None
        if self.settled.study is None:
            return "this trial needs other bins or classes"
        if [worker.address for worker in stock.workers] != [member.address for member in crew.members]:
            return "the workers have changed"
        if stock.threads != self._request.limits.threads:
            return "nthread has changed"
        scheduled = self._planned(stock.workers, failures)
        if self._content(scheduled) != stock.content:
            return "this trial needs other columns, another tier or fewer workers"
        questions = {shard.worker.address: (stock.name, self.settled.device) for shard in scheduled.shards}
        if set(crew.run(_content, questions).values()) != {stock.content}:
            return "a worker has given them up, or a trial failed or changed them"
        return scheduled

    def _content(self, scheduled: ExecutionPlan) -> str:
        assert self.settled.study is not None
        stored, tuning = (
            manifest_json.manifest_to_json(self.settled.study),
            replace(scheduled.tuning, cached_nodes=None),
        )
        if tuning.tier == "memory":  # The batches leave no trace.
            tuning = replace(tuning, batch_rows=0)
        shards = [(shard.worker.address, shard.splits) for shard in scheduled.shards]
        facts = [
            stored["layout"],
            stored["max_bin"],
            stored["knots"],
            self.settled.study.packing.columns,
            shards,
            tuning,
        ]
        return hashlib.sha256(json.dumps(facts, default=repr).encode()).hexdigest()


def _needs(request: TrainRequest) -> object:
    """The parameters that decide the bins and the classes."""
    settings, task = request.settings, request.settings.objective.partition(":")[0]
    return settings.max_bin, task in ("binary", "multi") and task, settings.params.get("num_class")


def _empty(desk: WorkerContext, which: tuple[str, str]) -> None:
    MatrixCache.on(desk, *which).empty()
    desk.drop(which[0])


def _content(desk: WorkerContext, which: tuple[str, str]) -> str | None:
    return MatrixCache.on(desk, *which).content
