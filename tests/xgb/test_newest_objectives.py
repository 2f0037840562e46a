"""The objectives and parameters that XGBoost 3.5 added, compared with single-process XGBoost."""

import numpy as np
import pytest
import xgboost

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

pytestmark = pytest.mark.skipif(
    tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 5), reason="needs XGBoost 3.5"
)
NORMAL = CPU | {"objective": "reg:normal", "max_depth": 3}


@pytest.mark.parametrize("tier", ["memory", "disk"])
@pytest.mark.slow
def test_normal_regression_has_two_outputs_in_training_evaluation_and_prediction(client, tmp_path, tier):
    frame = mixed_table()
    data = Dataset(write_parquet(frame, tmp_path, 2), label="y")
    first = daskgbm.train(client, NORMAL, data, 3, tier=tier)
    result = daskgbm.train(client, NORMAL, data, 2, evals=[(data, "train")], xgb_model=first, tier=tier)

    matrix = xgboost.DMatrix(xgboost_features(frame), frame.y, enable_categorical=True)
    history = {}
    expected = train_plain(NORMAL, frame, 5, evals=[(matrix, "train")], evals_result=history, verbose_eval=False)
    loss = history["train"]["normal-nloglik"][-1]
    assert_same_predictions(result.booster, expected, xgboost_features(frame))
    assert result.history["train"]["normal-nloglik"][-1] == pytest.approx(loss, rel=1e-5)
    assert daskgbm.evaluate(client, result, data) == {"normal-nloglik": pytest.approx(loss, rel=1e-5)}
    predicted = daskgbm.predict(client, result, data).compute(scheduler=client)
    np.testing.assert_allclose(predicted, expected.predict(matrix), rtol=1e-4, atol=1e-5)


def test_normal_regression_takes_two_margins_and_one_label(client, tmp_path):
    frame = mixed_table().assign(mean=1.0, log_variance=0.5)
    data = Dataset(write_parquet(frame, tmp_path), label="y", base_margin=["mean", "log_variance"])
    rows = xgboost_features(frame, "mean", "log_variance")
    margins = frame[["mean", "log_variance"]]
    matrix = xgboost.DMatrix(rows, frame.y, base_margin=margins, enable_categorical=True)
    booster = daskgbm.train(client, NORMAL, data, 3).booster
    expected = xgboost.train(NORMAL, matrix, 3)
    np.testing.assert_allclose(booster.predict(matrix), expected.predict(matrix), rtol=1e-4, atol=1e-5)

    with pytest.raises(InputError, match="reg:normal takes one label, not 2"):
        daskgbm.train(client, NORMAL, Dataset(tmp_path, label=["y", "mean"]))


def test_a_run_with_projected_gradients_resumes_to_the_same_model(client, tmp_path):
    frame = mixed_table().assign(y=lambda frame: np.digitize(frame.y, [0, 1, 2, 3, 4]))
    data = Dataset(write_parquet(frame, tmp_path / "data", 2), label="y")
    params = CPU | {"objective": "multi:softprob", "multi_strategy": "multi_output_tree", "max_depth": 3}
    projected = params | {"multi_projection_ratio": 0.34}

    unbroken = daskgbm.train(client, projected, data, 6).booster
    daskgbm.train(client, projected, data, 3, out=tmp_path / "run")
    resumed = daskgbm.train(client, projected, data, 6, out=tmp_path / "run").booster
    assert_same_predictions(resumed, unbroken, xgboost_features(frame))

    unprojected = daskgbm.train(client, params, data, 6).booster
    assert not np.allclose(
        unprojected.inplace_predict(xgboost_features(frame)), unbroken.inplace_predict(xgboost_features(frame))
    )

    with pytest.raises(InputError, match="at least 10 outputs, and this model has 6"):
        daskgbm.train(client, params | {"multi_projection_ratio": 0.1}, data)
