"""A warm start names the settings of the earlier run that it does not keep."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xgboost
from typer.testing import CliRunner

import daskgbm
from daskgbm import Dataset
from daskgbm.cli.app import app
from tests.helpers import CPU, mixed_table, train_plain, write_parquet, xgboost_features

OLD, NEW = (
    frame.round(1).assign(y=np.where(frame.y > 4, "fraud", "honest"))
    for frame in (mixed_table(600), mixed_table(600, 1))
)
PARAMS = {"objective": "binary:logistic", "learning_rate": 0.05, "monotone_constraints": {"a": 1}}
OPTIONS = {"class_weight": {"fraud": 9}, "positive_class": "fraud"}


def pop_changed_settings(notices):
    """Return the names of the settings in the notices so far, and clear the notices."""
    names = set(re.findall(r"[:;] (\w+) was ", notices.getvalue()))
    notices.seek(0)
    notices.truncate()
    return names


@pytest.fixture
def yesterday(client, tmp_path):
    """Return the result of an earlier run, whose run folder is "yesterday"."""
    data = Dataset(write_parquet(OLD, tmp_path / "old"), label="y", where="count < 39")
    return daskgbm.train(client, PARAMS | CPU, data, 2, out=tmp_path / "yesterday", **OPTIONS)


@pytest.mark.slow
def test_every_changed_setting_is_named(client, yesterday, tmp_path, notices):
    shutil.copy(tmp_path / "yesterday/model.ubj", tmp_path / "copy.ubj")
    data = Dataset(NEW, label="y")
    changed = {"eta", "monotone_constraints", "class_weight", "max_depth"}
    # Only a run folder records the row filter.
    for model, expected in (
        (tmp_path / "yesterday", changed | {"where"}),
        (tmp_path / "yesterday/model.ubj", changed | {"where"}),
        (tmp_path / "copy.ubj", changed),
        (yesterday, changed),
    ):
        daskgbm.train(client, CPU | {"max_depth": 2}, data, 1, xgb_model=model)
        assert "eta was 0.05 and is now not set" in notices.getvalue()
        assert pop_changed_settings(notices) == expected
    assert b"count < 39" not in (tmp_path / "copy.ubj").read_bytes()

    today = daskgbm.train(client, PARAMS | CPU | {"nthread": 1}, data, 1, xgb_model=yesterday, **OPTIONS)
    daskgbm.train(client, PARAMS | CPU, data, 1, xgb_model=today, tier="disk", **OPTIONS)
    assert not pop_changed_settings(notices)


def test_the_documented_recipe_keeps_the_settings_night_after_night(client, yesterday, tmp_path, monkeypatch, notices):
    monkeypatch.chdir(tmp_path)
    write_parquet(NEW, tmp_path / "new")
    rows = NEW[NEW["count"] < 39]
    fraud = rows.y == "fraud"
    margins = yesterday.booster.inplace_predict(xgboost_features(rows), predict_type="margin")
    matrix = xgboost.DMatrix(
        xgboost_features(rows), fraud, weight=1 + 8 * fraud, base_margin=margins, enable_categorical=True
    )

    for earlier, options, new_rounds in (("yesterday", [], 3), ("today", ["--overwrite"], 6)):
        command = f"train new --config {earlier}/run.yaml --init-model {earlier} --rounds 3 --out today".split()
        CliRunner().invoke(app, [*command, *options, "--scheduler", client.scheduler.address], catch_exceptions=False)
        predicted = xgboost.Booster(model_file="today/model.ubj").inplace_predict(xgboost_features(rows))
        np.testing.assert_allclose(predicted, xgboost.train(PARAMS, matrix, new_rounds).predict(matrix), atol=1e-5)
    assert not pop_changed_settings(notices)


def test_the_settings_of_a_run_folder_from_an_earlier_release_are_compared(client, notices):
    stored = Path(__file__).parents[2] / "compatibility/format-1"
    daskgbm.train(client, CPU, Dataset(stored / "train.csv", label="y"), 1, xgb_model=stored / "run")
    assert pop_changed_settings(notices) == {"max_depth", "eval_metric", "early_stopping_rounds"}


@pytest.mark.slow
def test_a_model_without_settings_gets_a_general_notice(client, notices):
    daskgbm.train(
        client, CPU, Dataset(mixed_table(100), label="y"), 1, xgb_model=train_plain({"eta": 0.1}, mixed_table(100), 1)
    )
    assert "does not record its training settings" in notices.getvalue()
