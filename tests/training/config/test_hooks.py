"""Custom objectives, metrics and callbacks, against single-process XGBoost."""

import numpy as np
import pytest
import xgboost
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback, TrainingCheckPoint

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, features, mixed

PARAMS = {"max_depth": 3, "min_child_weight": 5}
X, Y = features(mixed(1500)), mixed(1500).y


def matrix(rows=slice(None), label=Y):
    return xgboost.DMatrix(X[rows], label[rows], enable_categorical=True)


def test_a_custom_objective_and_metric_with_uneven_eval_rows(trio):
    def smooth(margins, data):
        error = margins - data.get_label()
        return np.tanh(error), np.ones_like(error)

    def errors(margins, data):
        error = margins - data.get_label()
        return [("absolute", np.abs(error).mean()), ("signed", error.mean())]

    # One worker has none of the twenty rows.
    evals, history = {"few": slice(20), "many": slice(1000)}, {}
    hooks = {"obj": smooth, "custom_metric": errors}
    ours = [(Dataset(X[rows], label=Y[rows]), name) for name, rows in evals.items()]
    result = daskgbm.train(trio, PARAMS | CPU, Dataset(X, label=Y), 4, evals=ours, **hooks)
    theirs = [(matrix(rows), name) for name, rows in evals.items()]
    expected = xgboost.train(PARAMS, matrix(), 4, evals=theirs, evals_result=history, verbose_eval=False, **hooks)
    assert_same_predictions(result.booster, expected, X)
    for name in evals:
        assert list(result.history[name]) == ["rmse", "absolute", "signed"]
        np.testing.assert_allclose(list(result.history[name].values()), list(history[name].values()), atol=1e-5)


def test_a_custom_multiclass_objective_needs_only_num_class(trio):
    def softmax(margins, data):
        shares = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        return shares - np.eye(3)[data.get_label().astype(int)], 2 * shares * (1 - shares)

    label, params = np.digitize(Y, [1, 3]), PARAMS | {"num_class": 3}
    result = daskgbm.train(trio, params | CPU, Dataset(X, label=label), 3, obj=softmax, tier="disk")
    expected = xgboost.train(params, matrix(label=label), 3, obj=softmax)
    np.testing.assert_allclose(
        *(own.predict(matrix(), output_margin=True) for own in (result.booster, expected)), atol=1e-5
    )


def test_a_schedule_and_an_early_stopping_callback_hold_across_a_resume(trio, tmp_path):
    def callbacks():
        rule = EarlyStopping(rounds=2, data_name="valid", metric_name="mae", min_delta=0.01, save_best=True)
        return [LearningRateScheduler(lambda epoch: 0.8 / (1 + epoch)), rule]

    params, valid = PARAMS | {"eval_metric": ["mae", "mape"]}, mixed(500, seed=1)
    data = Dataset(X, label=Y)
    evals = [(Dataset(valid, label="y"), "valid"), (data, "train")]
    for rounds in (3, 60):
        result = daskgbm.train(trio, params | CPU, data, rounds, evals=evals, callbacks=callbacks(), out=tmp_path)
    theirs = [(xgboost.DMatrix(features(valid), valid.y, enable_categorical=True), "valid"), (matrix(), "train")]
    expected = xgboost.train(params, matrix(), 60, evals=theirs, callbacks=callbacks(), verbose_eval=False)
    assert 3 < result.booster.best_iteration == expected.best_iteration < 50
    assert_same_predictions(result.booster, expected, X)


def test_callbacks_run_on_every_rank_and_one_can_stop_all(trio, tmp_path):
    class Watcher(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            rank = xgboost.collective.get_rank()
            (tmp_path / f"{rank}").write_text(f"{len(evals_log['train']['rmse'])} {model.num_features()}")
            return rank == 2 and epoch == 2

        def after_training(self, model):
            model.set_attr(watched="yes")
            return model

    data = Dataset(X.assign(constant=1), label=Y)
    result = daskgbm.train(trio, PARAMS | CPU, data, 9, evals=[(data, "train")], callbacks=[Watcher()])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["3 6"] * 3
    assert (result.booster.num_boosted_rounds(), result.booster.attr("watched")) == (3, "yes")


def test_an_error_in_the_users_code_is_reported_and_not_tried_again(client):
    with pytest.raises(DaskGBMError, match="failed: ZeroDivisionError"):
        daskgbm.train(client, CPU, Dataset(X, label=Y), 2, obj=lambda margins, data: 1 / 0)


def test_a_callback_that_would_save_a_wrong_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="Use `out=`"):
        daskgbm.train(None, CPU, Dataset(X, label=Y), 2, callbacks=[TrainingCheckPoint(tmp_path)])
