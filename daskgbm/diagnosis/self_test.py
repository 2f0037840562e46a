"""``doctor --self-test``: train a small table in every tier, and compare the results with plain XGBoost's."""

import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from daskgbm.cluster.pool import wait_for_workers
from daskgbm.data.dataset import Dataset
from daskgbm.diagnosis import trial_table
from daskgbm.diagnosis.finding import Finding
from daskgbm.diagnosis.trial_table import LABEL, ONE_HOT, WEIGHT, WITH_MISSING_VALUES
from daskgbm.errors import DaskGBMError, InputError
from daskgbm.events import Listener
from daskgbm.streaming.placeholders import PLACEHOLDERS_REFUSED
from daskgbm.text import format_count
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.result import Result
from daskgbm.xgb.metrics import parse_eval_report

_EXACT_TIERS = ("memory", "host", "disk")
#: How far a probability or a metric may be from plain XGBoost's.
_TOLERANCE = 1e-4
#: A model that is grown on half of the rows may have this much more training loss.
_SAMPLING_LOSS = 0.03
_BATCHES_FOR_EACH_RANK = 4
_CLEANUP_SECONDS = 10
_REMEDY = "Do not rely on this tier here. Please report it, with the output of daskgbm doctor --self-test --json."


class MismatchError(Exception):
    """A trial's training finished, but its result is wrong."""


@dataclass(frozen=True)
class SelfTest:
    """The self-test of one cluster. It runs on the driver, once for each ``doctor`` command."""

    client: Client
    #: Either ``cpu`` or ``cuda``.
    device: str
    #: Keyword arguments for every training: the scratch folder and the memory limits.
    options: Mapping[str, Any]

    def run(self) -> Iterator[Finding]:
        """Yield a finding for each tier, and on GPUs another finding for cuDF."""
        table = trial_table.make_table()
        workers = len(wait_for_workers(self.client))
        # The eval set "few" has fewer rows than there are workers, so that some rank has none of its rows.
        few_rows = max(1, workers - 1)

        train_files = trial_table.encode_as_parquet(table, workers)
        files = {f"train/part-{index:05}.parquet": content for index, content in enumerate(train_files)}
        files["few/part.parquet"] = trial_table.encode_as_parquet(table[:few_rows], 1)[0]

        with _copy_to_workers(self.client, files, self.options.get("scratch")) as folder:
            trials = _Trials(test=self, table=table, folder=folder, workers=workers, few_rows=few_rows)
            for tier in _EXACT_TIERS:
                yield self._run_trial(tier, partial(trials.check_exact_model, tier))
            yield self._run_trial("sampled", trials.check_sampled_tier)

            if self.device != "cuda":
                return
            if all(self.client.run(_has_cudf).values()):
                yield self._run_trial("cuDF", trials.check_cudf)
            else:
                yield Finding("warn", "cuDF", "is not on every worker, so Arrow decodes on the host and it is untested")

    def _run_trial(self, topic: str, trial: Callable[[], float]) -> Finding:
        """Run one of the methods of `_Trials`, and return its outcome as a finding."""
        started_at = time.monotonic()
        results: dict[str, Any] = {"device": self.device}
        try:
            with _capture_notices() as notices:
                difference = trial()
        except (MismatchError, DaskGBMError) as error:
            results["traceback"] = "".join(getattr(error, "__notes__", ())) or None
            # An input error, such as a memory limit that is too low, states its own remedy.
            remedy = "" if isinstance(error, InputError) else _REMEDY
            return Finding("FAIL", topic, str(error), remedy, results=results)

        seconds = round(time.monotonic() - started_at, 1)
        results |= {"largest_difference": difference, "seconds": seconds}
        detail = f"equals plain XGBoost to {difference:.0e} on {self.device}, in {seconds} s"
        if topic == "host" and self.device == "cpu":
            detail += " (on the CPU this is the memory tier)"
        if any(record.getMessage() == PLACEHOLDERS_REFUSED for record in notices):
            return Finding("warn", topic, detail, PLACEHOLDERS_REFUSED, results=results)
        return Finding("ok", topic, detail, results=results)


@dataclass(frozen=True)
class _Trials:
    """The trainings of a self-test. They are started from the driver, while the workers hold the table's files.

    Each ``check_`` method returns its largest difference from plain XGBoost, or raises `MismatchError`.
    """

    test: SelfTest
    table: pd.DataFrame
    #: The folder on each worker that holds the datasets ``train`` and ``few``.
    folder: str
    workers: int
    #: The number of rows in the eval set ``few``.
    few_rows: int

    def check_exact_model(self, tier: str, **options: Any) -> float:
        """Check that the tier bundles the one-hot columns, and gives plain XGBoost's predictions and metrics."""
        result = self._train(tier, **options)
        if not any("1 bundle" in note for note in result.plan.notes):
            raise MismatchError("the one-hot columns were not bundled")
        difference = self._compare_with_reference(result, self.table)

        if self.test.device == "cuda":  # On a GPU, XGBoost stores a table without missing values in another format.
            dense_result = self._train(tier, exclude=WITH_MISSING_VALUES, **options)
            dense_table = self.table.drop(columns=list(WITH_MISSING_VALUES))
            difference = max(difference, self._compare_with_reference(dense_result, dense_table))
        return difference

    def check_sampled_tier(self) -> float:
        """Check that a sample of all rows gives the exact model, and half of them a good model with true metrics."""
        difference = self.check_exact_model("sampled", resample_fraction=1.0)

        result = self._train("sampled", resample_fraction=0.5)
        result.booster.set_param({"device": "cpu", "eval_metric": "logloss"})
        eval_report = result.booster.eval(trial_table.build_dmatrix(self.table), "set")
        loss = dict(parse_eval_report(eval_report))["logloss"]
        _require_close("the loss that a half sample reports", result.history["train"]["logloss"][-1], loss)

        exact_loss = trial_table.train_reference(self.table, self.few_rows).history["train"]["logloss"][-1]
        if not loss <= exact_loss + _SAMPLING_LOSS:
            raise MismatchError(f"a half sample has a loss of {loss:.4f}, and plain XGBoost {exact_loss:.4f}")
        return difference

    def check_cudf(self) -> float:
        """Check decoding on the GPU. The one-hot columns are left out, since cuDF decodes no table that is packed."""
        result = self._train("disk", exclude=ONE_HOT, requires_cudf=True)
        return self._compare_with_reference(result, self.table.drop(columns=list(ONE_HOT)))

    def _train(self, tier: str, exclude: tuple[str, ...] = (), requires_cudf: bool = False, **options: Any) -> Result:
        """Train on the trial table, and check that every worker took part."""
        train = Dataset(f"{self.folder}/train", label=LABEL, weight=WEIGHT, exclude=exclude)
        few = Dataset(f"{self.folder}/few", label=LABEL, weight=WEIGHT, exclude=exclude)
        result = self._train_in_one_attempt(train, few, tier, requires_cudf, options)

        ranks = sum(worker.rows > 0 for worker in result.plan.workers)
        if ranks != self.workers:
            raise MismatchError(f"{format_count(ranks, 'worker')} trained, and the cluster has {self.workers}")
        return result

    def _train_in_one_attempt(
        self, train: Dataset, few: Dataset, tier: str, requires_cudf: bool, options: Mapping[str, Any]
    ) -> Result:
        """Train with batches so small that each rank has several. A retry counts as a failure."""
        params = trial_table.PARAMS | {"device": self.test.device}
        evals = [(train, "train"), (few, "few")]
        train_options = TrainOptions(evals=evals, tier=tier, **self.test.options, **options)
        request = TrainRequest.build(params, train, trial_table.ROUNDS, train_options)
        page_rows = max(2, len(self.table) // self.workers // _BATCHES_FOR_EACH_RANK)
        request = replace(request, limits=replace(request.limits, page_rows=page_rows, requires_cudf=requires_cudf))

        driver = Driver(self.test.client, RunState.start(request), Listener())
        result = driver.train()
        if recoveries := driver.state.recoveries:
            raise MismatchError(f"training needed another attempt. {recoveries[0]['reason']}")
        return result

    def _compare_with_reference(self, result: Result, table: pd.DataFrame) -> float:
        """Return the largest difference of the result's predictions and metrics from plain XGBoost's on the table."""
        reference = trial_table.train_reference(table, self.few_rows)
        result.booster.set_param({"device": "cpu"})
        predictions = result.booster.predict(trial_table.build_dmatrix(table))
        differences = [_require_close("a prediction", predictions, reference.predictions)]

        # The eval set "few" may have only one class, and then it has no AUC.
        for name, metric in (("train", "auc"), ("train", "logloss"), ("few", "logloss")):
            what = f"the {metric} of the eval set {name!r}"
            differences.append(_require_close(what, result.history[name][metric], reference.history[name][metric]))
        return max(differences)


def _require_close(what: str, actual: Any, expected: Any) -> float:
    """Return the largest absolute difference, or raise `MismatchError` if it is above the tolerance."""
    if np.shape(actual) != np.shape(expected):
        raise MismatchError(f"{what} has the shape {np.shape(actual)}, and in plain XGBoost {np.shape(expected)}")
    difference = float(np.max(np.abs(np.subtract(actual, expected))))
    if not difference <= _TOLERANCE:  # NaN fails too.
        raise MismatchError(f"{what} differs from plain XGBoost's by {difference:.2g}, and may by {_TOLERANCE:g}")
    return difference


@contextmanager
def _copy_to_workers(client: Client, files: Mapping[str, bytes], scratch: str | None) -> Iterator[str]:
    """Write the files to a temporary folder on every worker, and yield its path, which is the same on all of them.

    The workers do not have to share a file system.
    """
    first_worker = wait_for_workers(client)[0].address
    parent = scratch or client.run(tempfile.gettempdir, workers=[first_worker])[first_worker]
    folder = os.path.join(os.path.abspath(parent), f"self-test-{uuid.uuid4().hex}")
    try:
        try:
            client.run(_write_files, folder, files)
        except OSError as error:
            raise DaskGBMError(
                f"A worker cannot write to {parent}: {error}. Name another folder with `scratch=`."
            ) from error
        yield folder
    finally:
        with suppress(OSError):
            client.run(shutil.rmtree, folder, ignore_errors=True, on_error="ignore", callback_timeout=_CLEANUP_SECONDS)


def _write_files(folder: str, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file exists if another worker on the same machine came first.
        with suppress(FileExistsError), path.open("xb") as stream:
            stream.write(content)


def _has_cudf() -> bool:
    return find_spec("cudf") is not None


@contextmanager
def _capture_notices() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives every notice which daskgbm logs inside the block."""
    handler = BufferingHandler(capacity=10_000)
    logger = logging.getLogger("daskgbm")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
