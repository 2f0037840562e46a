"""Repeating a call on its run folder resumes the run, or is refused if the arguments or the data have changed."""

import json
import shutil
import threading
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from daskgbm.run_folder import lock
from daskgbm.run_folder.folder import RunFolder
from tests.faults import read_record
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

STORED = Path(__file__).parents[2] / "compatibility/format-1"


@pytest.fixture
def train(client, tmp_path):
    """Write the folder "data", and return a function that by default trains on it into the folder "run"."""
    write_parquet(mixed_table(), tmp_path / "data", 3)

    def train(rounds, params=CPU, data="data", columns=None, **options):
        dataset = Dataset(tmp_path / data, **{"label": "y"} | (columns or {}))
        return daskgbm.train(client, params, dataset, rounds, **{"out": tmp_path / "run"} | options)

    return train


def read_contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def make_unfinished(run):
    (run / "model.ubj").unlink()
    (run / "run.json").write_text(json.dumps(read_record(run) | {"status": "running"}))


def assert_equals_plain_xgboost(result, rounds):
    assert_same_predictions(result.booster, train_plain({}, mixed_table(), rounds), xgboost_features(mixed_table()))


def test_a_finished_run_does_nothing_and_more_rounds_continue_it_from_another_mount(train, tmp_path, notices):
    first = train(4)
    before = read_contents(tmp_path / "run")
    again = train(4)
    assert read_contents(tmp_path / "run") == before
    assert again.booster.save_raw() == first.booster.save_raw()
    assert again.plan == first.plan

    shutil.copytree(tmp_path / "data", tmp_path / "mount", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "data")
    assert_equals_plain_xgboost(train(7, CPU | {"nthread": 1}, "mount", tier="disk"), 7)
    assert "Resuming after 4 rounds" in notices.getvalue()


@pytest.mark.parametrize("params", [{"subsample": 0.5, "colsample_bynode": 0.5}, {"booster": "dart", "rate_drop": 0.3}])
def test_random_draws_continue_where_they_stopped(train, params):
    train(3, params | CPU)
    resumed = train(8, params | CPU)
    uninterrupted = train(8, params | CPU, out=None)
    assert_same_predictions(resumed.booster, uninterrupted.booster, xgboost_features(mixed_table()))


def test_a_run_that_stopped_early_stays_stopped(train, tmp_path):
    options = {
        "evals": [(Dataset(write_parquet(mixed_table(seed=1), tmp_path / "v")), "v")],
        "early_stopping_rounds": 2,
    }
    first = train(100, **options)
    assert train(200, **options).history == first.history
    assert read_record(tmp_path / "run")["attempts"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": CPU | {"learning_rate": 0.1}}, "eta was not set and is now 0.1"),
        ({"columns": {"exclude": "a"}}, r'exclude was not set and is now \["a"\]'),
        ({"columns": {"label": "a"}}, 'label was "y" and is now "a"'),
        ({"rounds": 2}, "it has 3 rounds, more than the 2 asked for"),
    ],
)
@pytest.mark.slow
def test_changed_arguments_are_refused_by_name(train, tmp_path, change, message):
    train(3)
    before = read_contents(tmp_path / "run")
    with pytest.raises(InputError, match=f"{message}.*`overwrite=True`"):
        train(**{"rounds": 5} | change)
    assert read_contents(tmp_path / "run") == before

    overwritten = train(**{"rounds": 1, "overwrite": True} | change)
    assert overwritten.booster.num_boosted_rounds() == change.get("rounds", 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "lacks 'part-1.parquet'"),
        (lambda path: mixed_table(1000, seed=5).to_parquet(path), "has other content in 'part-1.parquet'"),
        (lambda path: shutil.copy(path, path.with_name("new.parquet")), "has new files, 'new.parquet'"),
    ],
)
def test_changed_data_is_refused_by_name(train, tmp_path, change, message):
    train(3)
    change(tmp_path / "data/part-1.parquet")
    with pytest.raises(InputError, match=f"training set {message}.*`overwrite=True`"):
        train(3)


def test_files_that_arrive_during_an_unfinished_run_are_left_out(train, tmp_path, notices):
    train(3)
    make_unfinished(tmp_path / "run")
    (tmp_path / "data/part-0a.parquet").write_bytes(b"still being uploaded")
    assert_equals_plain_xgboost(train(6), 6)
    assert "Leaving out 1 file that joined the training set after the run began" in notices.getvalue()


def cut_in_half(content):
    return content[: len(content) // 2]


def flip_one_bit(content):
    damaged = bytearray(content)
    damaged[-999] ^= 1
    return bytes(damaged)


@pytest.mark.parametrize("damage", [cut_in_half, flip_one_bit])
@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, tmp_path, notices, damage):
    for rounds in (1, 2, 3, 4):
        train(rounds)
    make_unfinished(tmp_path / "run")
    checkpoints = sorted((tmp_path / "run/checkpoints").iterdir())
    assert [path.name for path in checkpoints] == [f"round-0000000{rounds}.zip" for rounds in (2, 3, 4)]

    checkpoints[-1].write_bytes(damage(checkpoints[-1].read_bytes()))
    with pytest.warns(UserWarning, match="damaged checkpoint .*round-00000004"):
        assert_equals_plain_xgboost(train(6), 6)
    assert notices.getvalue().count("Resuming after 3 rounds") == 2

    for path in (tmp_path / "run/checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(InputError, match="no intact checkpoint"):
        train(6)


def test_a_finished_model_is_neither_shortened_nor_left_damaged(train, tmp_path):
    train(6)
    (tmp_path / "run/model.ubj").write_bytes(b"oops")
    assert_equals_plain_xgboost(train(6), 6)

    (tmp_path / "run/checkpoints/round-00000006.zip").write_bytes(b"oops")
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(InputError, match="it has 6 rounds"):
        train(2)


def test_a_new_folder_among_listed_files_is_left_out(client, tmp_path, notices):
    files = list(write_parquet(mixed_table(), tmp_path / "day-1", 2).iterdir())
    daskgbm.train(client, CPU, Dataset(sorted(files), label="y"), 2, out=tmp_path / "run")
    make_unfinished(tmp_path / "run")
    files += write_parquet(mixed_table(seed=1), tmp_path / "day-2").iterdir()
    assert_equals_plain_xgboost(
        daskgbm.train(client, CPU, Dataset(sorted(files), label="y"), 4, out=tmp_path / "run"), 4
    )
    assert "day-2/part-0.parquet" in notices.getvalue()


def test_a_run_folder_behind_an_fsspec_url_resumes_and_predicts(train, tmp_path):
    url = f"memory://runs/{tmp_path.name}"
    train(2, out=url)
    assert_equals_plain_xgboost(train(4, out=url), 4)
    assert json.loads(fsspec.filesystem("memory").cat(f"{url}/run.json"))["attempts"] == 2
    assert len(daskgbm.predict(None, url, Dataset(tmp_path / "data")).compute()) == 3000


def test_a_writer_on_another_machine_blocks_only_while_it_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.4)
    monkeypatch.setattr(lock, "_pid_space", lambda: None)
    with RunFolder(tmp_path) as first:
        with pytest.raises(InputError, match="is being written by process"), RunFolder(tmp_path):
            pass

        # The first writer acts as if it were frozen: its heartbeat stops, and it wakes up to find a successor.
        first._claim._released.set()
        with RunFolder(tmp_path), pytest.raises(DaskGBMError, match="Another run has taken over"):
            first.write_record({})
    assert not list(tmp_path.iterdir())
    assert "daskgbm-claim" not in [thread.name for thread in threading.enumerate()]


def test_a_stored_run_of_format_1_opens_and_resumes(client, tmp_path):
    """The folder is what users have on their disks. Never write it again: add one for each new format."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    run = tmp_path / "run"
    rows = pd.read_csv(tmp_path / "train.csv")
    before = read_record(run)
    stored = xgboost.Booster(model_file=run / "model.ubj")
    predictions = daskgbm.predict(None, run, Dataset(tmp_path / "train.csv")).compute().prediction
    np.testing.assert_allclose(predictions, stored.inplace_predict(xgboost_features(rows)))

    params = {"objective": "binary:logistic", "max_depth": 2, "eval_metric": "auc"} | CPU
    options = {"evals": [(Dataset(tmp_path / "valid.parquet"), "valid")], "early_stopping_rounds": 10, "out": run}
    result = daskgbm.train(client, params, Dataset(tmp_path / "train.csv", label="y"), 6, **options)
    assert result.history["valid"]["auc"][:3] == before["history"]["valid"]["auc"]
    assert (read_record(run)["rounds"], read_record(run)["attempts"]) == (6, 2)

    # XGBoost's defaults have changed since, so the stored rounds are not those that it would grow today.
    new_rounds = result.booster.num_boosted_rounds() - 3
    expected = train_plain(params, rows.assign(y=rows.y == "yes"), new_rounds, xgb_model=stored)
    assert expected.num_boosted_rounds() > 3
    assert_same_predictions(result.booster, expected, xgboost_features(rows))
