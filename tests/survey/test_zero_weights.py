"""Rows of weight 0 do not affect the bin edges, as in plain XGBoost."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

PARAMS = {"max_depth": 4}
TIER_OPTIONS = {"memory": {}, "disk": {}, "sampled": {"resample_fraction": 1}}


def make_frame_with_zero_weights(rows=900):
    """Return a table whose rows of weight 0 have values between, below and above those of the other rows.

    One category, one numeric column and one one-hot column occur only in the rows of weight 0.
    """
    frame = mixed_table(rows)
    random = np.random.default_rng(1)
    # The first rows are included so that whole batches have the weight 0.
    has_zero_weight = (frame["count"] % 2 == 1) | (frame.index < 60)
    frame = frame.assign(
        w=np.where(has_zero_weight, 0, random.integers(1, 4, rows)),
        a=frame.a.where(~has_zero_weight, frame.a * 50),
        b=frame.b.where(~has_zero_weight, frame.b * 50 - 9),
        city=frame.city.where(~has_zero_weight | (frame.a > 0), "Bern"),
        only_weightless=frame.a.where(has_zero_weight),
        flag_with_weight=frame.flag.astype(float).where(~has_zero_weight | (frame.index < 500), 0.5),
    )
    # The first one-hot column is set only in rows of weight 0.
    shift = pd.Series(np.where(has_zero_weight & (frame.a > 0), 0, random.integers(1, 4, rows)))
    return frame.assign(y=frame.y + shift).join(pd.get_dummies(shift, prefix="shift"))


def test_a_row_of_weight_0_falls_in_the_bin_of_the_next_lower_value(client):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [0.0, 0.0, 10.0], "w": [1, 0, 1]})
    result = daskgbm.train(client, CPU, Dataset(frame, label="y", weight="w"), 20)
    assert_same_predictions(result.booster, train_plain({}, frame, 20, "w"), frame[["x"]])


@pytest.mark.parametrize("tier", TIER_OPTIONS)
def test_every_tier_equals_plain_xgboost_on_all_rows(trio, tmp_path, tier):
    frame = make_frame_with_zero_weights()
    data = Dataset(write_parquet(frame, tmp_path, 3), label="y", weight="w")
    result = daskgbm.train(trio, PARAMS | CPU, data, 5, evals=[(data, "train")], tier=tier, **TIER_OPTIONS[tier])

    expected = train_plain(PARAMS, frame, 5, "w")
    rows = xgboost_features(frame, "w")
    assert_same_predictions(result.booster, expected, rows)
    expected_rmse = root_mean_squared_error(frame.y, expected.inplace_predict(rows), sample_weight=frame.w)
    assert result.history["train"]["rmse"][-1] == pytest.approx(expected_rmse, rel=1e-4)


@pytest.mark.parametrize("params", [{"max_bin": 16}, {"max_bin": 24}, {"monotone_constraints": {"b": 1}}])
def test_columns_with_many_or_missing_values_give_the_plain_model(client, params):
    """With 24 bins, the 40 values of ``count`` fit only if those of weight 0 are left out."""
    frame = make_frame_with_zero_weights().drop(columns="city")
    result = daskgbm.train(client, PARAMS | params | CPU, Dataset(frame, label="y", weight="w"), 5)
    assert_same_predictions(result.booster, train_plain(PARAMS | params, frame, 5, "w"), xgboost_features(frame, "w"))


def test_a_table_with_values_only_in_rows_of_weight_0_gives_the_plain_model(client):
    frame = pd.DataFrame({"x": [np.nan, 5, np.nan, 7], "y": [1.0, 9, 2, 9], "w": [1, 0, 1, 0]})
    result = daskgbm.train(client, CPU, Dataset(frame, label="y", weight="w"), 2)
    assert_same_predictions(result.booster, train_plain({}, frame, 2, "w"), frame[["x"]])


@pytest.mark.parametrize(("classes", "ignored_class"), [(["a", "b", "c"], "b"), ([0, 1, 2], "1")])
def test_a_class_of_weight_0_is_treated_as_rows_of_weight_0(client, classes, ignored_class):
    frame = mixed_table(900).drop(columns="b")
    class_indices = np.where(frame["count"] % 2, 1, 2 * (frame["count"] % 8 > 3))
    data = Dataset(frame.assign(y=np.array(classes)[class_indices]), label="y")
    params = {"objective": "multi:softprob"}
    result = daskgbm.train(client, params | CPU, data, 3, class_weight={ignored_class: 0}, evals=[(data, "train")])

    expected = train_plain(params | {"num_class": 3}, frame.assign(y=class_indices, w=class_indices != 1), 3, "w")
    assert_same_predictions(result.booster, expected, xgboost_features(frame))
    expected_loss = log_loss(class_indices, expected.inplace_predict(xgboost_features(frame)))
    assert result.history["train"]["mlogloss"][-1] == pytest.approx(expected_loss, rel=1e-4)


@pytest.mark.parametrize("max_bin", [4, 256])
def test_sparse_rows_of_weight_0_give_the_plain_model(trio, max_bin):
    frame = make_frame_with_zero_weights()
    rows = scipy.sparse.csr_matrix(frame[["count", "a", "b", "only_weightless"]].fillna(0).to_numpy(np.float32))
    labels = frame.y.to_numpy()
    weights = frame.w.to_numpy()
    params = PARAMS | {"max_bin": max_bin}
    result = daskgbm.train(trio, params | CPU, Dataset(rows, label=labels, weight=weights), 5)

    expected = xgboost.train(params, xgboost.DMatrix(rows, labels, weight=weights), 5)
    assert_same_predictions(result.booster, expected, rows)


def test_queries_of_weight_0_give_the_plain_model(client):
    frame = mixed_table(600)[["count", "y"]].assign(q=np.arange(600) // 10)
    frame = frame.assign(count=frame["count"] * 2 + frame.q % 2, y=frame["count"] // 10, w=1 - frame.q % 2)
    params = {"objective": "rank:pairwise"}
    result = daskgbm.train(client, params | CPU, Dataset(frame, label="y", qid="q", weight="w"), 3)

    # XGBoost 3.2 sketches a query's first row with the weight of the query before, so the bins come from row weights.
    reference = xgboost.QuantileDMatrix(frame[["count"]], weight=frame.w)
    matrix = xgboost.QuantileDMatrix(frame[["count"]], frame.y, qid=frame.q, weight=frame.w[::10], ref=reference)
    assert_same_predictions(result.booster, xgboost.train(params, matrix, 3), frame[["count"]])
