"""The data is not surveyed again after a plan or a lost worker, unless the earlier result may be out of date."""

import os
from contextlib import nullcontext
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import Dataset
from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training
from tests.faults import DEFINE_SLOW, read_record, worker_processes
from tests.helpers import (
    CPU,
    assert_same_predictions,
    mixed_table,
    run_cli,
    train_plain,
    write_parquet,
    xgboost_features,
)

#: A worker preload that makes a survey report after every few splits, slowly.
SLOW = f"""{DEFINE_SLOW}
from daskgbm.ingest import survey_job
from daskgbm.survey.sample import Sample
survey_job.REPORT_SECONDS = 0
survey_job.cpu_batch_rows = lambda row_bytes, ram: 100
slow(Sample, "add", 0.05)
"""


class SurveyRecorder(Listener):
    """Records the rows that each survey sets out to read, and calls ``fault`` once the first is half done."""

    def __init__(self, fault=None):
        self.totals = []
        self._fault = fault
        self._rows = 0

    def begin(self, stage, total):
        if stage == "Surveying":
            self.totals.append(total)

    def advance(self, steps):
        self._rows += steps
        if self._fault and self._rows > self.totals[0] / 2:
            self._fault()
            self._fault = None


def train_and_record(client, params, data, fault=None, **options):
    recorder = SurveyRecorder(fault)
    request = TrainRequest.build(params | CPU, data, 3, TrainOptions(**options))
    return run_training(request, nullcontext(client), listener=recorder), recorder.totals


@pytest.mark.parametrize("params", [{}, {"colsample_bytree": 0.5, "subsample": 0.5}])
def test_train_takes_the_survey_of_a_plan_with_any_parameters(client, tmp_path, params):
    mixed_table().to_csv(tmp_path / "t.csv", index=False)
    data = Dataset(tmp_path / "t.csv", label="y")
    expected, surveys = train_and_record(client, params, data, valid_fraction=0.2)
    assert len(surveys) == 2

    daskgbm.plan(client, CPU, data, valid_fraction=0.2)
    result, surveys = train_and_record(client, params, data, valid_fraction=0.2)
    assert surveys == []
    assert (result.history, result.booster.save_raw()) == (expected.history, expected.booster.save_raw())


def rewrite_keeping_size_and_time(folder):
    path = folder / "part-0.parquet"
    status = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def damage_cache(folder):
    path = Path(os.environ["XDG_CACHE_HOME"], "daskgbm/latest-survey.json")
    path.write_text(path.read_text().replace("Oslo", "Bern"))


@pytest.mark.parametrize(
    ("change", "params", "dataset_options"),
    [
        (rewrite_keeping_size_and_time, {}, {}),
        (lambda folder: mixed_table(10).to_parquet(folder / "new.parquet"), {}, {}),
        (damage_cache, {}, {}),
        (None, {"max_bin": 16}, {}),
        (None, {}, {"where": "a > 0"}),
        (None, {}, {"categorical": "count"}),
    ],
)
def test_a_plans_survey_is_not_used_for_anything_else(client, tmp_path, change, params, dataset_options):
    folder = write_parquet(mixed_table(), tmp_path / "t")
    daskgbm.plan(client, CPU, Dataset(folder, label="y"))
    if change:
        change(folder)
    _, surveys = train_and_record(client, params, Dataset(folder, label="y", **dataset_options))
    assert len(surveys) == 1


def test_a_plan_works_without_a_cache_folder(client, tmp_path, monkeypatch):
    folder = write_parquet(mixed_table(), tmp_path / "t")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "part-0.parquet"))
    assert daskgbm.plan(client, CPU, Dataset(folder, label="y")).rows == 3000


@pytest.mark.slow
def test_the_train_command_takes_the_survey_of_the_plan_command(tmp_path):
    arguments = (write_parquet(mixed_table(), tmp_path / "t"), "--label", "y", "--device", "cpu")
    assert run_cli("plan", *arguments).returncode == 0
    assert "its survey is used again" in run_cli("train", *arguments, "--rounds", 1, "--out", tmp_path / "run").stderr
    assert "surveying" not in read_record(tmp_path / "run")["seconds"]


@pytest.mark.slow
def test_a_worker_that_is_lost_during_the_survey_costs_only_the_splits_under_way(tmp_path):
    frame = mixed_table(6000)
    data = Dataset(write_parquet(frame, tmp_path / "t", 60), label="y")
    with dask.config.set({"distributed.worker.preload": [SLOW]}), local_cluster("cpu", 2) as client:
        result, (first_rows, second_rows) = train_and_record(client, {}, data, worker_processes(client)[0].kill)
    assert second_rows < 0.7 * first_rows
    assert result.plan.rows == len(frame)
    assert_same_predictions(result.booster, train_plain({}, frame, 3), xgboost_features(frame))


def test_several_readers_on_a_worker_find_the_bins_of_one_reader(cluster_of, tmp_path):
    random = np.random.default_rng(0)
    rows = 600_000
    # The last values appear only once the first ones are known.
    few = np.where(random.random(rows) < 0.1, np.nan, random.integers(0, 100, rows) + np.arange(rows) // 6000)
    frame = pd.DataFrame({"few": few, "y": np.nan_to_num(few) % 7 + random.random(rows)})
    data = Dataset(write_parquet(frame, tmp_path / "t", 8), label="y")
    boosters = [daskgbm.train(cluster_of(1), CPU | {"nthread": threads}, data, 3).booster for threads in (1, 4)]
    for booster in boosters:
        assert_same_predictions(booster, train_plain({}, frame, 3), frame[["few"]])
