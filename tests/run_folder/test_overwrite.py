"""Replacing a run loses neither the old model nor the new run's rounds."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.run_folder.folder import RunFolder
from daskgbm.training.driver.controller import Driver
from tests.faults import read_record
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

FRAME = mixed_table(600)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(client, tmp_path, out):
    """Return a function that trains into ``out``, with a checkpoint after every second round."""
    write_parquet(FRAME, tmp_path / "data", 2)

    def train(rounds, params=CPU, data=tmp_path / "data", **options):
        dataset = Dataset(data, label="y")
        options = {"out": out, "checkpoint_every": 2} | options
        return daskgbm.train(client, params, dataset, rounds, **options)

    return train


@pytest.fixture
def interrupt(train, monkeypatch):
    """Return a function that trains, and is interrupted as by Ctrl-C once the driver has received two rounds."""
    record_snapshots = Driver._record_snapshots

    def record_up_to_round_2(driver, snapshots):
        if driver.completed_rounds < 2:
            record_snapshots(driver, snapshots[:1])
        if driver.completed_rounds >= 2:
            raise KeyboardInterrupt

    def interrupt(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(Driver, "_record_snapshots", record_up_to_round_2)
            with pytest.raises(KeyboardInterrupt):
                train(*arguments, **options)

    return interrupt


@pytest.mark.parametrize("overwrite_again", [True, False])
def test_an_interrupted_overwrite_resumes(train, interrupt, out, notices, overwrite_again):
    train(1, CPU | {"eta": 1})
    interrupt(6, overwrite=True)
    before = read_record(out)
    assert "Run the command again without `overwrite=True` to resume" in notices.getvalue()
    result = train(6, overwrite=overwrite_again)
    assert f"Resuming after {before['rounds']} round" in notices.getvalue()
    assert (read_record(out)["id"], read_record(out)["attempts"]) == (before["id"], 2)
    assert_same_predictions(result.booster, train_plain({}, FRAME, 6), xgboost_features(FRAME))

    train(6, overwrite=True)
    assert read_record(out)["id"] != before["id"]


def test_an_interrupted_overwrite_on_prepared_data_resumes(client, interrupt, tmp_path, out):
    interrupt(6, overwrite=True)
    before = read_record(out)
    with daskgbm.prepare(client, CPU, Dataset(tmp_path / "data", label="y")) as prepared:
        result = daskgbm.train(client, CPU, prepared, 6, out=out, overwrite=True)
    assert read_record(out)["id"] == before["id"]
    assert_same_predictions(result.booster, train_plain({}, FRAME, 6), xgboost_features(FRAME))


@pytest.mark.slow
def test_overwrite_starts_again_where_resuming_could_give_another_model(train, interrupt, tmp_path, out, notices):
    def squared_error(scale):
        return lambda margins, matrix: (scale * (margins - matrix.get_label()), 0 * margins + 1)

    interrupt(4, obj=squared_error(3), overwrite=True)
    result = train(4, obj=squared_error(1), overwrite=True)
    assert_same_predictions(result.booster, train_plain({}, FRAME, 4, obj=squared_error(1)), xgboost_features(FRAME))

    interrupt(4, overwrite=True)
    result = train(4, CPU | {"eta": 0.1}, overwrite=True)
    assert_same_predictions(result.booster, train_plain({"eta": 0.1}, FRAME, 4), xgboost_features(FRAME))

    interrupt(4, overwrite=True)
    shutil.copy(tmp_path / "data/part-0.parquet", tmp_path / "data/part-2.parquet")
    assert train(4, overwrite=True).plan.rows == 900
    assert notices.getvalue().count("`overwrite=True` replaces the unfinished run") == 3
    assert "Resuming" not in notices.getvalue()


def test_adding_overwrite_to_an_interrupted_command_starts_again(train, interrupt, out):
    interrupt(4)
    before = read_record(out)
    train(4, overwrite=True)
    assert read_record(out)["id"] != before["id"]


@pytest.mark.parametrize(("name", "overwrite_again"), [("", True), ("model.ubj", False)])
@pytest.mark.slow
def test_a_model_that_is_updated_in_place_survives_an_interrupt(train, interrupt, out, notices, name, overwrite_again):
    expected = train(6, xgb_model=train(3), out=None).booster
    old_model = (out / "model.ubj").read_bytes()
    interrupt(6, xgb_model=out / name, overwrite=True)
    assert (out / "model.ubj").read_bytes() == old_model
    assert daskgbm.load(out).booster.num_boosted_rounds() == 3
    assert "has not finished, so its model.ubj is still the model from before" in notices.getvalue()

    train(6, xgb_model=out / name, overwrite=overwrite_again)
    assert "Resuming after" in notices.getvalue()
    assert_same_predictions(xgboost.Booster(model_file=out / "model.ubj"), expected, xgboost_features(FRAME))


@pytest.mark.parametrize("overwrite_again", [True, False])
@pytest.mark.slow
def test_a_kill_just_after_the_model_is_replaced_does_not_add_the_rounds_twice(train, out, overwrite_again):
    train(3)
    expected = train(2, xgb_model=out, overwrite=True).booster
    with pytest.raises(InputError, match="xgb_model was"):
        train(2, xgb_model=out)

    # A kill between writing the model and writing run.json leaves this status.
    (out / "run.json").write_text(json.dumps(read_record(out) | {"status": "running"}))
    result = train(2, xgb_model=out, overwrite=overwrite_again)
    assert (result.booster.save_raw(), read_record(out)["status"]) == (expected.save_raw(), "finished")
    assert train(2, xgb_model=out, overwrite=True).booster.num_boosted_rounds() == 7


def test_an_interrupt_after_the_model_is_written_leaves_a_finished_run(train, out, monkeypatch):
    write_report = RunFolder.write_report

    def interrupt_once(folder, page):
        monkeypatch.setattr(RunFolder, "write_report", write_report)
        raise KeyboardInterrupt

    monkeypatch.setattr(RunFolder, "write_report", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train(2)
    assert read_record(out)["status"] == "finished"


@pytest.mark.slow
def test_overwrite_starts_again_after_an_edit_that_keeps_a_large_files_size(train, interrupt, tmp_path, out, notices):
    """A large file is hashed only in a few blocks, and this edit lies between two of them."""
    path = tmp_path / "large.csv"
    rows = np.arange(300_000)
    frame = pd.DataFrame({"x": rows % 10, "y": rows % 2})
    frame.to_csv(path, index=False)
    interrupt(4, data=path, overwrite=True)
    frame.loc[30_000:60_000, "y"] = 9
    frame.to_csv(path, index=False)
    result = train(4, data=path, overwrite=True)
    assert_same_predictions(result.booster, train_plain({}, frame, 4), xgboost_features(frame))
    assert "because the data has changed or was written again" in notices.getvalue()

    for overwrite in (True, False):
        interrupt(4, data=path, overwrite=True)
        before = read_record(out)
        if not overwrite:
            os.utime(path, (0, 0))  # A cloud job may download its data again.
        train(4, data=path, overwrite=overwrite)
        assert read_record(out)["id"] == before["id"]
