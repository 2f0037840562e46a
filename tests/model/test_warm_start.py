"""Warm starts add trees to a model whose thresholds fall inside the new run's bins."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, mixed_table, train_plain, xgboost_features

PARAMS = {"max_depth": 3, "min_child_weight": 5}
OLD = mixed_table(1000, seed=1)
NEW = mixed_table(1500, seed=2)


@pytest.mark.parametrize(
    ("init_params", "run_params"),
    [
        ({}, {}),
        ({"booster": "dart", "rate_drop": 0.5, "num_parallel_tree": 2}, {}),
        ({"objective": "reg:absoluteerror"}, {"objective": "reg:squarederror"}),
    ],
)
def test_a_stock_model_is_continued_as_in_plain_xgboost(trio, tmp_path, init_params, run_params):
    init_model = train_plain(PARAMS | init_params, OLD, 4)
    data = Dataset(NEW[NEW.columns[::-1]], label="y")
    train = partial(daskgbm.train, trio, PARAMS | run_params | CPU, data, evals=[(data, "train")], out=tmp_path)
    train(1, xgb_model=init_model)
    result = train(3, xgb_model=init_model)  # This call resumes the first.

    rows = xgboost_features(NEW)
    margins = init_model.inplace_predict(rows, predict_type="margin")
    matrix = xgboost.DMatrix(rows, NEW.y, base_margin=margins, enable_categorical=True)
    expected = xgboost.train(PARAMS, matrix, 3).predict(matrix)
    assert result.booster.num_boosted_rounds() == 7
    np.testing.assert_allclose(result.booster.inplace_predict(rows), expected, atol=1e-5)
    assert result.history["train"]["rmse"][-1] == pytest.approx(root_mean_squared_error(NEW.y, expected), rel=1e-5)
    np.testing.assert_allclose(result.booster.inplace_predict(rows, iteration_range=(0, 4)), margins, atol=1e-5)

    with pytest.raises(InputError, match=r"xgb_model(=`)? was"):
        train(4, xgb_model=train_plain(PARAMS | init_params, OLD, 2))


def test_the_objective_classes_and_codes_are_kept_with_new_categories_columns_and_ranges(trio, tmp_path):
    old = OLD.assign(y=pd.cut(OLD.y, [-99, 1, 3, 99], labels=["low", "mid", "top"]), city=OLD.city.where(OLD.a < 1))
    new = NEW.assign(y=np.where(NEW.y > 1, "top", "low"), a=NEW.a * 9, city=NEW.city.replace("Oslo", "Bern"))
    new = new.join(pd.get_dummies(new["count"] % 4, prefix="c"))
    daskgbm.train(trio, PARAMS | CPU | {"objective": "multi:softprob"}, Dataset(old, label="y"), 3, out=tmp_path)
    data = Dataset(new, label="y")
    result = daskgbm.train(trio, PARAMS | CPU, data, 3, evals=[(data, "train")], xgb_model=tmp_path)

    probabilities = daskgbm.predict(trio, result, data).compute()
    assert list(probabilities) == ["prediction_low", "prediction_mid", "prediction_top"]
    np.testing.assert_allclose(result.booster.inplace_predict(xgboost_features(new)), probabilities, atol=1e-6)
    expected_loss = log_loss(new.y, probabilities, labels=["low", "mid", "top"])
    assert result.history["train"]["mlogloss"][-1] == pytest.approx(expected_loss, rel=1e-5)

    init_probabilities = daskgbm.predict(trio, tmp_path, data).compute()
    np.testing.assert_allclose(
        result.booster.inplace_predict(xgboost_features(new), iteration_range=(0, 3)), init_probabilities, atol=1e-6
    )


def test_a_model_without_names_is_continued_on_sparse_rows_with_their_own_margins(trio):
    random = np.random.default_rng(0)
    x = scipy.sparse.random(900, 12, 0.4, "csr", np.float32, random)
    y = x[:, :5].sum(axis=1).A1 > 1
    base_margins = random.normal(size=900)
    init_model = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(x[:400], y[:400]), 2)
    data = Dataset(x[400:, :10], label=y[400:], base_margin=base_margins[400:])
    result = daskgbm.train(trio, CPU, data, 3, evals=[(data, "train")], xgb_model=init_model)

    rows = scipy.sparse.hstack([x[400:, :10], scipy.sparse.csr_matrix((500, 2))], "csr")
    expected_loss = log_loss(y[400:], result.booster.inplace_predict(rows, base_margin=base_margins[400:]))
    assert result.history["train"]["logloss"][-1] == pytest.approx(expected_loss, rel=1e-5)


@pytest.mark.parametrize(
    ("init_params", "run_params", "frame", "message"),
    [
        ({"booster": "gblinear"}, {}, NEW, "linear model"),
        ({}, {"objective": "count:poisson"}, NEW, "margins mean something else"),
        ({}, {}, NEW.drop(columns="b"), "has the feature 'b'"),
        ({}, {}, NEW.assign(b="text"), "Column 'b' of .* holds 'text'"),
    ],
)
def test_a_model_that_does_not_match_the_run_is_refused(client, init_params, run_params, frame, message):
    init_model = train_plain(init_params, OLD.drop(columns="city"), 1)
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, run_params | CPU, Dataset(frame, label="y"), 1, xgb_model=init_model)


def test_reordered_targets_and_a_forgotten_base_margin_are_refused(client):
    frame = NEW.assign(z=-NEW.y, m=1.0, n=2.0)
    init_model = daskgbm.train(client, CPU, Dataset(frame, label=["y", "z"], base_margin=["m", "n"]), 1)
    for roles, message in (
        ({"label": ["z", "y"], "base_margin": ["n", "m"]}, "targets in the order 'y', 'z'"),
        ({"label": ["y", "z"]}, "on top of the base margin 'm', 'n'"),
    ):
        with pytest.raises(InputError, match=message):
            daskgbm.train(client, CPU, Dataset(frame, **roles), 1, xgb_model=init_model)


def test_an_eval_set_keeps_a_class_like_a_null_marker_that_only_the_earlier_model_has_seen(client, tmp_path):
    frame = mixed_table(600)[["a"]].assign(y=["None", "high", "low"] * 200)
    params = CPU | {"objective": "multi:softprob"}
    earlier = daskgbm.train(client, params, Dataset(frame, label="y"), 1)
    frame[frame.y != "None"].to_csv(tmp_path / "train.csv", index=False)
    frame.to_csv(tmp_path / "valid.csv", index=False)

    evals = [(Dataset(tmp_path / "valid.csv"), "csv"), (Dataset(frame), "frame")]
    result = daskgbm.train(
        client, params, Dataset(tmp_path / "train.csv", label="y"), 2, evals=evals, xgb_model=earlier
    )
    assert result.history["csv"]["mlogloss"] == pytest.approx(result.history["frame"]["mlogloss"], rel=1e-6)
