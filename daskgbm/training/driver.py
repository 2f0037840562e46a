"""The driver: it has the data surveyed, plans, and makes attempts until the rounds are done."""

from contextlib import suppress
from dataclasses import replace

from distributed import Client

from daskgbm.cluster.crew import Crew, Setback, roll_call
from daskgbm.data.packing import Packing
from daskgbm.data.source import Source
from daskgbm.errors import DaskGBMError, counted
from daskgbm.events import Listener, notice
from daskgbm.model.export import export
from daskgbm.model.schema import Schema
from daskgbm.planning.plan import Plan
from daskgbm.planning.planner import Schedule, schedule
from daskgbm.planning.sampling import Fraction
from daskgbm.training import stored_study, surveying
from daskgbm.training.attempt import Attempt
from daskgbm.training.journal import Journal
from daskgbm.training.recovery import REPLACEMENT_SECONDS, Recovery
from daskgbm.training.request import Request
from daskgbm.training.resources import choose_device, measure, require_one_xgboost
from daskgbm.training.result import Result
from daskgbm.training.sampled.support import unsupported
from daskgbm.training.shelving import Shelving
from daskgbm.training.study import Study
from daskgbm.training.studying import Studying


class Driver:
    def __init__(self, client: Client, request: Request, listener: Listener, journal: Journal | None = None) -> None:
        self._client, self._request, self._listener = client, request, listener
        self._journal = journal or Journal(request)
        self._recovery = Recovery(self._journal.progress.history.rounds)
        self._shelving = Shelving(client, request.datasets, request.scratch)
        # Each is settled by the first attempt that gets that far.
        self._device = request.settings.device
        self._sources: list[Source] = []
        self._study: Study | None = None

    def plan(self) -> Plan:
        with Crew(self._client, roll_call(self._client), self._request.scratch, self._request.stall_seconds) as crew:
            self._open(crew)
            return self._schedule(crew, spills=False).plan

    def train(self) -> Result:
        journal = self._journal
        try:
            self._attempt_until_done()
            assert self._study is not None
            return self._result(self._study.packing)
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            if self._study is not None:
                with suppress(DaskGBMError, OSError):  # The first failure is the one to report.
                    journal.save("interrupted" if interrupted else "failed")
                    if journal.folder is not None and journal.progress.model is not None and not journal.was_finished:
                        rounds = counted(journal.progress.history.rounds, "round")
                        notice(f"{journal.folder.url} keeps {rounds}. Run the same command again to go on.")
            raise

    def _attempt_until_done(self) -> None:
        request, journal = self._request, self._journal
        members, doubted = roll_call(self._client), set()
        while True:
            crew = Crew(self._client, members, request.scratch, request.stall_seconds)
            journal.attempts += not self._is_complete
            try:
                with crew:
                    return self._attempt(crew)
            except Setback as setback:
                rounds = journal.progress.history.rounds
                journal.recoveries.append({"rounds": rounds, "reason": str(setback)})
                self._recovery.after(setback, rounds)
                doubted |= crew.lost
                members = roll_call(self._client, doubted, len(members), REPLACEMENT_SECONDS)
                notice(f"{setback} Going on after {counted(rounds, 'round')}, with {counted(len(members), 'worker')}.")

    @property
    def _is_complete(self) -> bool:
        return self._journal.progress.history.ends(self._request.rounds)

    def _attempt(self, crew: Crew) -> None:
        self._open(crew)
        if not self._is_complete:
            scheduled = self._schedule(crew, spills=True)
            assert self._study is not None
            self._journal.begin(self._study, scheduled.plan)
            Attempt(crew, self._request, self._journal, self._listener).run(self._study, scheduled)

    def _open(self, crew: Crew) -> None:
        """Find the run's files and compute its collections, make sure that they are those which it began with, and
        take up the survey of them if there is one."""
        journal, datasets, shelving = self._journal, self._request.datasets, self._shelving
        shelved, files = shelving.partitions(crew, self._listener), []
        for key, spec in enumerate(datasets):
            found = [own.file for own in shelved[key]] if key in shelved else surveying.find_files(crew, spec)
            files.append(journal.admit(key, found))
        journal.vouch([surveying.stamp_files(crew, own) for own in files])

        first, sources = not self._sources, []
        for key, (spec, own) in enumerate(zip(datasets, files, strict=True)):
            if key in shelved:
                admitted = {file.relative for file in own}
                sources.append(Source.of(shelving.specs[key], [p for p in shelved[key] if p.file.relative in admitted]))
            else:
                sources.append(surveying.open_source(crew, spec, own) if first else self._sources[key])
        self._sources = sources
        if self._study is not None and shelved:  # Some partitions have moved.
            self._study = stored_study.load(stored_study.dump(self._study), sources)
        elif self._study is None and journal.survey is not None:
            self._study = stored_study.load(journal.survey, sources)
            if not self._is_complete:
                notice(f"Resuming after {counted(journal.progress.history.rounds, 'round')}.")

    def _schedule(self, crew: Crew, *, spills: bool) -> Schedule:
        request, thrift = self._request, self._recovery.thrift
        require_one_xgboost(crew)
        self._device = device = choose_device(crew, self._device)
        workers = measure(crew, device, request.limits)
        if self._study is None:
            frugal = [replace(worker, ram=worker.ram >> 2 * thrift) for worker in workers]
            surveyors = surveying.Surveyors(crew, frugal, spills, self._listener)
            self._study = Studying(surveyors, self._sources, request, device == "cuda").study()
        addresses = [worker.address for worker in workers]
        work = self._study.workload(request.settings, device, addresses, continues=request.earlier is not None)
        samplable = not unsupported(request.settings, request.hooks, self._study.tables[0].share.roles)
        before = self._journal.plan.resample_fraction if self._journal.plan else None
        work = replace(work, samplable=samplable, fraction=Fraction(request.resample_fraction, before or 1.0))
        scheduled = schedule(work, workers, request.tier, thrift)
        if before and (now := scheduled.plan.resample_fraction) != before:
            notice(f"The sample shrinks from {before:g} to {now:g} of the rows, to fit the workers.")
        return replace(scheduled, plan=self._study.described(scheduled.plan, request.settings))

    def _result(self, packing: Packing) -> Result:
        request, journal = self._request, self._journal
        history, model = journal.progress.history, journal.progress.model
        assert model is not None
        assert journal.plan is not None
        if journal.was_finished and journal.folder is not None:
            notice(f"{journal.folder.url} is finished already.")
            return Result(journal.folder.model(), history.scores, journal.plan)
        schema = Schema(packing.layout, request.datasets[0].text, metrics=request.settings.metrics)
        booster = export(model, packing, schema, history.kept_rounds, request.earlier)
        if history.patience is not None and history.best_iteration is not None:
            booster.set_attr(best_iteration=str(booster.num_boosted_rounds() - 1), best_score=str(history.best_score))
        journal.finish(booster)
        return Result(booster, history.scores, journal.plan)
