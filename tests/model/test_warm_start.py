"""xgb_model: new trees on top of a model whose thresholds fall inside our bins."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.metrics import log_loss, root_mean_squared_error

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, features, mixed, plain

PARAMS = {"max_depth": 3, "min_child_weight": 5}
OLD, NEW = mixed(1000, seed=1), mixed(1500, seed=2)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({}, {}),
        ({"booster": "dart", "rate_drop": 0.5, "num_parallel_tree": 2}, {}),
        ({"objective": "reg:absoluteerror"}, {"objective": "reg:squarederror"}),
    ],
)
def test_a_stock_model_goes_on_as_in_plain_xgboost(trio, tmp_path, before, now):
    earlier = plain(PARAMS | before, OLD, 4)
    data = Dataset(NEW[NEW.columns[::-1]], label="y")
    for rounds in (1, 3):
        result = daskgbm.train(
            trio, PARAMS | now | CPU, data, rounds, evals=[(data, "train")], xgb_model=earlier, out=tmp_path
        )
    rows = features(NEW)
    margins = earlier.inplace_predict(rows, predict_type="margin")
    matrix = xgboost.DMatrix(rows, NEW.y, base_margin=margins, enable_categorical=True)
    expected = xgboost.train(PARAMS, matrix, 3).predict(matrix)
    assert result.booster.num_boosted_rounds() == 7
    np.testing.assert_allclose(result.booster.inplace_predict(rows), expected, atol=1e-5)
    assert result.history["train"]["rmse"][-1] == pytest.approx(root_mean_squared_error(NEW.y, expected), rel=1e-5)
    np.testing.assert_allclose(result.booster.inplace_predict(rows, (0, 4)), margins, atol=1e-5)
    with pytest.raises(InputError, match="xgb_model was"):
        daskgbm.train(
            trio,
            PARAMS | now | CPU,
            data,
            4,
            evals=[(data, "train")],
            xgb_model=plain(PARAMS | before, OLD, 2),
            out=tmp_path,
        )


def test_yesterdays_run_keeps_its_objective_classes_and_codes_with_new_levels_columns_and_ranges(trio, tmp_path):
    old = OLD.assign(y=pd.cut(OLD.y, [-99, 1, 3, 99], labels=["low", "mid", "top"]), city=OLD.city.where(OLD.a < 1))
    new = NEW.assign(y=np.where(NEW.y > 1, "top", "low"), a=NEW.a * 9, city=NEW.city.replace("Oslo", "Bern"))
    new = new.join(pd.get_dummies(new["count"] % 4, prefix="c"))
    daskgbm.train(trio, PARAMS | CPU | {"objective": "multi:softprob"}, Dataset(old, label="y"), 3, out=tmp_path)
    data = Dataset(new, label="y")
    result = daskgbm.train(trio, PARAMS | CPU, data, 3, evals=[(data, "train")], xgb_model=tmp_path)
    shares = daskgbm.predict(trio, result, data).compute()
    assert list(shares) == ["prediction_low", "prediction_mid", "prediction_top"]
    np.testing.assert_allclose(result.booster.inplace_predict(features(new)), shares, atol=1e-6)
    true = log_loss(new.y, shares, labels=["low", "mid", "top"])
    assert result.history["train"]["mlogloss"][-1] == pytest.approx(true, rel=1e-5)
    yesterday = daskgbm.predict(trio, tmp_path, data).compute()
    np.testing.assert_allclose(result.booster.inplace_predict(features(new), (0, 3)), yesterday, atol=1e-6)


def test_a_model_without_names_goes_on_from_sparse_rows_with_their_own_margins(trio):
    random = np.random.default_rng(0)
    x = scipy.sparse.random(900, 12, 0.4, "csr", np.float32, random)
    y, own = x[:, :5].sum(axis=1).A1 > 1, random.normal(size=900)
    earlier = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(x[:400], y[:400]), 2)
    data = Dataset(x[400:, :10], label=y[400:], base_margin=own[400:])
    result = daskgbm.train(trio, CPU, data, 3, evals=[(data, "train")], xgb_model=earlier)
    rows = scipy.sparse.hstack([x[400:, :10], scipy.sparse.csr_matrix((500, 2))], "csr")
    true = log_loss(y[400:], result.booster.inplace_predict(rows, base_margin=own[400:]))
    assert result.history["train"]["logloss"][-1] == pytest.approx(true, rel=1e-5)


@pytest.mark.parametrize(
    ("before", "now", "frame", "message"),
    [
        ({"booster": "gblinear"}, {}, NEW, "linear model"),
        ({}, {"objective": "count:poisson"}, NEW, "margins mean something else"),
        ({}, {}, NEW.drop(columns="b"), "has the feature 'b'"),
        ({}, {}, NEW.assign(b="text"), "Column 'b' of .* holds 'text'"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(client, before, now, frame, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(
            client, now | CPU, Dataset(frame, label="y"), 1, xgb_model=plain(before, OLD.drop(columns="city"), 1)
        )


def test_the_targets_order_and_the_base_margin_cannot_be_forgotten(client):
    frame = NEW.assign(z=-NEW.y, m=1.0, n=2.0)
    earlier = daskgbm.train(client, CPU, Dataset(frame, label=["y", "z"], base_margin=["m", "n"]), 1)
    for roles, message in (
        ({"label": ["z", "y"], "base_margin": ["n", "m"]}, "targets in the order 'y', 'z'"),
        ({"label": ["y", "z"]}, "on top of the base margin 'm', 'n'"),
    ):
        with pytest.raises(InputError, match=message):
            daskgbm.train(client, CPU, Dataset(frame, **roles), 1, xgb_model=earlier)
