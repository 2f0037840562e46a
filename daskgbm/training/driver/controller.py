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
        run_state: RunState | None = None,
        prepared_state: PreparedState | None = None,
    ) -> None:
        self._client, self._request = client, request
        self._run_state = run_state = run_state or RunState(request)
        self._listener = CompositeListener([run_state.stopwatch, DirectionWarning(request), listener])
        self._recovery = RetryPolicy(run_state.snapshot.history.rounds)
        if run_state.survey is None:
            announce_changed_settings(request)
        if prepared_state is None:
            self._data_setup = DataSetup(SetupState.at_first(client, request), request, run_state, self._listener)
        else:
            self._data_setup = MatrixReuse(prepared_state, request, run_state, self._listener)
        self._settled = self._data_setup.settled

    def plan(self) -> Plan:
        with WorkerPool(
            self._client, wait_for_workers(self._client), self._request.scratch, self._request.stall_seconds
        ) as pool:
            self._data_setup.open(pool)
            return self._data_setup.schedule(pool, MemoryFailures(), spills=False).plan

    def prepare(self) -> Plan:
        """Build the matrices of a request for no rounds."""
        self._attempt_until_done()
        assert self._run_state.plan is not None
        return self._run_state.plan

    def train(self) -> Result:
        run_state = self._run_state
        try:
            self._attempt_until_done()
            assert self._settled.manifest is not None
            return self._result(self._settled.manifest.packing)
        except BaseException as error:
            with suppress(DaskGBMError, OSError):  # The first failure is the one to report.
                run_state.save_after(error, data_is_checked=self._settled.manifest is not None)
            raise

    def _attempt_until_done(self) -> None:
        request, run_state = self._request, self._run_state
        members, suspect = wait_for_workers(self._client), set()
        while True:
            pool = WorkerPool(self._client, members, request.scratch, request.stall_seconds)
            run_state.attempts += not self._is_complete
            try:
                with pool:
                    return self._attempt(pool)
            except RetryableError as retryable_error:
                rounds = run_state.snapshot.history.rounds
                run_state.recoveries.append({"rounds": rounds, "reason": str(retryable_error)})
                self._recovery.after(retryable_error, rounds)
                self._listener.begin("Recovering", 1)
                suspect |= pool.lost
                members = wait_for_workers(self._client, suspect, len(members), REPLACEMENT_SECONDS)
                notice(
                    f"{retryable_error} Going on after {format_count(rounds, 'round')}, with {format_count(len(members), 'worker')}."
                )

    @property
    def _is_complete(self) -> bool:
        return bool(self._request.rounds) and self._run_state.snapshot.history.ends(self._request.rounds)

    def _attempt(self, pool: WorkerPool) -> None:
        self._data_setup.open(pool)
        if not self._is_complete:
            scheduled = self._data_setup.schedule(pool, self._recovery.memory_failures, spills=True)
            manifest = self._settled.manifest
            assert manifest is not None
            self._run_state.begin(manifest, scheduled.plan)
            Attempt(pool, self._request, self._run_state, self._listener, self._data_setup.cache_ref()).run(
                manifest, scheduled
            )

    def _result(self, packing: Packing) -> Result:
        request, run_state = self._request, self._run_state
        history, model = run_state.snapshot.history, run_state.snapshot.model
        assert model is not None
        assert run_state.plan is not None
        if run_state.was_finished and run_state.folder is not None:
            notice(f"{run_state.folder.url} is finished already.")
            return Result(run_state.folder.model(), history.scores, run_state.plan, history.kept_rounds)
        run_state.stopwatch.begin("Saving", 1)
        schema = Schema(packing.layout, request.datasets[0].text, metrics=request.params.metrics)
        booster = export_model(model, packing, schema, history.kept_rounds, run_state.init_model)
        booster.set_attr(**{SETTINGS_ATTRIBUTE: settings_attribute(request)})
        if history.patience is not None and history.best_iteration is not None:
            booster.set_attr(best_iteration=str(booster.num_boosted_rounds() - 1), best_score=str(history.best_score))
        run_state.finish(booster)
        return Result(booster, history.scores, run_state.plan, history.kept_rounds)
