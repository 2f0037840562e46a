"""Trials on prepared matrices give the same models as separate runs."""

import gc
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.cluster.leases import get_registry
from daskgbm.cluster.local import local_cluster
from tests.faults import read_record, wait_for, worker_processes
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

TABLE = mixed_table().assign(y=lambda frame: (frame.y > 3).astype(int))
TABLE = TABLE.drop(columns="city").join(pd.get_dummies(TABLE.city))
BINARY = CPU | {"objective": "binary:logistic"}


def count_cached_matrices(client):
    return sum(client.run(lambda dask_worker: len(get_registry(dask_worker))).values())


def assert_same_run(trial, separate):
    assert_same_predictions(trial.booster, separate.booster, xgboost_features(TABLE))
    assert list(trial.history) == list(separate.history)
    for name, scores in separate.history.items():
        assert trial.history[name] == {metric: pytest.approx(values, rel=1e-5) for metric, values in scores.items()}


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_trials_read_nothing_and_equal_separate_runs(trio, tmp_path, notices, tier):
    trials = [
        {"max_depth": 2},
        {"max_depth": 7, "eta": 0.1, "eval_metric": "auc"},
        {"subsample": 0.5, "seed": 3},
        {"scale_pos_weight": 2, "grow_policy": "lossguide", "max_leaves": 5},
    ]
    data = Dataset(write_parquet(TABLE, tmp_path / "data", 2), label="y")
    options = {"valid_where": "count < 8", "tier": tier}
    separate_runs = [daskgbm.train(trio, BINARY | params, data, 3, **options) for params in trials]

    with daskgbm.prepare(trio, BINARY, data, **options) as prepared:
        shutil.rmtree(tmp_path / "data")
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(lambda params: daskgbm.train(None, BINARY | params, prepared, 3), trials)
        for trial, separate in zip(results, separate_runs, strict=True):
            assert_same_run(trial, separate)

        # Other jobs can use the workers while the matrices are cached.
        assert daskgbm.evaluate(trio, separate_runs[0], Dataset(TABLE))["auc"] > 0.8
        assert count_cached_matrices(trio) == 3
        assert prepared.plan.tier == tier

    assert count_cached_matrices(trio) == 0
    assert "again" not in notices.getvalue()
    with pytest.raises(InputError, match="has been freed"):
        daskgbm.train(trio, BINARY, prepared)


@pytest.mark.parametrize("form", ["csv", "dask"])
@pytest.mark.slow
def test_a_trial_that_needs_other_matrices_gets_them(client, tmp_path, notices, form):
    TABLE.to_csv(tmp_path / "all.csv", index=False)
    data = Dataset(tmp_path / "all.csv" if form == "csv" else dd.from_pandas(TABLE, 4), label="y")
    with daskgbm.prepare(client, BINARY, data, evals=[(data, "train")]) as prepared:
        for params, total_rebuilds in (
            ({"colsample_bytree": 0.5}, 1),
            ({"colsample_bytree": 0.8, "subsample": 0.7}, 1),
            ({"max_bin": 8}, 2),
        ):
            trial = daskgbm.train(client, BINARY | params, prepared, 2, evals=[(prepared, "renamed")])
            assert_same_run(trial, daskgbm.train(client, BINARY | params, data, 2, evals=[(data, "renamed")]))
            assert notices.getvalue().count("Building the prepared matrices again") == total_rebuilds


@pytest.mark.slow
def test_the_held_out_rows_stay_and_a_trial_resumes_in_its_folder(client, tmp_path, notices):
    data = Dataset(write_parquet(TABLE, tmp_path / "data"), label="y")
    with daskgbm.prepare(client, BINARY, data, valid_fraction=0.3) as prepared:
        for rounds in (2, 4):
            trial = daskgbm.train(client, BINARY | {"seed": 9}, prepared, rounds, out=tmp_path / "run")
    assert_same_run(trial, daskgbm.train(client, BINARY, data, 4, valid_fraction=0.3))
    assert read_record(tmp_path / "run")["attempts"] == 2
    assert "again" not in notices.getvalue()


@pytest.mark.slow
def test_what_cannot_change_is_refused_and_a_failed_trial_leaves_the_matrices_usable(client, tmp_path):
    data = Dataset(write_parquet(TABLE, tmp_path), label="y")
    with daskgbm.prepare(client, BINARY, data) as prepared:
        for options, message in (
            ({"tier": "disk"}, "tier is an argument of prepare"),
            ({"valid_fraction": 0.1}, "argument of prepare"),
            ({"evals": [(Dataset(TABLE), "new")]}, "that were prepared"),
            ({"xgb_model": train_plain({}, TABLE, 1)}, "needs the raw rows"),
        ):
            with pytest.raises(InputError, match=message):
                daskgbm.train(client, BINARY, prepared, **options)

        with pytest.raises(daskgbm.DaskGBMError, match="ZeroDivisionError"):
            daskgbm.train(client, BINARY, prepared, obj=lambda margins, matrix: 1 / 0)
        after_failure = daskgbm.train(client, BINARY, prepared, 2)
        assert_same_predictions(after_failure.booster, train_plain(BINARY, TABLE, 2), xgboost_features(TABLE))

        def objective_that_changes_weights(margins, matrix):
            matrix.set_weight(1 + 9 * matrix.get_label())
            return margins - matrix.get_label(), np.ones_like(margins)

        daskgbm.train(client, BINARY, prepared, 1, obj=objective_that_changes_weights)
        assert_same_run(daskgbm.train(client, BINARY, prepared, 2), daskgbm.train(client, BINARY, data, 2))

        write_parquet(TABLE[1:], tmp_path)
        with pytest.raises(InputError, match="The data changed"):
            daskgbm.train(client, BINARY | {"max_bin": 8}, prepared)


@pytest.mark.slow
def test_matrices_are_rebuilt_after_a_lost_worker_or_lease_and_freed_with_their_owner(tmp_path, notices):
    data = Dataset(write_parquet(TABLE, tmp_path, 2), label="y")
    expected = train_plain(BINARY, TABLE, 3)
    with local_cluster("cpu", 2) as client:
        prepared = daskgbm.prepare(client, BINARY, data, tier="disk")
        os.kill(worker_processes(client)[1].pid, signal.SIGKILL)
        assert_same_predictions(daskgbm.train(client, BINARY, prepared, 3).booster, expected, xgboost_features(TABLE))
        assert "again" in notices.getvalue()

        client.wait_for_workers(2)
        del prepared
        gc.collect()
        wait_for(lambda: not count_cached_matrices(client), 20)

        short_lease = dask.config.set({"daskgbm.timeouts.matrix_lease": 0.5})  # The owner renews far less often.
        with short_lease, daskgbm.prepare(client, BINARY, data) as prepared:
            wait_for(lambda: not count_cached_matrices(client), 20)
            assert_same_predictions(
                daskgbm.train(client, BINARY, prepared, 3).booster, expected, xgboost_features(TABLE)
            )
        assert "given them up" in notices.getvalue()
