"""Custom objectives, metrics and callbacks work as they do in single-process XGBoost."""

import numpy as np
import pytest
import xgboost
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback, TrainingCheckPoint

import daskgbm
from daskgbm import DaskGBMError, Dataset, InputError
from tests.helpers import CPU, assert_same_predictions, mixed_table, xgboost_features

PARAMS = {"max_depth": 3, "min_child_weight": 5}
FRAME = mixed_table(1500)
X = xgboost_features(FRAME)
Y = FRAME.y


def build_matrix(rows=slice(None), label=Y):
    return xgboost.DMatrix(X[rows], label[rows], enable_categorical=True)


def test_a_custom_objective_and_metric_equal_plain_xgboost_with_uneven_eval_rows(trio):
    def log_cosh_objective(margins, data):
        error = margins - data.get_label()
        return np.tanh(error), np.ones_like(error)

    def mean_errors(margins, data):
        error = margins - data.get_label()
        return [("absolute", np.abs(error).mean()), ("signed", error.mean())]

    # One worker has none of the twenty rows.
    eval_rows = {"few": slice(20), "many": slice(1000)}
    hooks = {"obj": log_cosh_objective, "custom_metric": mean_errors}
    datasets = [(Dataset(X[rows], label=Y[rows]), name) for name, rows in eval_rows.items()]
    result = daskgbm.train(trio, PARAMS | CPU, Dataset(X, label=Y), 4, evals=datasets, **hooks)

    history = {}
    matrices = [(build_matrix(rows), name) for name, rows in eval_rows.items()]
    expected = xgboost.train(
        PARAMS, build_matrix(), 4, evals=matrices, evals_result=history, verbose_eval=False, **hooks
    )

    assert_same_predictions(result.booster, expected, X)
    for name in eval_rows:
        assert list(result.history[name]) == ["rmse", "absolute", "signed"]
        np.testing.assert_allclose(list(result.history[name].values()), list(history[name].values()), atol=1e-5)


def test_a_custom_multiclass_objective_needs_only_num_class(trio):
    def softmax(margins, data):
        probabilities = np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True)
        return probabilities - np.eye(3)[data.get_label().astype(int)], 2 * probabilities * (1 - probabilities)

    label = np.digitize(Y, [1, 3])
    params = PARAMS | {"num_class": 3}
    result = daskgbm.train(trio, params | CPU, Dataset(X, label=label), 3, obj=softmax, tier="disk")
    expected = xgboost.train(params, build_matrix(label=label), 3, obj=softmax)

    margins = result.booster.predict(build_matrix(), output_margin=True)
    np.testing.assert_allclose(margins, expected.predict(build_matrix(), output_margin=True), atol=1e-5)


@pytest.mark.slow
def test_a_schedule_and_an_early_stopping_callback_hold_across_a_resume(trio, tmp_path):
    def callbacks():
        rule = EarlyStopping(rounds=2, data_name="valid", metric_name="mae", min_delta=0.01, save_best=True)
        return [LearningRateScheduler(lambda epoch: 0.8 / (1 + epoch)), rule]

    params = PARAMS | {"eval_metric": ["mae", "mape"]}
    valid = mixed_table(500, seed=1)
    data = Dataset(X, label=Y)
    evals = [(Dataset(valid, label="y"), "valid"), (data, "train")]
    for rounds in (3, 60):
        result = daskgbm.train(trio, params | CPU, data, rounds, evals=evals, callbacks=callbacks(), out=tmp_path)

    valid_matrix = xgboost.DMatrix(xgboost_features(valid), valid.y, enable_categorical=True)
    matrices = [(valid_matrix, "valid"), (build_matrix(), "train")]
    expected = xgboost.train(params, build_matrix(), 60, evals=matrices, callbacks=callbacks(), verbose_eval=False)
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

    # Each of the three ranks saw three rounds, and a model with all six features, the constant one included.
    assert [path.read_text() for path in tmp_path.iterdir()] == ["3 6"] * 3
    assert result.booster.num_boosted_rounds() == 3
    assert result.booster.attr("watched") == "yes"


def test_an_error_in_the_users_code_is_reported_and_not_retried(client):
    with pytest.raises(DaskGBMError, match="failed: ZeroDivisionError"):
        daskgbm.train(client, CPU, Dataset(X, label=Y), 2, obj=lambda margins, data: 1 / 0)


def test_a_callback_that_would_save_a_wrong_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="Use `out=`"):
        daskgbm.train(None, CPU, Dataset(X, label=Y), 2, callbacks=[TrainingCheckPoint(tmp_path)])
