"""Training in the sampled tier with a fraction below 1."""

import json

import numpy as np
import pytest
import xgboost
from sklearn import metrics

import daskgbm
from daskgbm import Dataset, InputError
from tests.faults import read_record
from tests.helpers import (
    CPU,
    assert_same_predictions,
    mixed_table,
    run_cli,
    train_plain,
    write_parquet,
    xgboost_features,
)

SAMPLED = {"tier": "sampled", "resample_fraction": 0.25}
TREES = {"max_depth": 3, "min_child_weight": 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_parquet(mixed_table(8000), tmp_path_factory.mktemp("rows"), files=3)


def test_the_model_depends_on_the_seed_but_not_on_the_workers_or_the_batches(cluster_of, folder, request):
    params = TREES | CPU
    data = Dataset(folder, label="y")
    alone = daskgbm.train(cluster_of(1), params, data, 15, **SAMPLED).booster
    shared = daskgbm.train(request.getfixturevalue("trio"), params, data, 15, **SAMPLED).booster
    rows = xgboost_features(mixed_table())
    assert_same_predictions(shared, alone, rows)

    reseeded = daskgbm.train(cluster_of(1), params | {"seed": 1}, data, 15, **SAMPLED).booster
    assert not np.allclose(alone.inplace_predict(rows), reseeded.inplace_predict(rows), atol=0.01)


def test_resampling_beats_a_fixed_sample_and_the_leaves_are_fitted_to_all_rows(client, tmp_path):
    frame = mixed_table(30_000)
    unseen = mixed_table(20_000, seed=1)
    params = {"max_depth": 5}
    data = Dataset(write_parquet(frame, tmp_path), label="y")
    booster = daskgbm.train(client, params | CPU, data, 30, tier="sampled", resample_fraction=0.1).booster

    def compute_rmse(model):
        return metrics.root_mean_squared_error(unseen.y, model.inplace_predict(xgboost_features(unseen)))

    exact_rmse = compute_rmse(train_plain(params, frame, 30))
    fixed_sample_rmse = compute_rmse(train_plain(params, frame[:3000], 30))
    assert compute_rmse(booster) - exact_rmse < (fixed_sample_rmse - exact_rmse) / 3

    last_leaves = booster[29:].trees_to_dataframe().query("Feature == 'Leaf'").set_index("Node").sort_index()
    matrix = xgboost.DMatrix(xgboost_features(frame), enable_categorical=True)
    residuals = frame.y - booster.predict(matrix, iteration_range=(0, 29))
    by_leaf = residuals.groupby(booster.predict(matrix, pred_leaf=True)[:, 29])
    np.testing.assert_array_equal(last_leaves.Cover, by_leaf.size())
    np.testing.assert_allclose(last_leaves.Gain, 0.3 * by_leaf.sum() / (by_leaf.size() + 1), atol=1e-5)


def test_metrics_cover_whole_eval_sets_and_stop_early(client, tmp_path):
    train, valid = (
        mixed_table(4000, seed).assign(y=lambda rows: rows.y > 3, w=lambda rows: rows["count"]) for seed in (0, 1)
    )
    valid = valid.sort_values("y")  # A worker then has one class only.
    data = Dataset(write_parquet(train, tmp_path / "t", 2), label="y", weight="w")
    evals = [(Dataset(write_parquet(valid, tmp_path / "v", 2), label="y", weight="w"), "v")]
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "rmse", "logloss"], "eta": 0.5} | CPU
    result = daskgbm.train(client, params, data, 90, evals=evals, early_stopping_rounds=3, **SAMPLED)

    history = result.history["v"]
    best_round = result.booster.num_boosted_rounds() - 1
    assert best_round == np.argmin(history["logloss"]) == len(history["logloss"]) - 4

    predicted = result.booster.inplace_predict(xgboost_features(valid, "w"))
    scorers = {"auc": metrics.roc_auc_score, "rmse": metrics.root_mean_squared_error, "logloss": metrics.log_loss}
    for name, score in scorers.items():
        assert history[name][best_round] == pytest.approx(score(valid.y, predicted, sample_weight=valid.w), abs=1e-4)


@pytest.mark.slow
def test_a_run_resumed_between_two_draws_gives_an_unbroken_runs_model(client, folder, tmp_path):
    params = TREES | CPU | {"colsample_bynode": 0.7}
    data = Dataset(folder, label="y")
    options = SAMPLED | {"evals": [(data, "train")]}
    daskgbm.train(client, params, data, 13, out=tmp_path, **options)
    resumed, unbroken = (daskgbm.train(client, params, data, 24, out=out, **options) for out in (tmp_path, None))
    assert_same_predictions(resumed.booster, unbroken.booster, xgboost_features(mixed_table()))
    np.testing.assert_allclose(resumed.history["train"]["rmse"], unbroken.history["train"]["rmse"], rtol=1e-5)

    for changed_options in ({"tier": "memory"}, SAMPLED | {"resample_fraction": 0.5}):
        with pytest.raises(InputError, match=r"tier|fraction"):
            daskgbm.train(client, params, data, 30, out=tmp_path, evals=[(data, "train")], **changed_options)


@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_constraints_hold_after_the_refit(client, folder, sign):
    params = {"monotone_constraints": {"a": sign}} | CPU
    data = Dataset(folder, label="y")
    booster = daskgbm.train(client, params, data, 20, tier="sampled", resample_fraction=0.05).booster

    rows = xgboost_features(mixed_table(300))
    curves = np.array([booster.inplace_predict(rows.assign(a=a)) for a in np.linspace(-3, 3, 60)])
    assert (sign * np.diff(curves, axis=0) >= -1e-6).all()
    assert np.ptp(curves, axis=0).max() > 0


def test_a_sample_that_leaves_workers_without_rows_reports_the_true_score(trio, tmp_path):
    frame = mixed_table(200)
    data = Dataset(write_parquet(frame, tmp_path), label="y")
    result = daskgbm.train(trio, CPU, data, 11, evals=[(data, "t")], tier="sampled", resample_fraction=0.001)
    rmse = metrics.root_mean_squared_error(frame.y, result.booster.inplace_predict(xgboost_features(frame)))
    assert result.history["t"]["rmse"][-1] == pytest.approx(rmse, rel=1e-5)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"objective": "reg:absoluteerror"}, {}, "objective=reg:absoluteerror. It takes reg:squarederror"),
        ({"objective": "survival:cox"}, {}, "objective=survival:cox"),
        ({"eval_metric": "ndcg"}, {}, "eval_metric=ndcg"),
        ({"booster": "dart"}, {}, "dropout"),
        ({"num_parallel_tree": 2}, {}, "num_parallel_tree"),
        ({}, {"obj": print}, "a custom objective"),
        ({}, {"callbacks": [xgboost.callback.LearningRateScheduler([0.1])]}, "callbacks other than"),
        ({}, {"resample_fraction": 20}, "above 0 and at most 1, not 20"),
        ({}, {"tier": "auto"}, 'tier[ =]"?sampled'),
    ],
)
def test_what_the_tier_cannot_do_is_refused_before_anything_is_read(params, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(None, params, Dataset("nowhere", label="y"), **SAMPLED | options)


@pytest.mark.slow
def test_the_command_line_trains_and_plans_the_sampled_tier(folder, tmp_path):
    arguments = (folder, "--label", "y", "--device", "cpu", "--tier", "sampled", "--resample-fraction", 0.5)
    trained = run_cli("train", *arguments, "--rounds", 3, "--out", tmp_path)
    assert trained.returncode == 0, trained.stderr
    assert "50% of the rows" in trained.stdout + trained.stderr
    assert (read_record(tmp_path)["tier"], read_record(tmp_path)["plan"]["resample_fraction"]) == ("sampled", 0.5)

    tiers = json.loads(run_cli("plan", *arguments, "--json").stdout)["tiers"]
    assert [tier["tier"] for tier in tiers] == ["memory", "disk", "sampled"]


def test_run_yaml_holds_the_planned_fraction_and_resumes_its_own_run(client, tmp_path):
    data = daskgbm.Dataset(write_parquet(mixed_table(), tmp_path / "data"), label="y")
    daskgbm.train(client, CPU, data, 1, tier="sampled", out=tmp_path / "run")
    assert "resample_fraction: 1.0" in (tmp_path / "run/run.yaml").read_text()
    result = daskgbm.train(client, CPU, data, 2, tier="sampled", resample_fraction=1, out=tmp_path / "run")
    assert result.booster.num_boosted_rounds() == 2
