"""What comes before the matrices: opening the data, having it surveyed, and planning."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from distributed import Client

from daskgbm.cluster.pool import Crew
from daskgbm.cluster.retry import MemoryFailures
from daskgbm.data.source import Source
from daskgbm.events import Listener, notice
from daskgbm.ingest import survey
from daskgbm.ingest.materialize import Shelving
from daskgbm.ingest.opening import find_files, open_source, stamp_files
from daskgbm.ingest.resources import choose_device, measure, require_one_xgboost
from daskgbm.planning.inputs import Resources
from daskgbm.planning.planner import Schedule, schedule
from daskgbm.planning.sampling import Fraction
from daskgbm.survey.survey import Survey
from daskgbm.text import counted
from daskgbm.training.config.request import Request
from daskgbm.training.config.sampled_support import unsupported
from daskgbm.training.driver.run_state import Journal
from daskgbm.training.preprocessing import manifest_json
from daskgbm.training.preprocessing.build import Studying
from daskgbm.training.preprocessing.manifest import Study
from daskgbm.training.protocol import Keeping


@dataclass
class Settled:
    """Each of these is settled by the first attempt that gets that far."""

    shelving: Shelving
    device: str
    sources: list[Source] = field(default_factory=list)
    study: Study | None = None

    @classmethod
    def at_first(cls, client: Client, request: Request) -> "Settled":
        return cls(Shelving(client, request.datasets, request.scratch), request.settings.device)


class Groundwork:
    #: Whether a collection's rows are dealt out in order, wherever they were computed.
    _in_order = False

    def __init__(self, settled: Settled, request: Request, journal: Journal, listener: Listener) -> None:
        self.settled, self._request, self._journal, self._listener = settled, request, journal, listener

    def open(self, crew: Crew) -> None:
        """Find the run's files and compute its collections, make sure that they are those which it began with, and
        take up the survey of them if there is one."""
        journal, datasets, settled = self._journal, self._request.datasets, self.settled
        shelved, files = settled.shelving.partitions(crew, self._listener), []
        for key, spec in enumerate(datasets):
            found = [own.file for own in shelved[key]] if key in shelved else find_files(crew, spec)
            files.append(journal.admit(key, found))
        journal.vouch([stamp_files(crew, own) for own in files])

        sources = []
        for key, (spec, own) in enumerate(zip(datasets, files, strict=True)):
            if key in shelved:
                admitted = {file.relative for file in own}
                partitions = [partition for partition in shelved[key] if partition.file.relative in admitted]
                sources.append(Source.of(settled.shelving.specs[key], partitions))
            else:
                sources.append(settled.sources[key] if settled.sources else open_source(crew, spec, own))
        settled.sources = sources
        if settled.study is not None and shelved:  # Some partitions have moved.
            settled.study = manifest_json.load(manifest_json.dump(settled.study), sources)
        elif settled.study is None and journal.survey is not None:
            self._take_up_stored_study()

    def schedule(self, crew: Crew, failures: MemoryFailures, *, spills: bool) -> Schedule:
        workers = self._measure(crew)
        if self.settled.study is None:
            self._survey(crew, workers, failures, spills=spills)
        return self._planned(workers, failures)

    def keeping(self) -> Keeping | None:
        """Where the ranks keep their matrices, if these are to outlive the attempt."""
        return None

    def _take_up_stored_study(self) -> None:
        assert self._journal.survey is not None
        self.settled.study = manifest_json.load(self._journal.survey, self.settled.sources)
        if not (history := self._journal.progress.history).ends(self._request.rounds):
            notice(f"Resuming after {counted(history.rounds, 'round')}.")

    def _measure(self, crew: Crew) -> list[Resources]:
        require_one_xgboost(crew)
        self.settled.device = choose_device(crew, self.settled.device)
        return measure(crew, self.settled.device, self._request.limits)

    def _survey(
        self, crew: Crew, workers: Sequence[Resources], failures: MemoryFailures, *, spills: bool
    ) -> list[Survey]:
        settled, host_failures = self.settled, failures.total - failures.vram
        frugal = [replace(worker, ram=worker.ram // 4**host_failures) for worker in workers]
        surveyors = survey.Surveyors(crew, frugal, spills, self._listener)
        settled.study, surveys = Studying(surveyors, settled.sources, self._request, settled.device == "cuda").study()
        return surveys

    def _planned(self, workers: Sequence[Resources], failures: MemoryFailures) -> Schedule:
        request, study = self._request, self.settled.study
        addresses = [] if self._in_order else [worker.address for worker in workers]
        assert study is not None
        work = study.workload(request.settings, self.settled.device, addresses, continues=request.earlier is not None)
        samplable = not unsupported(request.settings, request.hooks, study.tables[0].share.roles)
        before = self._journal.plan.resample_fraction if self._journal.plan else None
        fraction = Fraction(request.resample_fraction, before or 1.0)
        work = replace(work, samplable=samplable, fraction=fraction, vram_failures=failures.vram)
        scheduled = schedule(work, workers, request.tier, failures.total)
        if request.limits.page_rows is not None:
            scheduled = replace(scheduled, tuning=scheduled.tuning.with_pages_of(request.limits.page_rows))
        if before and (now := scheduled.plan.resample_fraction) != before:
            notice(f"The sample shrinks from {before:g} to {now:g} of the rows, to fit the workers.")
        return replace(scheduled, plan=study.described(scheduled.plan, request.settings))
