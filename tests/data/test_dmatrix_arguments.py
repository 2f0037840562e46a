"""A `Dataset` takes the keyword arguments of XGBoost's matrices."""

import inspect

import numpy as np
import pytest
import xgboost
import xgboost.dask

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, xgboost_features


@pytest.mark.parametrize("matrix", [xgboost.dask.DaskDMatrix, xgboost.dask.DaskQuantileDMatrix])
def test_every_argument_is_accepted_with_its_default(matrix):
    parameters = inspect.signature(matrix).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    assert repr(Dataset(np.ones((3, 2)), **defaults)) == repr(Dataset(np.ones((3, 2))))


def test_code_for_quantile_matrices_gives_plain_xgboosts_model(client, notices):
    frame = mixed_table(300).drop(columns=["a", "b"])
    params = {"max_bin": 64, "max_depth": 3}
    train = Dataset(xgboost_features(frame), frame.y, enable_categorical=True, max_bin=64, silent=True)
    valid = Dataset(xgboost_features(frame), frame.y, enable_categorical=True, ref=train)
    result = daskgbm.train(client, params | CPU, train, 3, evals=[(valid, "valid")])
    assert_same_predictions(result.booster, train_plain(params, frame, 3), xgboost_features(frame))
    assert "max_bin=64 has no effect on a Dataset" in notices.getvalue()


def test_feature_types_mark_the_categories_of_an_array(client):
    random = np.random.default_rng(0)
    x = random.integers(0, 8, (500, 2)).astype(float)
    y = x[:, 0] + x[:, 1] % 2 * 9 + random.normal(size=500)
    types = ["q", "c"]
    result = daskgbm.train(client, CPU | {"max_depth": 2}, Dataset(x, y, feature_types=types), 3)
    matrix = xgboost.DMatrix(x, y, feature_types=types, enable_categorical=True)
    expected = xgboost.train({"max_depth": 2}, matrix, 3).predict(matrix)
    np.testing.assert_allclose(daskgbm.load(result).predict(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (np.ones((3, 2)), {"group": [3]}, "qid="),
        (np.ones((3, 2)), {"feature_types": ["c"]}, "1 feature_types for 2 features"),
        (np.ones((3, 2)), {"feature_types": ["c", "text"]}, "Unknown feature type 'text'"),
        ("t.parquet", {"feature_types": ["c"]}, "categorical="),
    ],
)
def test_an_argument_that_cannot_apply_is_refused(data, arguments, message):
    with pytest.raises(InputError, match=message):
        Dataset(data, **arguments)
