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
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.run_state import RunState
from daskgbm.training.result import Result
from daskgbm.xgb.metrics import parse_eval_report

TIERS = ("memory", "host", "disk", "sampled")
#: How far a probability or a metric may be from plain XGBoost's.
TOLERANCE = 1e-4
#: A model that is grown on half of the rows may have this much more training loss.
_SAMPLING_LOSS = 0.03
_BATCHES_FOR_EACH_RANK = 4
_REMEDY = "Do not rely on this tier here. Please report it, with the output of daskgbm doctor --self-test --json."


class Mismatch(Exception):
    """A run ended, but not as it should have."""


@dataclass(frozen=True)
class SelfTest:
    """The self-test of one cluster, on the driver. ``device`` is ``cpu`` or ``cuda``."""

    client: Client
    device: str
    #: Keyword arguments of `TrainRequest.of`: the scratch folder and the memory limits.
    options: Mapping[str, Any]

    def run(self) -> Iterator[Finding]:
        """Yield a finding for each tier, and on GPUs one for cuDF."""
        table, workers = trial_table.make_table(), len(wait_for_workers(self.client))
        few_rows = max(1, workers - 1)
        files = {f"train/part-{n:05}.parquet": data for n, data in enumerate(trial_table.parquet_files(table, workers))}
        files["few/part.parquet"] = trial_table.parquet_files(table[:few_rows], 1)[0]
        with _copied_to_workers(self.client, files, self.options.get("scratch")) as folder:
            trials = _Trials(self, table, folder, workers, few_rows)
            for tier in TIERS:
                yield self._judge(tier, trials.sampled if tier == "sampled" else partial(trials.exact, tier))
            if self.device == "cuda" and all(self.client.run(_has_cudf).values()):
                yield self._judge("cuDF", trials.cudf)
            elif self.device == "cuda":
                yield Finding("warn", "cuDF", "is not on every worker, so Arrow decodes on the host and it is untested")

    def _judge(self, topic: str, trial: Callable[[], float]) -> Finding:
        began = time.monotonic()
        facts: dict[str, Any] = {"device": self.device}
        try:
            with _captured_notices() as notices:
                facts["largest_difference"] = difference = trial()
        except (Mismatch, DaskGBMError) as error:
            facts["traceback"] = "".join(getattr(error, "__notes__", ())) or None
            # An input error, such as a memory limit that is too low, has its own remedy.
            return Finding("FAIL", topic, str(error), "" if isinstance(error, InputError) else _REMEDY, results=facts)
        facts["seconds"] = round(time.monotonic() - began, 1)
        detail = f"equals plain XGBoost to {difference:.0e} on {self.device}, in {facts['seconds']} s"
        if (topic, self.device) == ("host", "cpu"):
            detail += " (on the CPU this is the memory tier)"
        if any(record.getMessage() == PLACEHOLDERS_REFUSED for record in notices):
            return Finding("warn", topic, detail, PLACEHOLDERS_REFUSED, results=facts)
        return Finding("ok", topic, detail, results=facts)


@dataclass(frozen=True)
class _Trials:
    """Each trial returns its largest difference from plain XGBoost, or raises `Mismatch`."""

    test: SelfTest
    table: pd.DataFrame
    folder: str
    workers: int
    few_rows: int

    def exact(self, tier: str, **options: Any) -> float:
        result = self._train(tier, **options)
        if not any("1 bundle" in note for note in result.plan.notes):
            raise Mismatch("the one-hot columns were not bundled")
        difference = self._compare(result, self.table)
        if self.test.device == "cuda":  # A GPU lays a table with no missing value out differently.
            dense = self._train(tier, exclude=WITH_MISSING_VALUES, **options)
            difference = max(difference, self._compare(dense, self.table.drop(columns=list(WITH_MISSING_VALUES))))
        return difference

    def sampled(self) -> float:
        """A sample of all rows must give the exact model. A real sample must give a good one, and its true metrics."""
        difference = self.exact("sampled", resample_fraction=1.0)
        result = self._train("sampled", resample_fraction=0.5)
        result.booster.set_param({"device": "cpu", "eval_metric": "logloss"})
        loss = dict(parse_eval_report(result.booster.eval(trial_table.plain_matrix(self.table), "set")))["logloss"]
        _require_close("the loss that a half sample reports", result.history["train"]["logloss"][-1], loss)
        exact_loss = trial_table.train_reference(self.table, self.few_rows).history["train"]["logloss"][-1]
        if not loss <= exact_loss + _SAMPLING_LOSS:
            raise Mismatch(f"a half sample has a loss of {loss:.4f}, and plain XGBoost {exact_loss:.4f}")
        return difference

    def cudf(self) -> float:
        """cuDF decodes only tables with no packed column, so the one-hot columns are left out."""
        result = self._train("disk", exclude=ONE_HOT, requires_cudf=True)
        return self._compare(result, self.table.drop(columns=list(ONE_HOT)))

    def _train(self, tier: str, exclude: tuple[str, ...] = (), requires_cudf: bool = False, **options: Any) -> Result:
        train, few = (
            Dataset(f"{self.folder}/{name}", label=LABEL, weight=WEIGHT, exclude=exclude) for name in ("train", "few")
        )
        params = trial_table.PARAMS | {"device": self.test.device}
        evals = [(train, "train"), (few, "few")]
        request = TrainRequest.of(
            params, train, trial_table.ROUNDS, evals=evals, tier=tier, **self.test.options, **options
        )
        page_rows = max(2, len(self.table) // self.workers // _BATCHES_FOR_EACH_RANK)
        request = replace(request, limits=replace(request.limits, page_rows=page_rows, requires_cudf=requires_cudf))

        run_state = RunState(request)
        result = Driver(self.test.client, request, Listener(), run_state).train()
        if run_state.recoveries:
            raise Mismatch(f"training needed another attempt. {run_state.recoveries[0]['reason']}")
        if (ranks := sum(worker.rows > 0 for worker in result.plan.workers)) != self.workers:
            raise Mismatch(f"{format_count(ranks, 'worker')} trained, and the cluster has {self.workers}")
        return result

    def _compare(self, result: Result, table: pd.DataFrame) -> float:
        expected = trial_table.train_reference(table, self.few_rows)
        result.booster.set_param({"device": "cpu"})
        predictions = result.booster.predict(trial_table.plain_matrix(table))
        differences = [_require_close("a prediction", predictions, expected.predictions)]
        # So few rows may have only one class, and then no AUC.
        for name, metric in (("train", "auc"), ("train", "logloss"), ("few", "logloss")):
            what = f"the {metric} of the eval set {name!r}"
            differences.append(_require_close(what, result.history[name][metric], expected.history[name][metric]))
        return max(differences)


def _require_close(what: str, found: Any, expected: Any) -> float:
    if np.shape(found) != np.shape(expected):
        raise Mismatch(f"{what} has the shape {np.shape(found)}, and in plain XGBoost {np.shape(expected)}")
    difference = float(np.max(np.abs(np.subtract(found, expected))))
    if not difference <= TOLERANCE:  # NaN fails too.
        raise Mismatch(f"{what} differs from plain XGBoost's by {difference:.2g}, and may by {TOLERANCE:g}")
    return difference


@contextmanager
def _copied_to_workers(client: Client, files: Mapping[str, bytes], scratch: str | None) -> Iterator[str]:
    """Put the files in a new folder of the same path on every worker, which need share no file system."""
    addresses = [member.address for member in wait_for_workers(client)]
    parent = scratch or client.run(tempfile.gettempdir, workers=addresses[:1])[addresses[0]]
    folder = os.path.join(os.path.abspath(parent), f"self-test-{uuid.uuid4().hex}")
    try:
        try:
            client.run(_write_files, folder, files)
        except OSError as error:
            raise DaskGBMError(f"A worker cannot write to {parent}: {error}. Name another with --scratch.") from error
        yield folder
    finally:
        with suppress(OSError):
            client.run(shutil.rmtree, folder, ignore_errors=True, on_error="ignore", callback_timeout=10)


def _write_files(folder: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("xb") as stream:  # Another worker of the machine came first.
            stream.write(data)


def _has_cudf() -> bool:
    return find_spec("cudf") is not None


@contextmanager
def _captured_notices() -> Iterator[list[logging.LogRecord]]:
    handler, logger = BufferingHandler(capacity=10_000), logging.getLogger("daskgbm")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
