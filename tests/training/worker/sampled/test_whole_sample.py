"""With a fraction of 1 nothing is approximate, so the sampled tier must give plain XGBoost's model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.datasets import dump_svmlight_file

import daskgbm
from tests.helpers import CPU, mixed_table, train_plain, write_parquet, xgboost_features

WHOLE = {"tier": "sampled", "resample_fraction": 1}
#: These rounds need more than one sample.
ROUNDS = 12
#: The leaves are large, so that rounding does not decide ties between splits.
TREES = {"max_depth": 3, "min_child_weight": 10}


def make_positive(y):
    return np.exp(y / 3)


def assert_same_margins(booster, expected, rows):
    margins, expected_margins = (model.inplace_predict(rows, predict_type="margin") for model in (booster, expected))
    np.testing.assert_allclose(margins, expected_margins, atol=2e-4)


@pytest.mark.parametrize(
    ("params", "make_label"),
    [
        ({"objective": "reg:squarederror", "alpha": 3, "lambda": 20, "eval_metric": ["rmse", "mae"]}, lambda y: y),
        ({"objective": "reg:pseudohubererror", "huber_slope": 3, "base_score": 1}, lambda y: y),
        ({"objective": "reg:gamma", "base_score": 2}, make_positive),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, make_positive),
        ({"objective": "count:poisson"}, lambda y: make_positive(y).round()),
        ({"objective": "reg:logistic", "max_delta_step": 0.5}, lambda y: 1 / (1 + np.exp(2 - y))),
        ({"objective": "binary:logistic", "eval_metric": ["logloss", "error@0.3"]}, lambda y: y > 3),
        ({"objective": "binary:logistic", "scale_pos_weight": 3, "base_score": 0.4}, lambda y: y > 3),
        ({"objective": "reg:logistic", "scale_pos_weight": 5}, lambda y: (y / 5).clip(0, 1)),
        ({"objective": "reg:squarederror", "scale_pos_weight": 9}, lambda y: y.round()),
        ({"objective": "reg:gamma", "scale_pos_weight": 9, "base_score": 2}, lambda y: y.round().clip(1)),
        ({"objective": "multi:softprob", "num_class": 3}, lambda y: np.digitize(y, [1, 3])),
        ({"objective": "multi:softmax", "num_class": 3, "eval_metric": "merror"}, lambda y: np.digitize(y, [1, 3])),
    ],
    ids=lambda value: value["objective"] if isinstance(value, dict) else "",
)
def test_each_objective_matches_with_weights_missing_values_and_categories(client, tmp_path, params, make_label):
    frame = mixed_table().assign(y=lambda rows: make_label(rows.y), w=np.random.default_rng(1).integers(1, 4, 3000))
    frame = frame.assign(a=frame.a.round(1), b=frame.b.round(1))
    params = params | TREES
    data = daskgbm.Dataset(write_parquet(frame, tmp_path, files=3), label="y", weight="w")
    result = daskgbm.train(client, params | CPU, data, ROUNDS, evals=[(data, "train")], **WHOLE)

    matrix = xgboost.DMatrix(xgboost_features(frame, "w"), frame.y, weight=frame.w, enable_categorical=True)
    history = {}
    expected = xgboost.train(
        params, matrix, ROUNDS, evals=[(matrix, "train")], evals_result=history, verbose_eval=False
    )
    assert_same_margins(result.booster, expected, xgboost_features(frame, "w"))
    assert list(result.history["train"]) == list(history["train"])
    for metric, values in history["train"].items():
        np.testing.assert_allclose(result.history["train"][metric], values, rtol=1e-4)


def test_covers_and_gains_are_those_of_all_rows(trio, tmp_path):
    frame = mixed_table(800)
    data = daskgbm.Dataset(write_parquet(frame, tmp_path, files=4), label="y")
    booster = daskgbm.train(trio, TREES | CPU, data, 3, **WHOLE).booster
    expected = train_plain(TREES, frame, 3)
    for kind in ("total_gain", "total_cover"):
        assert booster.get_score(importance_type=kind) == pytest.approx(expected.get_score(importance_type=kind), 1e-3)
    rows = xgboost.DMatrix(xgboost_features(frame), enable_categorical=True)
    contributions = booster.predict(rows, pred_contribs=True)
    np.testing.assert_allclose(contributions, expected.predict(rows, pred_contribs=True), atol=1e-4)


def test_bundled_one_hots_and_sparse_flags_match(client, tmp_path):
    frame = mixed_table()
    random = np.random.default_rng(2)
    rare = pd.DataFrame({f"rare{i}": random.random(len(frame)) < 0.05 for i in range(30)})
    frame = pd.concat([pd.get_dummies(frame, columns=["city", "count"]), rare], axis=1)
    frame["y"] += 2 * rare.rare3
    data = daskgbm.Dataset(write_parquet(frame, tmp_path, files=2), label="y")
    result = daskgbm.train(client, TREES | CPU, data, ROUNDS, **WHOLE)
    assert "one-hot" in str(result.plan)
    assert_same_margins(result.booster, train_plain(TREES, frame, ROUNDS), xgboost_features(frame))


def test_more_categories_than_a_byte_holds_match_the_exact_tier(client, tmp_path):
    random = np.random.default_rng(3)
    shop = random.integers(0, 300, 6000)
    frame = mixed_table(6000).assign(shop=[f"shop {i:03}" for i in shop])
    frame["y"] += 3 * (shop > 270)
    frame.loc[::7, "shop"] = None
    result = daskgbm.train(
        client, TREES | CPU, daskgbm.Dataset(write_parquet(frame, tmp_path), label="y"), ROUNDS, **WHOLE
    )
    exact = daskgbm.train(client, TREES | CPU, daskgbm.Dataset(tmp_path, label="y"), ROUNDS)
    assert_same_margins(result.booster, exact.booster, xgboost_features(frame))


def test_a_libsvm_file_matches(client, tmp_path):
    rows = scipy.sparse.random(2000, 12, 0.4, "csr", np.float32, np.random.default_rng(4))
    rows.data = np.ceil(rows.data * 20)
    label = rows @ np.arange(12) / 100 + np.random.default_rng(5).normal(size=2000)
    dump_svmlight_file(rows, label, str(tmp_path / "rows.libsvm"))
    result = daskgbm.train(client, TREES | CPU, daskgbm.Dataset(tmp_path / "rows.libsvm"), ROUNDS, **WHOLE)
    assert_same_margins(result.booster, xgboost.train(TREES, xgboost.DMatrix(rows, label), ROUNDS), rows)


def test_base_margins_and_a_warm_start_match(client, tmp_path):
    params = TREES | {"objective": "binary:logistic"}
    frame = mixed_table().assign(y=lambda rows: rows.y > 2, start=lambda rows: rows.a / 2)
    rows = xgboost_features(frame, "start")
    folder = write_parquet(frame, tmp_path, files=2)
    matrix = xgboost.DMatrix(rows, frame.y, base_margin=frame.start, enable_categorical=True)
    result = daskgbm.train(client, params | CPU, daskgbm.Dataset(folder, label="y", base_margin="start"), 4, **WHOLE)
    np.testing.assert_allclose(result.booster.predict(matrix), xgboost.train(params, matrix, 4).predict(matrix), 1e-4)

    init_model = train_plain(params, frame, 3)
    result = daskgbm.train(client, params | CPU, daskgbm.Dataset(folder, label="y"), 4, xgb_model=init_model, **WHOLE)
    assert_same_margins(result.booster, train_plain(params, frame, 7), xgboost_features(frame))
