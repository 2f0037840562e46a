"""Training gives the models and the metrics of single-process XGBoost and of scikit-learn."""

import json

import numpy as np
import pandas as pd
import psutil
import pytest
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

#: Each task's parameters, with a function that turns the regression target into the task's label.
TASKS = {
    "regression": ({}, lambda y: y),
    "binary": ({"objective": "binary:logistic", "max_bin": 32}, lambda y: (y > 2).astype(int)),
    "multiclass": ({"objective": "multi:softprob", "num_class": 3}, lambda y: np.digitize(y, [1, 3])),
}


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("tier", ["memory", "disk"])
@pytest.mark.parametrize("task", TASKS)
def test_predictions_equal_plain_xgboost(cluster_of, tmp_path, workers, tier, task):
    params, make_label = TASKS[task]
    frame = mixed_table(20_000).assign(y=lambda frame: make_label(frame.y))
    data = Dataset(write_parquet(frame, tmp_path, 2), label="y")
    result = daskgbm.train(cluster_of(workers), params | CPU, data, 8, tier=tier)
    assert result.plan.tier == tier
    assert len([worker for worker in result.plan.workers if worker.rows]) == workers
    assert_same_predictions(result["booster"], train_plain(params, frame, 8), xgboost_features(mixed_table(seed=1)))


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
def test_weights_and_other_parameters_give_plain_xgboosts_model_from_csv(client, tmp_path, params):
    frame = mixed_table().assign(y=lambda frame: frame.y.abs(), w=np.random.default_rng(0).integers(1, 5, 3000))
    frame.to_csv(tmp_path / "t.csv", index=False)
    result = daskgbm.train(client, params | CPU, Dataset(tmp_path / "t.csv", label="y", weight="w"), 5)
    assert_same_predictions(result.booster, train_plain(params, frame, 5, weight="w"), xgboost_features(frame, "w"))


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_history_and_early_stopping_equal_plain_xgboost(client, tmp_path, tier):
    frame = mixed_table()
    held_out = mixed_table(1000, seed=1)
    params = {"eval_metric": ["mae", "rmse"], "eta": 0.5}
    matrix = xgboost.DMatrix(xgboost_features(held_out), held_out.y, enable_categorical=True)
    expected_history = {}
    expected = train_plain(
        params, frame, 100, evals=[(matrix, "v")], early_stopping_rounds=3, evals_result=expected_history
    )
    best = expected.best_iteration

    train = Dataset(write_parquet(frame, tmp_path / "t"), label="y")
    valid = Dataset(write_parquet(held_out, tmp_path / "v"))
    eval_name = "held-out set:1"  # XGBoost's own report of the scores is split at these characters.
    options = {"evals": [(train, "train"), (valid, eval_name)], "early_stopping_rounds": 3, "tier": tier}
    result = daskgbm.train(client, params | CPU, train, 100, out=tmp_path / "run", **options)

    for metric in ("mae", "rmse"):
        np.testing.assert_allclose(result["history"][eval_name][metric], expected_history["v"][metric], rtol=1e-5)
    assert result.booster.best_iteration == best
    assert result.booster.num_boosted_rounds() == best + 1
    saved = xgboost.Booster(model_file=tmp_path / "run/model.ubj")
    assert_same_predictions(saved, expected[: best + 1], xgboost_features(frame))

    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["history"] == result.history
    assert record["best_score"] == pytest.approx(expected.best_score)
    expected_fields = {
        "format": 1,
        "status": "finished",
        "rows": 3000,
        "unlabelled_rows": 0,
        "rounds": best + 4,
        "tier": tier,
        "workers": 2,
        "attempts": 1,
        "best_iteration": best,
    }
    assert {key: record[key] for key in expected_fields} == expected_fields


@pytest.mark.slow
def test_far_beyond_the_sample_the_reported_metric_is_true_and_the_worker_count_changes_nothing(cluster_of, tmp_path):
    rows = 500_000
    rare_rows = [11, 200_011, 300_011]
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.standard_cauchy((rows, 64)).astype(np.float32)).add_prefix("x")
    # The table is sorted by time, and has extreme and rare values that a sample is unlikely to hold.
    frame["time"] = np.arange(rows, dtype=np.float32)
    frame["half_missing"] = np.where(random.random(rows) < 0.5, np.nan, random.random(rows))
    frame.loc[[7, 70_007, 400_007], "half_missing"] = [1e6, 2e6, -1e6]
    frame["rare"] = 0.0
    frame.loc[rare_rows, "rare"] = [1.0, 2.0, 3.0]
    frame["y"] = 100 * frame.half_missing.isna() + 5000 * (frame.rare == 2) + 10 * (frame.time > 450_000)
    data = Dataset(write_parquet(frame, tmp_path, 3), label="y")
    params = {"eta": 1, "lambda": 0, "max_depth": 4} | CPU

    one_worker = daskgbm.train(cluster_of(1), params, data, 3, evals=[(data, "train")])
    predicted = one_worker.booster.inplace_predict(xgboost_features(frame))
    true_rmse = root_mean_squared_error(frame.y, predicted)
    assert one_worker.history["train"]["rmse"][-1] == pytest.approx(true_rmse, rel=1e-4)
    np.testing.assert_allclose(predicted[rare_rows], frame.y[rare_rows], atol=10)
    assert np.mean(np.abs(predicted - frame.y) > 5) < 0.005

    bytes_in_use = max(cluster_of(3).run(lambda: psutil.Process().memory_info().rss).values())
    three_workers = daskgbm.train(cluster_of(3), params, data, 3, tier="disk", memory_limit=bytes_in_use + 350 * 2**20)
    assert_same_predictions(three_workers.booster, one_worker.booster, xgboost_features(frame))


def test_an_eval_set_with_its_own_weights_and_unseen_categories_has_the_true_metric(client, tmp_path):
    frame, held_out = (mixed_table(seed=seed).assign(y=lambda frame: frame.y > 2) for seed in (0, 1))
    held_out.loc[::5, "city"] = "Atlantis"
    held_out["w"] = np.arange(len(held_out)) % 4
    valid = Dataset(write_parquet(held_out.iloc[:, ::-1], tmp_path / "v"), weight="w")
    train = Dataset(write_parquet(frame, tmp_path / "t"), label="y")

    result = daskgbm.train(client, {"objective": "binary:logistic"} | CPU, train, 3, evals=[(valid, "valid")])

    predicted = result.booster.inplace_predict(xgboost_features(held_out.replace("Atlantis", None), "w"))
    expected = log_loss(held_out.y, predicted, sample_weight=held_out.w)
    assert result.history["valid"]["logloss"][-1] == pytest.approx(expected, rel=1e-5)
