"""Whether early stopping takes higher or lower values of a custom metric for better."""

import warnings

import numpy as np
import pytest
import xgboost
from xgboost.callback import EarlyStopping

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, mixed_table, train_plain, xgboost_features

PARAMS = {"objective": "binary:logistic", "max_depth": 2}
TRAIN, VALID = (frame.assign(y=frame.y > 3) for frame in (mixed_table(600), mixed_table(400, seed=1)))


def make_accuracy(name):
    """Return a custom metric with this name. It is a mean over rows, so it does not depend on the workers."""
    return lambda scores, matrix: (name, float(np.mean((scores > 0.5) == matrix.get_label())))


def train(client, params=PARAMS, rounds=30, name="accuracy", **options):
    data = Dataset(TRAIN, label="y")
    evals = [(Dataset(VALID, label="y"), "valid")]
    return daskgbm.train(client, params | CPU, data, rounds, evals=evals, custom_metric=make_accuracy(name), **options)


@pytest.mark.parametrize("rule", [{"early_stopping_rounds": 5}, {"callbacks": [EarlyStopping(rounds=5)]}])
def test_maximize_stops_where_plain_xgboost_does(client, rule):
    evals = [(xgboost.DMatrix(xgboost_features(VALID), VALID.y, enable_categorical=True), "valid")]
    options = {"custom_metric": make_accuracy("accuracy"), "early_stopping_rounds": 5, "verbose_eval": False}
    expected = train_plain(PARAMS, TRAIN, 30, evals=evals, maximize=True, **options)
    assert train(client, maximize=np.True_, **rule).booster.best_iteration == expected.best_iteration > 0


@pytest.mark.parametrize(
    ("options", "assumed"),
    [
        ({"early_stopping_rounds": 2}, "lower"),
        ({"early_stopping_rounds": 2, "params": PARAMS | {"disable_default_eval_metric": 1}}, "lower"),
        ({"early_stopping_rounds": 2, "name": "prediction_error"}, "higher"),
        ({"callbacks": [EarlyStopping(rounds=2, metric_name="accuracy")]}, "lower"),
        ({"callbacks": [EarlyStopping(rounds=2, metric_name="logloss")]}, None),
        ({"callbacks": [EarlyStopping(rounds=2, maximize=True)]}, None),
        ({"early_stopping_rounds": 2, "maximize": False}, None),
        ({}, None),
    ],
)
@pytest.mark.slow
def test_a_guessed_direction_of_a_custom_metric_gets_one_warning(client, options, assumed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(client, rounds=2, **options)
    messages = [str(warning.message) for warning in caught if "maximize" in str(warning.message)]
    if assumed is None:
        assert not messages
    else:
        (message,) = messages
        assert f"that {assumed} is better" in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximize": "false"}, "must be True, False or None"),
        ({"maximize": True, "callbacks": [EarlyStopping(rounds=2, maximize=False)]}, "callback has maximize=False"),
    ],
)
def test_an_unclear_direction_is_refused_before_a_cluster_is_needed(options, message):
    with pytest.raises(InputError, match=message):
        train(None, **options)


def test_a_run_folder_names_a_changed_direction(client, tmp_path):
    options = {"rounds": 2, "early_stopping_rounds": 2, "out": tmp_path}
    train(client, maximize=False, **options)
    with pytest.raises(InputError, match=r"resumed: maximize was false and is now true\. "):
        train(client, maximize=True, **options)
