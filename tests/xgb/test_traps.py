"""Ways in which distributed XGBoost gives a wrong answer with no error. docs/design.md lists them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost
from distributed import Client
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import daskgbm
from daskgbm import DaskGBMError, Dataset
from daskgbm.xgb import collective
from daskgbm.xgb.auc import compute_aucs
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features


def assert_reported_rmse_is_true(client, params, frame, data, rounds=5):
    """Check that training reports the exported model's RMSE, and return the result and that RMSE."""
    result = daskgbm.train(client, params | CPU | {"eval_metric": "rmse"}, data, rounds, evals=[(data, "train")])
    rmse = root_mean_squared_error(frame.y, result.booster.inplace_predict(xgboost_features(frame)))
    assert result.history["train"]["rmse"][-1] == pytest.approx(rmse, rel=1e-4, abs=1e-6)
    return result, rmse


def test_files_with_different_dictionaries_of_one_size_share_their_codes(client, tmp_path):
    frames = [pd.DataFrame({"c": list(categories) * 100}) for categories in ("abc", "dca", "fed")]
    for i, frame in enumerate(frames):
        frame["y"] = frame.c.map(ord)
        frame.astype({"c": pd.CategoricalDtype(frame.c.unique())}).to_parquet(tmp_path / f"{i}.parquet")
    _, error = assert_reported_rmse_is_true(client, {"eta": 1}, pd.concat(frames), Dataset(tmp_path, label="y"))
    assert error < 1e-3


def test_ten_thousand_categories_all_keep_their_codes(client, tmp_path):
    frame = pd.DataFrame({"c": [f"shop-{i}" for i in range(10_000)] * 2})
    frame["y"] = 50.0 * frame.c.isin(["shop-9999", "shop-17"])
    _, error = assert_reported_rmse_is_true(
        client, {"eta": 1}, frame, Dataset(write_parquet(frame, tmp_path), label="y")
    )
    assert error < 0.01


def test_ranks_sample_the_same_columns_and_a_seed_repeats(cluster_of, tmp_path):
    frame = mixed_table()
    params = {"subsample": 0.5, "colsample_bytree": 0.5, "colsample_bynode": 0.5, "seed": 3}
    data = Dataset(write_parquet(frame, tmp_path), label="y")
    first, repeated, reseeded = (
        assert_reported_rmse_is_true(cluster_of(3), params | change, frame, data, 10)[0].booster.get_dump()
        for change in ({}, {}, {"seed": 4})
    )
    assert first == repeated != reseeded
    root_features = {tree.partition("]")[0].partition("<")[0] for tree in first}
    assert len(root_features) > 1


def test_ranks_with_different_models_are_caught():
    def run_rank(rank):
        context = SimpleNamespace(report_failure=lambda error: None)
        with collective.communicator(context, tracker.rendezvous, rank, "cpu"):
            collective.require_same_model(b"the same")
            with pytest.raises(DaskGBMError, match="different trees"):
                collective.require_same_model(bytes([rank]))

    with closing(collective.Tracker(2, "127.0.0.1")) as tracker, ThreadPoolExecutor(2) as pool:
        list(pool.map(run_rank, range(2)))


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.8, "colsample_bytree": 0.5},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
    ],
    ids=["sampling", "mae", "quantile"],
)
def test_a_worker_without_labelled_rows_sits_out(cluster_of, tmp_path, params):
    frame = mixed_table(3000)
    frame.loc[28:, "y"] = np.nan
    data = Dataset(write_parquet(frame, tmp_path), label="y")
    with pytest.warns(UserWarning, match="Leaving out 2,972 rows"):
        result, _ = assert_reported_rmse_is_true(cluster_of(3), params, frame.dropna(subset="y"), data)
    assert 0 in [worker.rows for worker in result.plan.workers]
    assert (result.plan.rows, result.plan.unlabelled_rows) == (28, 2972)


@pytest.mark.parametrize("tier", ["memory", "disk"])
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
@pytest.mark.slow
def test_an_eval_set_too_small_for_every_rank_scores_as_on_one_worker(cluster_of, tmp_path, tier, objective):
    frame = mixed_table().assign(y=lambda frame: (frame.y > 2).astype(int))
    params = {"objective": objective, "eval_metric": ["auc", "mlogloss" if "multi" in objective else "logloss"]}
    train = Dataset(write_parquet(frame, tmp_path / "t"), label="y")
    valid = Dataset(write_parquet(frame[:12], tmp_path / "v"))
    on_three, on_one = (
        daskgbm.train(cluster_of(workers), params | CPU, train, 2, evals=[(valid, "v")], tier=tier).history["v"]
        for workers in (3, 1)
    )
    assert list(on_three) == params["eval_metric"]
    np.testing.assert_allclose(list(on_three.values()), list(on_one.values()), rtol=1e-6)


@pytest.mark.parametrize(
    ("objective", "classes"), [("binary:logistic", 2), ("multi:softprob", 3), ("multi:softmax", 3)]
)
@pytest.mark.slow
def test_auc_is_global_even_if_a_rank_has_one_class(cluster_of, tmp_path, objective, classes):
    frame = mixed_table(9000).assign(y=lambda frame: np.digitize(frame.y, [2, 4][: classes - 1])).sort_values("y")
    frame["w"] = np.arange(len(frame)) % 3 + 1
    params = {"objective": objective, "eval_metric": ["aucpr", "auc"]}
    if classes > 2:
        params["num_class"] = classes
    data = Dataset(write_parquet(frame, tmp_path, 3), label="y", weight="w")
    result = daskgbm.train(cluster_of(3), params | CPU, data, 4, evals=[(data, "train")])

    matrix = xgboost.DMatrix(xgboost_features(frame, "w"), frame.y, weight=frame.w, enable_categorical=True)
    history = {}
    xgboost.train(params, matrix, 4, evals=[(matrix, "train")], evals_result=history, verbose_eval=False)
    np.testing.assert_allclose(result.history["train"]["aucpr"], history["train"]["aucpr"], atol=1e-3)
    np.testing.assert_allclose(result.history["train"]["auc"], history["train"]["auc"], atol=1e-4)
    if objective != "multi:softmax":
        scores = result.booster.predict(matrix)
        expected = roc_auc_score(frame.y, scores, sample_weight=frame.w, multi_class="ovr", average="weighted")
        assert result.history["train"]["auc"][-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "spread",
    [lambda z: z, lambda z: 0.5 + z * 1e-6, lambda z: np.exp(15 * z) * np.sign(z), np.round, lambda z: 0 * z],
    ids=["normal", "crowded", "huge range", "ties", "constant"],
)
def test_auc_holds_however_the_scores_are_spread(spread):
    random = np.random.default_rng(0)
    labels = (random.random(600_000) < 0.01).astype(np.float32)
    scores = spread(np.clip(random.normal(size=len(labels)) + labels, -5, 5)).astype(np.float32)
    auc = compute_aucs(scores, labels, None, collective.allreduce_sum)["auc"]
    assert auc == pytest.approx(roc_auc_score(labels, scores), abs=1e-4)


@pytest.mark.slow
def test_all_workers_of_a_large_cluster_take_part(tmp_path):
    """Dask lists only five workers unless asked for all, and the tracker sorts "10" before "2"."""
    frame = mixed_table()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(
        n_workers=12, threads_per_worker=1, processes=False, protocol="tcp", memory_limit=0, **options
    ) as client:
        result = daskgbm.train(client, CPU, Dataset(write_parquet(frame, tmp_path), label="y"), 3, memory_limit="16GiB")
    assert len([worker for worker in result.plan.workers if worker.rows]) == 12
    assert_same_predictions(result.booster, train_plain({}, frame, 3), xgboost_features(frame))
