"""Streamed metrics against scikit-learn, plain XGBoost and the run's own history."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.evaluation.score_histogram import ScoreHistogram
from daskgbm.xgb import auc
from tests.faults import record
from tests.helpers import CPU, features, mixed, plain, write

TRAIN, VALID = mixed(), mixed(1500, 1).sort_values("y", ignore_index=True)


@pytest.fixture
def few(trio, monkeypatch):
    monkeypatch.setattr("daskgbm.prediction.request._BATCH_BYTES", 4000)
    return trio


@pytest.mark.parametrize("form", ["parquet", "csv", "dask", "pandas"])
def test_a_weighted_binary_model(few, tmp_path, form):
    train, valid = (own.assign(y=np.where(own.y > 3, "yes", "no")) for own in (TRAIN, VALID))
    valid["w"] = valid["count"] % 4
    valid.to_csv(tmp_path / "valid.csv", index=False)
    forms = {"parquet": write(valid, tmp_path / "v", 2), "csv": tmp_path / "valid.csv", "pandas": valid}
    data = Dataset((forms | {"dask": dd.from_pandas(valid, 5)})[form], label="y", weight="w", exclude=[])
    params = CPU | {"objective": "binary:logistic", "eval_metric": "auc", "eta": 1}
    options = {"evals": [(data, "valid")], "early_stopping_rounds": 2, "out": tmp_path / "run"}
    result = daskgbm.train(few, params, Dataset(train, label="y"), 30, **options)

    found = daskgbm.evaluate(few, tmp_path / "run", data)
    truth, scores, weights = valid.y == "yes", result.booster.inplace_predict(features(valid, "w")), valid.w
    matrix = xgboost.DMatrix(features(valid, "w"), truth, weight=weights, enable_categorical=True)
    result.booster.set_param("eval_metric", "aucpr")
    expected = {
        "auc": metrics.roc_auc_score(truth, scores, sample_weight=weights),
        "logloss": metrics.log_loss(truth, scores, sample_weight=weights),
        "aucpr": float(result.booster.eval(matrix).rpartition(":")[2]),
        "error": 1 - metrics.accuracy_score(truth, scores > 0.5, sample_weight=weights),
    }
    assert found == pytest.approx(expected, abs=1e-5)
    assert found["auc"] == pytest.approx(record(tmp_path / "run")["best_score"], abs=1e-4)


def test_a_stock_regression_model_on_selected_and_labelled_rows(few, tmp_path):
    model, valid = plain({}, TRAIN, 5), VALID.assign(y=VALID.y.mask(VALID.a > 1))
    data = Dataset(write(valid, tmp_path), label="y", where="count >= 10")
    with pytest.warns(UserWarning, match="Leaving out"):
        found = daskgbm.evaluate(few, model, data)
    kept = valid[valid["count"] >= 10].dropna(subset="y")
    both = kept.y, model.inplace_predict(features(kept))
    assert found == pytest.approx(
        {"rmse": metrics.root_mean_squared_error(*both), "mae": metrics.mean_absolute_error(*both)}, rel=1e-5
    )
    with pytest.raises(InputError, match="does not name its label"):
        daskgbm.evaluate(few, model, Dataset(tmp_path))


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_several_classes(few, tmp_path, objective):
    train, valid = (own.assign(y=pd.cut(own.y, [-99, 1, 3, 99], labels=list("abc"))) for own in (TRAIN, VALID))
    result = daskgbm.train(few, CPU | {"objective": objective}, Dataset(train, label="y"), 3)
    found = daskgbm.evaluate(few, result, Dataset(write(valid, tmp_path)), metrics=["mlogloss", "merror", "auc"])
    shares = np.exp(result.booster.inplace_predict(features(valid), predict_type="margin").astype(float))
    shares, truth = shares / shares.sum(axis=1, keepdims=True), valid.y.cat.codes
    expected = {
        "mlogloss": metrics.log_loss(truth, shares),
        "merror": np.mean(shares.argmax(axis=1) != truth),
        "auc": metrics.roc_auc_score(truth, shares, multi_class="ovr", average="weighted"),
    }
    assert found == pytest.approx(expected, abs=1e-5)


def test_queries_stay_whole_across_batches_files_and_workers(few, tmp_path):
    table = TRAIN.assign(y=TRAIN.y.clip(0, 4).round(), q=np.sort(np.random.default_rng(0).zipf(1.3, 3000) % 97))
    data = Dataset(write(table, tmp_path, 4), label="y", qid="q")
    params = CPU | {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "rmse"]}
    result = daskgbm.train(few, params, data, 3, evals=[(data, "all")])
    expected = {name: values[-1] for name, values in result.history["all"].items()}
    assert daskgbm.evaluate(few, result, data) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match="auc cannot be streamed"):
        daskgbm.evaluate(few, result, data, metrics="auc")


@pytest.mark.parametrize(
    ("params", "columns"),
    [
        ({"objective": "survival:aft"}, {"label_lower_bound": "y", "label_upper_bound": "z"}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]}, {"label": "y"}),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, {"label": "y", "base_margin": "z"}),
        ({"objective": "reg:pseudohubererror", "huber_slope": 9}, {"label": "y"}),
        ({}, {"label": ["y", "z"]}),
    ],
)
def test_other_tasks_agree_with_their_history(few, params, columns):
    data = Dataset(TRAIN.assign(y=TRAIN.y.abs() / 9 + 0.1, z=TRAIN.y.abs() / 8 + 0.2), **columns)
    result = daskgbm.train(few, CPU | params, data, 2, evals=[(data, "all")])
    found = daskgbm.evaluate(few, result, data)
    ((name, values),) = result.history["all"].items()
    assert found[name] == pytest.approx(values[-1], rel=1e-5)


def test_an_unknown_class_or_metric_is_refused(client):
    table = TRAIN.assign(y=np.where(TRAIN.y > 3, "yes", "no"))
    result = daskgbm.train(client, CPU | {"objective": "binary:logistic"}, Dataset(table, label="y"), 1)
    with pytest.raises(InputError, match="maybe"):
        daskgbm.evaluate(client, result, Dataset(table.assign(y="maybe")))
    with pytest.raises(InputError, match="acu"):
        daskgbm.evaluate(client, result, Dataset(table), metrics="acu")


def test_more_scores_than_the_curve_has_room_for():
    random, curve = np.random.default_rng(0), ScoreHistogram(2**12)
    truth = random.random(200_000) < 0.01
    scores = (random.normal(size=200_000) + truth - 4).astype(np.float32)
    for part in np.array_split(np.arange(200_000), 7):
        curve.add(scores[part], truth[part], None)
    assert len(curve.keys) <= 2**12
    found = auc.compute_multiclass_aucs([curve.iter_chunks], np.asarray)["auc"]
    assert found == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-4)
