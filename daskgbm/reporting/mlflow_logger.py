"""Logging a run to MLflow. A thread does it, so that a slow or broken server costs the training nothing."""

import math
import os
import re
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from types import TracebackType
from typing import Any

import xgboost

from daskgbm.events import Listener, Scores, notice
from daskgbm.planning.plan import Plan
from daskgbm.run_folder.names import MODEL, REPORT

#: Holds the id that a run keeps when it is resumed.
_TAG = "daskgbm.run"
_PERIOD_SECONDS, _RETRY_SECONDS, _LAST_SECONDS = 2, 30, 120
#: MLflow's limits.
_BATCH, _MOST_PARAMS, _MOST_CHARACTERS = 1000, 100, 500


def in_azure_ml() -> bool:
    return all(os.environ.get(name) for name in ("AZUREML_RUN_ID", "MLFLOW_TRACKING_URI"))


class MlflowLogger(Listener):
    def __init__(
        self, name: str, arguments: Mapping[str, Any], history: Mapping[str, Mapping[str, Sequence[float]]]
    ) -> None:
        """``history`` is of the rounds that the run has already."""
        self._arguments = arguments
        self.continue_run(name, history)
        #: For each metric, the rounds that the server has. A resumed run repeats some.
        self._logged: dict[str, set[int]] = {}
        self._tags: dict[str, str] = {}
        self._files: dict[str, bytes] = {}
        self._status, self._ending, self._complained = "FAILED", threading.Event(), False
        self._thread = threading.Thread(target=self._work, name="daskgbm-mlflow", daemon=True)
        self._client: Any = None
        self._run: str | None = None
        #: The run that this one happens inside. Whoever started that ends it.
        self._outer: str | None = None

    def continue_run(self, name: str, history: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
        """Log to the run of this name, which has these rounds already. Call it before training is planned."""
        self._name = name
        self._pending = deque(
            (_key(title, metric), value, step, time.time())
            for title, metrics in history.items()
            for metric, values in metrics.items()
            for step, value in enumerate(values)
        )

    def __enter__(self) -> "MlflowLogger":
        try:
            import mlflow

            active = mlflow.active_run()  # It belongs to this thread.
            self._outer = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
        except Exception as error:
            extra = "azureml" if in_azure_ml() else "mlflow"
            notice(f"Nothing is logged to MLflow, which needs the {extra} extra: {error}")
            self._ending.set()
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._status = "KILLED"
        if self._status == "FINISHED":
            self._start()
        self._ending.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_SECONDS if error is None else _LAST_SECONDS / 10)
        if self._thread.is_alive():
            notice("MLflow does not answer, so its run is incomplete.")

    def planned(self, plan: Plan) -> None:
        """Only now is there a run: one that is refused for its input leaves none."""
        facts = {"rows": plan.rows, "tier": plan.tier, "device": plan.device, "workers": len(plan.workers)}
        self._tags = {f"daskgbm.{name}": str(value) for name, value in facts.items()}
        self._start()

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        for title, own in scores.items():
            self._pending.extend((_key(title, metric), value, iteration, time.time()) for metric, value in own.items())

    def finished(self, booster: xgboost.Booster, report: str) -> None:
        self._files = {MODEL: bytes(booster.save_raw("ubj")), REPORT: report.encode(errors="replace")}
        self._tags["daskgbm.rounds"], self._status = str(booster.num_boosted_rounds()), "FINISHED"

    def _start(self) -> None:
        if self._thread.ident is None and not self._ending.is_set():
            self._thread.start()

    def _work(self) -> None:
        wait, last = 0, False
        while not last:
            last = self._ending.wait(wait)
            try:
                self._run = self._run or self._open()
                self._send_metrics()
                if last:
                    self._end()
                wait = _PERIOD_SECONDS
            except Exception as error:  # Each store and plug-in has its own.
                if not self._complained:
                    reason = re.sub(r"://[^/\s@]*@", "://", " ".join(str(error).split()))[:300]
                    notice(f"Cannot log to MLflow, and training goes on: {reason}")
                wait, self._complained = _RETRY_SECONDS, True

    def _open(self) -> str:
        import mlflow
        from mlflow.entities import Param

        self._client = client = mlflow.MlflowClient()
        own = ((name, str(value)[:_MOST_CHARACTERS]) for name, value in self._arguments.items() if name.isidentifier())
        params = dict(islice(own, _MOST_PARAMS))
        outer = client.get_run(self._outer) if self._outer else None
        place = {"experiment_ids": [outer.info.experiment_id]} if outer else {}
        if found := mlflow.search_runs(filter_string=f"tags.`{_TAG}` = '{self._name}'", output_format="list", **place):
            run, known = found[0].info.run_id, found[0].data.params
        elif outer is None:
            # Only this call knows the current experiment.
            with mlflow.start_run(tags={_TAG: self._name}) as started:
                run, known = started.info.run_id, {}
        elif _TAG in outer.data.tags or params | outer.data.params != outer.data.params | params:
            # It is another training's, as in a search.
            tags = {_TAG: self._name, "mlflow.parentRunId": outer.info.run_id}
            run, known = client.create_run(outer.info.experiment_id, tags=tags).info.run_id, {}
        else:
            run, known = outer.info.run_id, outer.data.params
            client.set_tag(run, _TAG, self._name)
        # A parameter cannot be logged again with another value.
        client.log_batch(run, params=[Param(*pair) for pair in params.items() if pair[0] not in known])
        if run != self._outer:
            client.update_run(run, status="RUNNING")
        return str(run)

    def _send_metrics(self) -> None:
        from mlflow.entities import Metric

        while self._pending:
            taken = [self._pending[place] for place in range(min(_BATCH, len(self._pending)))]
            for key in {entry[0] for entry in taken} - self._logged.keys():
                self._logged[key] = {metric.step for metric in self._client.get_metric_history(self._run, key)}
            new = {
                (key, step): Metric(key, value, int(1000 * moment), step)
                for key, value, step, moment in taken
                if step not in self._logged[key] and math.isfinite(value)
            }
            self._client.log_batch(self._run, metrics=list(new.values()))
            for key, _, step, _ in taken:
                self._logged[key].add(step)
                self._pending.popleft()

    def _end(self) -> None:
        try:
            for name, value in self._tags.items():
                self._client.set_tag(self._run, name, value)
            with tempfile.TemporaryDirectory() as folder:
                for name, content in self._files.items():
                    (path := Path(folder, name)).write_bytes(content)
                    self._client.log_artifact(self._run, str(path))
        finally:
            if self._run != self._outer:
                self._client.set_terminated(self._run, self._status)


def _key(title: str, metric: str) -> str:
    """As MLflow's own XGBoost logging names them."""
    return re.sub(r"[^\w.\- ]", "_", f"{title}-{metric}".replace("@", "_at_"))[:250]
