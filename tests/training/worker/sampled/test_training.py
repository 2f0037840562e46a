"""Training on a true sample."""

import json

import numpy as np
import pytest
import xgboost
from sklearn import metrics

import daskgbm
from daskgbm import Dataset, InputError
from tests.faults import record
from tests.helpers import CPU, assert_same_predictions, features, mixed, plain, run, write

SAMPLED = {"tier": "sampled", "resample_fraction": 0.25}
TREES = {"max_depth": 3, "min_child_weight": 20}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(mixed(8000), tmp_path_factory.mktemp("rows"), files=3)


def test_the_workers_and_the_batches_leave_no_trace(cluster_of, folder, request):
    params, data = TREES | CPU, Dataset(folder, label="y")
    alone = daskgbm.train(cluster_of(1), params, data, 15, **SAMPLED).booster
    shared = daskgbm.train(request.getfixturevalue("trio"), params, data, 15, **SAMPLED).booster
    assert_same_predictions(shared, alone, features(mixed()))
    reseeded = daskgbm.train(cluster_of(1), params | {"seed": 1}, data, 15, **SAMPLED).booster
    assert not np.allclose(*(one.inplace_predict(features(mixed())) for one in (alone, reseeded)), atol=0.01)


def test_it_beats_a_fixed_sample_and_its_leaves_hold_all_rows(client, tmp_path):
    frame, unseen, params = mixed(30_000), mixed(20_000, seed=1), {"max_depth": 5}
    data = Dataset(write(frame, tmp_path), label="y")
    ours = daskgbm.train(client, params | CPU, data, 30, tier="sampled", resample_fraction=0.1).booster
    exact, sampled, fixed = (
        metrics.root_mean_squared_error(unseen.y, one.inplace_predict(features(unseen)))
        for one in (plain(params, frame, 30), ours, plain(params, frame[:3000], 30))
    )
    assert sampled - exact < (fixed - exact) / 3

    last = ours[29:].trees_to_dataframe().query("Feature == 'Leaf'").set_index("Node")
    rows = xgboost.DMatrix(features(frame), enable_categorical=True)
    residuals = (frame.y - ours.predict(rows, iteration_range=(0, 29))).groupby(
        ours.predict(rows, pred_leaf=True)[:, 29]
    )
    np.testing.assert_array_equal(last.Cover.sort_index(), residuals.size())
    np.testing.assert_allclose(last.Gain.sort_index(), 0.3 * residuals.sum() / (residuals.size() + 1), atol=1e-5)


def test_metrics_cover_whole_eval_sets_and_stop_early(client, tmp_path):
    train, valid = (
        mixed(4000, seed).assign(y=lambda rows: rows.y > 3, w=lambda rows: rows["count"]) for seed in (0, 1)
    )
    valid = valid.sort_values("y")  # A worker then has one class only.
    data, held = (Dataset(write(f, tmp_path / n, 2), label="y", weight="w") for f, n in ((train, "t"), (valid, "v")))
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "rmse", "logloss"], "eta": 0.5} | CPU
    result = daskgbm.train(client, params, data, 90, evals=[(held, "v")], early_stopping_rounds=3, **SAMPLED)
    best, history = result.booster.num_boosted_rounds() - 1, result.history["v"]
    assert best == np.argmin(history["logloss"]) == len(history["logloss"]) - 4
    found = result.booster.inplace_predict(features(valid, "w"))
    truths = {"auc": metrics.roc_auc_score, "rmse": metrics.root_mean_squared_error, "logloss": metrics.log_loss}
    for name, truth in truths.items():
        assert history[name][best] == pytest.approx(truth(valid.y, found, sample_weight=valid.w), abs=1e-4)


def test_a_run_resumed_between_two_draws_gives_an_unbroken_runs_model(client, folder, tmp_path):
    params, data = TREES | CPU | {"colsample_bynode": 0.7}, Dataset(folder, label="y")
    options = SAMPLED | {"evals": [(data, "train")]}
    daskgbm.train(client, params, data, 13, out=tmp_path, **options)
    resumed, straight = (daskgbm.train(client, params, data, 24, out=out, **options) for out in (tmp_path, None))
    assert_same_predictions(resumed.booster, straight.booster, features(mixed()))
    np.testing.assert_allclose(resumed.history["train"]["rmse"], straight.history["train"]["rmse"], rtol=1e-5)
    for other in ({"tier": "memory"}, SAMPLED | {"resample_fraction": 0.5}):
        with pytest.raises(InputError, match=r"tier|fraction"):
            daskgbm.train(client, params, data, 30, out=tmp_path, evals=[(data, "train")], **other)


@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_constraints_hold_after_the_refit(client, folder, sign):
    params = {"monotone_constraints": {"a": sign}} | CPU
    booster = daskgbm.train(
        client, params, Dataset(folder, label="y"), 20, tier="sampled", resample_fraction=0.05
    ).booster
    rows = features(mixed(300))
    curves = np.array([booster.inplace_predict(rows.assign(a=a)) for a in np.linspace(-3, 3, 60)])
    assert (sign * np.diff(curves, axis=0) >= -1e-6).all()
    assert np.ptp(curves, axis=0).max() > 0


def test_a_sample_that_leaves_workers_without_rows(trio, tmp_path):
    frame = mixed(200)
    data = Dataset(write(frame, tmp_path), label="y")
    result = daskgbm.train(trio, CPU, data, 11, evals=[(data, "t")], tier="sampled", resample_fraction=0.001)
    true = metrics.root_mean_squared_error(frame.y, result.booster.inplace_predict(features(frame)))
    assert result.history["t"]["rmse"][-1] == pytest.approx(true, rel=1e-5)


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
        ({}, {"tier": "auto"}, "add --tier sampled"),
    ],
)
def test_what_it_cannot_do_is_refused_before_anything_is_read(params, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(None, params, Dataset("nowhere", label="y"), **SAMPLED | options)


def test_from_the_command_line(folder, tmp_path):
    shared = (folder, "--label", "y", "--device", "cpu", "--tier", "sampled", "--resample-fraction", 0.5)
    trained = run("train", *shared, "--rounds", 3, "--out", tmp_path)
    assert trained.returncode == 0, trained.stderr
    assert "50% of the rows" in trained.stdout + trained.stderr
    assert (record(tmp_path)["tier"], record(tmp_path)["plan"]["resample_fraction"]) == ("sampled", 0.5)
    tiers = json.loads(run("plan", *shared, "--json").stdout)["tiers"]
    assert [tier["tier"] for tier in tiers] == ["memory", "disk", "sampled"]


def test_run_yaml_holds_the_planned_fraction_and_resumes_its_own_run(client, tmp_path):
    data = daskgbm.Dataset(write(mixed(), tmp_path / "data"), label="y")
    daskgbm.train(client, CPU, data, 1, tier="sampled", out=tmp_path / "run")
    assert "resample_fraction: 1.0" in (tmp_path / "run/run.yaml").read_text()
    result = daskgbm.train(client, CPU, data, 2, tier="sampled", resample_fraction=1, out=tmp_path / "run")
    assert result.booster.num_boosted_rounds() == 2
