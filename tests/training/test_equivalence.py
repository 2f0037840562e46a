"""daskgbm against single-process XGBoost and scikit-learn."""

import json

import numpy as np
import pandas as pd
import psutil
import pytest
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, assert_same_predictions, features, mixed, plain, write

TASKS = {
    "regression": ({}, lambda y: y),
    "binary": ({"objective": "binary:logistic", "max_bin": 32}, lambda y: (y > 2).astype(int)),
    "multiclass": ({"objective": "multi:softprob", "num_class": 3}, lambda y: np.digitize(y, [1, 3])),
}


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("tier", ["memory", "disk"])
@pytest.mark.parametrize("task", TASKS)
def test_predictions_equal_plain_xgboost(cluster_of, tmp_path, workers, tier, task):
    params, label = TASKS[task]
    frame = mixed(20_000).assign(y=lambda frame: label(frame.y))
    data = Dataset(write(frame, tmp_path, 2), label="y")
    result = daskgbm.train(cluster_of(workers), params | CPU, data, 8, tier=tier)
    assert (result.plan.tier, len([worker for worker in result.plan.workers if worker.rows])) == (tier, workers)
    assert_same_predictions(result["booster"], plain(params, frame, 8), features(mixed(seed=1)))


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "count:poisson"},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
        {"max_bin": 1000, "learning_rate": 0.1},
        {"monotone_constraints": {"a": 1}, "interaction_constraints": [["a", "flag"], ["b", "count", "city"]]},
        {"booster": "dart"},
    ],
    ids=lambda params: next(iter(params)),
)
def test_weights_and_other_parameters_from_csv(client, tmp_path, params):
    frame = mixed().assign(y=lambda frame: frame.y.abs(), w=np.random.default_rng(0).integers(1, 5, 3000))
    frame.to_csv(tmp_path / "t.csv", index=False)
    result = daskgbm.train(client, params | CPU, Dataset(tmp_path / "t.csv", label="y", weight="w"), 5)
    assert_same_predictions(result.booster, plain(params, frame, 5, weight="w"), features(frame, "w"))


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_history_and_early_stopping_equal_plain_xgboost(client, tmp_path, tier):
    frame, held_out = mixed(), mixed(1000, seed=1)
    params, history = {"eval_metric": ["mae", "rmse"], "eta": 0.5}, {}
    evals = [(xgboost.DMatrix(features(held_out), held_out.y, enable_categorical=True), "held-out set:1")]
    expected = plain(params, frame, 100, evals=[(evals[0][0], "v")], early_stopping_rounds=3, evals_result=history)

    train, valid = Dataset(write(frame, tmp_path / "t"), label="y"), Dataset(write(held_out, tmp_path / "v"))
    options = {"evals": [(train, "train"), (valid, evals[0][1])], "early_stopping_rounds": 3, "tier": tier}
    result = daskgbm.train(client, params | CPU, train, 100, out=tmp_path / "run", **options)
    for metric in ("mae", "rmse"):
        np.testing.assert_allclose(result["history"][evals[0][1]][metric], history["v"][metric], rtol=1e-5)
    best = expected.best_iteration
    assert (result.booster.best_iteration, result.booster.num_boosted_rounds()) == (best, best + 1)
    assert_same_predictions(
        xgboost.Booster(model_file=tmp_path / "run/model.ubj"), expected[: best + 1], features(frame)
    )
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["history"] == result.history
    assert record["best_score"] == pytest.approx(expected.best_score)
    counts = {"format": 1, "status": "finished", "rows": 3000, "unlabelled_rows": 0, "rounds": best + 4}
    assert record | counts | {"tier": tier, "workers": 2, "attempts": 1, "best_iteration": best} == record


def test_far_beyond_the_sample_the_reported_metric_is_true_and_the_workers_leave_no_trace(cluster_of, tmp_path):
    rows, random = 500_000, np.random.default_rng(0)
    frame = pd.DataFrame(random.standard_cauchy((rows, 64)).astype(np.float32)).add_prefix("x")
    # Sorted by time, with extremes and rare values that a sample is unlikely to hold.
    frame["time"] = np.arange(rows, dtype=np.float32)
    frame["gappy"] = np.where(random.random(rows) < 0.5, np.nan, random.random(rows))
    frame.loc[[7, 70_007, 400_007], "gappy"] = [1e6, 2e6, -1e6]
    frame["rare"] = 0.0
    frame.loc[[11, 200_011, 300_011], "rare"] = [1.0, 2.0, 3.0]
    frame["y"] = 100 * frame.gappy.isna() + 5000 * (frame.rare == 2) + 10 * (frame.time > 450_000)
    data, params = Dataset(write(frame, tmp_path, 3), label="y"), {"eta": 1, "lambda": 0, "max_depth": 4} | CPU

    one = daskgbm.train(cluster_of(1), params, data, 3, evals=[(data, "train")])
    in_use = max(cluster_of(3).run(lambda: psutil.Process().memory_info().rss).values())
    three = daskgbm.train(cluster_of(3), params, data, 3, tier="disk", memory_limit=in_use + 350 * 2**20)
    predicted = one.booster.inplace_predict(features(frame))
    assert one.history["train"]["rmse"][-1] == pytest.approx(root_mean_squared_error(frame.y, predicted), rel=1e-4)
    np.testing.assert_allclose(predicted[[11, 200_011, 300_011]], frame.y[[11, 200_011, 300_011]], atol=10)
    assert np.mean(np.abs(predicted - frame.y) > 5) < 0.005
    assert_same_predictions(three.booster, one.booster, features(frame))


def test_an_eval_set_with_its_own_weights_and_unseen_levels(client, tmp_path):
    frame, held_out = (mixed(seed=seed).assign(y=lambda frame: frame.y > 2) for seed in (0, 1))
    held_out.loc[::5, "city"] = "Atlantis"
    held_out["w"] = np.arange(len(held_out)) % 4
    valid = Dataset(write(held_out.iloc[:, ::-1], tmp_path / "v"), weight="w")
    train = Dataset(write(frame, tmp_path / "t"), label="y")
    result = daskgbm.train(client, {"objective": "binary:logistic"} | CPU, train, 3, evals=[(valid, "valid")])
    predicted = result.booster.inplace_predict(features(held_out.replace("Atlantis", None), "w"))
    expected = log_loss(held_out.y, predicted, sample_weight=held_out.w)
    assert result.history["valid"]["logloss"][-1] == pytest.approx(expected, rel=1e-5)
