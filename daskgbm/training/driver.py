"""The driver: it has the data surveyed, plans, and makes attempts until the rounds are done."""

from contextlib import suppress
from dataclasses import replace

from distributed import Client

from daskgbm.cluster.crew import Crew, Setback, roll_call
from daskgbm.data.files import File
from daskgbm.data.packing import Packing
from daskgbm.data.source import Source
from daskgbm.errors import DaskGBMError, counted
from daskgbm.events import Listener, notice
from daskgbm.model.export import export
from daskgbm.model.run_folder import read_model
from daskgbm.planning.plan import Plan
from daskgbm.planning.planner import Schedule, schedule
from daskgbm.training import stored_study, study, surveying
from daskgbm.training.attempt import Attempt
from daskgbm.training.journal import Journal
from daskgbm.training.recovery import REPLACEMENT_SECONDS, Recovery
from daskgbm.training.request import Request
from daskgbm.training.resources import choose_device, measure, require_one_xgboost
from daskgbm.training.result import Result
from daskgbm.training.study import Study


class Driver:
    def __init__(self, client: Client, request: Request, listener: Listener, journal: Journal | None = None) -> None:
        self._client, self._request, self._listener = client, request, listener
        self._journal = journal or Journal(request)
        self._recovery = Recovery(self._journal.progress.history.rounds)
        # Each is settled by the first attempt that gets that far.
        self._device = request.settings.device
        self._files: list[list[File]] = []
        self._sources: list[Source] | None = None
        self._study: Study | None = None

    def plan(self) -> Plan:
        with Crew(self._client, roll_call(self._client), self._request.scratch, self._request.stall_seconds) as crew:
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
        if self._sources is None:
            self._open(crew)
        else:  # The rows are about to be read again.
            self._journal.vouch([surveying.stamp_files(crew, files) for files in self._files])
        if not self._is_complete:
            scheduled = self._schedule(crew, spills=True)
            assert self._study is not None
            self._journal.begin(self._study, scheduled.plan)
            Attempt(crew, self._request, self._journal, self._listener).run(self._study, scheduled)

    def _open(self, crew: Crew) -> list[Source]:
        """Find the run's files, and take up the survey of them if the run folder has one."""
        journal, datasets = self._journal, self._request.datasets
        self._files = files = [
            journal.admit(key, surveying.find_files(crew, spec)) for key, spec in enumerate(datasets)
        ]
        journal.vouch([surveying.stamp_files(crew, own) for own in files])
        self._sources = [surveying.open_source(crew, *pair) for pair in zip(datasets, files, strict=True)]
        if journal.survey is not None:
            self._study = stored_study.load(journal.survey, self._sources)
            if not self._is_complete:
                notice(f"Resuming after {counted(journal.progress.history.rounds, 'round')}.")
        return self._sources

    def _schedule(self, crew: Crew, *, spills: bool) -> Schedule:
        request, thrift = self._request, self._recovery.thrift
        sources = self._sources or self._open(crew)
        require_one_xgboost(crew)
        self._device = choose_device(crew, self._device)
        workers = measure(crew, self._device, request.limits)
        if self._study is None:
            frugal = [replace(worker, ram=worker.ram >> 2 * thrift) for worker in workers]
            gpu = self._device == "cuda"
            self._study = study.conduct(crew, frugal, sources, request.settings, spills, gpu, self._listener)
        scheduled = schedule(self._study.workload(request.settings, self._device), workers, request.tier, thrift)
        return replace(scheduled, plan=self._study.described(scheduled.plan))

    def _result(self, packing: Packing) -> Result:
        journal = self._journal
        history, model = journal.progress.history, journal.progress.model
        assert model is not None
        assert journal.plan is not None
        if journal.was_finished and journal.folder is not None:
            notice(f"{journal.folder.url} is finished already.")
            return Result(read_model(journal.folder.url), history.scores, journal.plan)
        booster = export(model, packing, self._request.datasets[0].text, history.kept_rounds)
        if history.patience is not None and history.best_iteration is not None:
            booster.set_attr(best_iteration=str(history.best_iteration), best_score=str(history.best_score))
        journal.finish(booster)
        return Result(booster, history.scores, journal.plan)
