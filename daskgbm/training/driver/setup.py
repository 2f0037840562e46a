"""What comes before the matrices: opening the data, having it surveyed, and planning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from distributed import Client

from daskgbm.cluster.pool import WorkerPool
from daskgbm.cluster.retry import MemoryFailures
from daskgbm.data.source import Source
from daskgbm.events import Listener, notice
from daskgbm.ingest import survey
from daskgbm.ingest.materialize import Materializer
from daskgbm.ingest.opening import find_files, fingerprint_files, open_source
from daskgbm.ingest.resources import choose_device, measure_workers, require_one_xgboost
from daskgbm.planning.inputs import WorkerResources
from daskgbm.planning.planner import ExecutionPlan, make_execution_plan
from daskgbm.planning.sampling import SampleFraction
from daskgbm.survey.survey import Survey
from daskgbm.text import format_count
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.config.sampled_support import find_unsupported
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.preprocessing import manifest_json
from daskgbm.training.preprocessing.build import ManifestBuilder
from daskgbm.training.preprocessing.manifest import DataManifest
from daskgbm.training.protocol import MatrixCacheRef


@dataclass
class SetupState:
    """Each of these is settled by the first attempt that gets that far."""

    materializer: Materializer
    device: str
    sources: list[Source] = field(default_factory=list)
    manifest: DataManifest | None = None

    @classmethod
    def at_first(cls, client: Client, request: TrainRequest) -> "SetupState":
        return cls(Materializer(client, request.datasets, request.scratch), request.params.device)


class DataSetup:
    #: Whether a collection's rows are dealt out in order, wherever they were computed.
    _in_order = False

    def __init__(self, settled: SetupState, request: TrainRequest, run_state: RunState, listener: Listener) -> None:
        self.settled, self._request, self._run_state, self._listener = settled, request, run_state, listener

    def open(self, pool: WorkerPool) -> None:
        """Find the run's files and compute its collections, make sure that they are those which it began with, and
        take up the survey of them if there is one."""
        run_state, datasets, settled = self._run_state, self._request.datasets, self.settled
        shelved, files = settled.materializer.materialize(pool, self._listener), []
        for key, spec in enumerate(datasets):
            found = [own.file for own in shelved[key]] if key in shelved else find_files(pool, spec)
            files.append(run_state.select_run_files(key, found))
        run_state.verify_files([fingerprint_files(pool, own) for own in files])

        sources = []
        for key, (spec, own) in enumerate(zip(datasets, files, strict=True)):
            if key in shelved:
                admitted = {file.relative for file in own}
                partitions = [partition for partition in shelved[key] if partition.file.relative in admitted]
                sources.append(Source.from_tables(settled.materializer.specs[key], partitions))
            else:
                sources.append(settled.sources[key] if settled.sources else open_source(pool, spec, own))
        settled.sources = sources
        if settled.manifest is not None and shelved:  # Some partitions have moved.
            settled.manifest = manifest_json.manifest_from_json(
                manifest_json.manifest_to_json(settled.manifest), sources
            )
        elif settled.manifest is None and run_state.survey is not None:
            self._take_up_stored_study()

    def schedule(self, pool: WorkerPool, failures: MemoryFailures, *, spills: bool) -> ExecutionPlan:
        workers = self._measure(pool)
        if self.settled.manifest is None:
            self._survey(pool, workers, failures, spills=spills)
        return self._planned(workers, failures)

    def cache_ref(self) -> MatrixCacheRef | None:
        """Where the ranks keep their matrices, if these are to outlive the attempt."""
        return None

    def _take_up_stored_study(self) -> None:
        assert self._run_state.survey is not None
        self.settled.manifest = manifest_json.manifest_from_json(self._run_state.survey, self.settled.sources)
        if not (history := self._run_state.snapshot.history).ends(self._request.rounds):
            notice(f"Resuming after {format_count(history.rounds, 'round')}.")

    def _measure(self, pool: WorkerPool) -> list[WorkerResources]:
        require_one_xgboost(pool)
        self.settled.device = choose_device(pool, self.settled.device)
        return measure_workers(pool, self.settled.device, self._request.limits)

    def _survey(
        self, pool: WorkerPool, workers: Sequence[WorkerResources], failures: MemoryFailures, *, spills: bool
    ) -> list[Survey]:
        settled, host_failures = self.settled, failures.total - failures.vram
        frugal = [replace(worker, ram=worker.ram // 4**host_failures) for worker in workers]
        survey_runner = survey.SurveyRunner(pool, frugal, spills, self._listener)
        settled.manifest, surveys = ManifestBuilder(
            survey_runner, settled.sources, self._request, settled.device == "cuda"
        ).manifest()
        return surveys

    def _planned(self, workers: Sequence[WorkerResources], failures: MemoryFailures) -> ExecutionPlan:
        request, manifest = self._request, self.settled.manifest
        addresses = [] if self._in_order else [worker.address for worker in workers]
        assert manifest is not None
        work = manifest.workload(
            request.params, self.settled.device, addresses, continues=request.init_model is not None
        )
        samplable = not find_unsupported(request.params, request.hooks, manifest.datasets[0].shard.roles)
        before = self._run_state.plan.resample_fraction if self._run_state.plan else None
        fraction = SampleFraction(request.resample_fraction, before or 1.0)
        work = replace(work, samplable=samplable, fraction=fraction, vram_failures=failures.vram)
        scheduled = make_execution_plan(work, workers, request.tier, failures.total)
        if request.limits.page_rows is not None:
            scheduled = replace(scheduled, tier_config=scheduled.tier_config.with_pages_of(request.limits.page_rows))
        if before and (now := scheduled.plan.resample_fraction) != before:
            notice(f"The sample shrinks from {before:g} to {now:g} of the rows, to fit the workers.")
        return replace(scheduled, plan=manifest.describe_plan(scheduled.plan, request.params))
