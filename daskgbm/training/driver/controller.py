"""The driver: it makes attempts until the rounds are done."""

from contextlib import suppress

from distributed import Client

from daskgbm.cluster.pool import RetryableError, WorkerPool, wait_for_workers
from daskgbm.cluster.retry import REPLACEMENT_SECONDS, MemoryFailures, RetryPolicy
from daskgbm.encoding.packing import Packing
from daskgbm.errors import DaskGBMError
from daskgbm.events import CompositeListener, Listener, notice
from daskgbm.model.export import export_model
from daskgbm.model.schema import Schema
from daskgbm.model.warm_start import SETTINGS_ATTRIBUTE
from daskgbm.planning.plan import Plan
from daskgbm.text import format_count
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.config.stopping_direction import DirectionWarning
from daskgbm.training.driver.attempt import Attempt
from daskgbm.training.driver.init_model_notices import announce_changed_settings, settings_attribute
from daskgbm.training.driver.matrix_reuse import MatrixReuse, PreparedState
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.driver.setup import DataSetup, SetupState
from daskgbm.training.result import Result


class Driver:
    def __init__(
        self,
        client: Client,
        request: TrainRequest,
        listener: Listener,
        journal: RunState | None = None,
        stock: PreparedState | None = None,
    ) -> None:
        self._client, self._request = client, request
        self._journal = journal = journal or RunState(request)
        self._listener = CompositeListener([journal.stopwatch, DirectionWarning(request), listener])
        self._recovery = RetryPolicy(journal.progress.history.rounds)
        if journal.survey is None:
            announce_changed_settings(request)
        if stock is None:
            self._groundwork = DataSetup(SetupState.at_first(client, request), request, journal, self._listener)
        else:
            self._groundwork = MatrixReuse(stock, request, journal, self._listener)
        self._settled = self._groundwork.settled

    def plan(self) -> Plan:
        with WorkerPool(
            self._client, wait_for_workers(self._client), self._request.scratch, self._request.stall_seconds
        ) as crew:
            self._groundwork.open(crew)
            return self._groundwork.schedule(crew, MemoryFailures(), spills=False).plan

    def prepare(self) -> Plan:
        """Build the matrices of a request for no rounds."""
        self._attempt_until_done()
        assert self._journal.plan is not None
        return self._journal.plan

    def train(self) -> Result:
        journal = self._journal
        try:
            self._attempt_until_done()
            assert self._settled.study is not None
            return self._result(self._settled.study.packing)
        except BaseException as error:
            with suppress(DaskGBMError, OSError):  # The first failure is the one to report.
                journal.save_after(error, data_is_checked=self._settled.study is not None)
            raise

    def _attempt_until_done(self) -> None:
        request, journal = self._request, self._journal
        members, doubted = wait_for_workers(self._client), set()
        while True:
            crew = WorkerPool(self._client, members, request.scratch, request.stall_seconds)
            journal.attempts += not self._is_complete
            try:
                with crew:
                    return self._attempt(crew)
            except RetryableError as setback:
                rounds = journal.progress.history.rounds
                journal.recoveries.append({"rounds": rounds, "reason": str(setback)})
                self._recovery.after(setback, rounds)
                self._listener.begin("Recovering", 1)
                doubted |= crew.lost
                members = wait_for_workers(self._client, doubted, len(members), REPLACEMENT_SECONDS)
                notice(
                    f"{setback} Going on after {format_count(rounds, 'round')}, with {format_count(len(members), 'worker')}."
                )

    @property
    def _is_complete(self) -> bool:
        return bool(self._request.rounds) and self._journal.progress.history.ends(self._request.rounds)

    def _attempt(self, crew: WorkerPool) -> None:
        self._groundwork.open(crew)
        if not self._is_complete:
            scheduled = self._groundwork.schedule(crew, self._recovery.memory_failures, spills=True)
            study = self._settled.study
            assert study is not None
            self._journal.begin(study, scheduled.plan)
            Attempt(crew, self._request, self._journal, self._listener, self._groundwork.keeping()).run(
                study, scheduled
            )

    def _result(self, packing: Packing) -> Result:
        request, journal = self._request, self._journal
        history, model = journal.progress.history, journal.progress.model
        assert model is not None
        assert journal.plan is not None
        if journal.was_finished and journal.folder is not None:
            notice(f"{journal.folder.url} is finished already.")
            return Result(journal.folder.model(), history.scores, journal.plan, history.kept_rounds)
        journal.stopwatch.begin("Saving", 1)
        schema = Schema(packing.layout, request.datasets[0].text, metrics=request.settings.metrics)
        booster = export_model(model, packing, schema, history.kept_rounds, journal.earlier)
        booster.set_attr(**{SETTINGS_ATTRIBUTE: settings_attribute(request)})
        if history.patience is not None and history.best_iteration is not None:
            booster.set_attr(best_iteration=str(booster.num_boosted_rounds() - 1), best_score=str(history.best_score))
        journal.finish(booster)
        return Result(booster, history.scores, journal.plan, history.kept_rounds)
