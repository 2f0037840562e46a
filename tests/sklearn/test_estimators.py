"""The estimators give what XGBoost's estimators give, and work inside scikit-learn's tools."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskgbm import Dataset, InputError
from daskgbm.sklearn import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor
from tests.helpers import mixed_table, write_parquet, xgboost_features

TABLE = mixed_table(1000)
OPTIONS = {"n_estimators": 4, "max_depth": 3, "device": "cpu"}
X = TABLE.drop(columns="y")


def with_client(client, estimator):
    estimator.client = client
    return estimator


@pytest.mark.parametrize("labels", [[3, 7], ["a", "b", "c"]])
@pytest.mark.parametrize("form", ["pandas", "dask", "files"])
def test_a_classifier_equals_xgboosts(client, tmp_path, labels, form):
    codes = pd.qcut(TABLE.y, len(labels), labels=False)
    table = X.assign(y=np.array(labels)[codes])
    if form == "pandas":
        data, y = X, table.y
    elif form == "dask":
        lazy = dd.from_pandas(table, 3)
        data, y = lazy.drop(columns="y"), lazy.y
    else:
        data, y = Dataset(write_parquet(table, tmp_path), label="y"), None

    ours = with_client(client, DaskGBMClassifier(**OPTIONS)).fit(data, y, eval_set=[(data, y)])
    rows = xgboost_features(X)
    theirs = xgboost.XGBClassifier(**OPTIONS, enable_categorical=True).fit(rows, codes, eval_set=[(rows, codes)])

    assert (ours.classes_.tolist(), ours.feature_names_in_.tolist()) == (labels, list(X))
    classes = np.asarray(ours.predict(data))
    np.testing.assert_allclose(np.asarray(ours.predict_proba(data)), theirs.predict_proba(rows), atol=1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)
    assert classes.tolist() == np.array(labels)[theirs.predict(rows)].tolist()
    ((metric, values),) = theirs.evals_result_["validation_0"].items()
    assert ours.evals_result_["validation_0"] == {metric: pytest.approx(values, rel=1e-5)}
    assert ours.score(data, y) == pytest.approx(accuracy_score(table.y, classes))

    copy = pickle.loads(pickle.dumps(ours))
    assert copy.client is None
    assert clone(ours).client is client
    assert not hasattr(clone(ours), "classes_")
    assert copy.predict(X[X.columns[::-1]]).tolist() == classes.tolist()


def test_a_regressor_with_weights_and_early_stopping_equals_xgboosts(client):
    rows = xgboost_features(X)
    weights = TABLE["count"] + 1.0
    options = OPTIONS | {"n_estimators": 50, "learning_rate": 1, "early_stopping_rounds": 2}
    fit_arguments = {
        "X": rows[:700],
        "y": TABLE.y[:700],
        "sample_weight": weights[:700],
        "verbose": False,
        "eval_set": [(rows[700:], TABLE.y[700:])],
        "sample_weight_eval_set": [weights[700:]],
    }
    ours = with_client(client, DaskGBMRegressor(**options)).fit(**fit_arguments)
    theirs = xgboost.XGBRegressor(**options, enable_categorical=True).fit(**fit_arguments)
    assert ours.best_iteration_ == theirs.best_iteration < 48
    np.testing.assert_allclose(ours.predict(X), theirs.predict(rows), atol=1e-5)

    lazy = dd.from_pandas(TABLE.assign(w=weights), 3)
    expected = r2_score(TABLE.y, theirs.predict(rows), sample_weight=weights)
    assert ours.score(lazy[list(X)], lazy.y, lazy.w) == pytest.approx(expected, rel=1e-5)


def test_a_grid_search_over_a_pipeline_picks_what_it_picks_for_xgboost(client):
    scores_by_library = []
    for model in (with_client(client, DaskGBMClassifier(**OPTIONS)), xgboost.XGBClassifier(**OPTIONS)):
        grid = {f"{type(model).__name__.lower()}__max_depth": [1, 4]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2, scoring="neg_log_loss")
        scores_by_library.append(search.fit(X.drop(columns="city"), TABLE.y > 2).cv_results_["mean_test_score"])
    np.testing.assert_allclose(*scores_by_library, rtol=1e-5)


def test_a_ranker_from_a_grid_search_equals_xgboosts(client):
    rows = X.drop(columns="city").assign(qid=np.arange(1000) // 20)
    grades = TABLE.y.clip(0, 4).round()
    ranker = with_client(client, DaskGBMRanker(**OPTIONS, eval_metric="ndcg@5"))
    search = GridSearchCV(ranker, {"max_depth": [3]}, cv=GroupKFold(2))
    ours = search.fit(rows, grades, groups=rows.qid).best_estimator_
    theirs = xgboost.XGBRanker(**OPTIONS, eval_metric="ndcg@5").fit(rows, grades)
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-5)
    assert ours.score(rows, grades) == pytest.approx(theirs.score(rows, grades), abs=1e-5)


@pytest.mark.parametrize("labels", [1e8 + 64 * TABLE.y, 0 * TABLE.y + 1])
def test_a_streamed_score_is_right_for_large_or_constant_labels(client, labels):
    model = with_client(client, DaskGBMRegressor(**OPTIONS)).fit(X, labels)
    lazy = dd.from_pandas(X.assign(y=labels), 2)
    assert model.score(lazy[list(X)], lazy.y) == pytest.approx(r2_score(labels, model.predict(X).astype(float)))


def test_labels_go_by_position_whatever_their_index(client):
    models = [
        with_client(client, DaskGBMRegressor(**OPTIONS)).fit(X, y) for y in (TABLE.y, TABLE.y.set_axis(X.index[::-1]))
    ]
    np.testing.assert_array_equal(*(model.predict(X) for model in models))


def test_wrong_arguments_of_fit_are_refused_with_their_cause(client):
    with pytest.raises(InputError, match="give no qid"):
        with_client(client, DaskGBMRanker()).fit(X.assign(qid=0), TABLE.y > 0, qid=np.zeros(1000))
    model = with_client(client, DaskGBMClassifier(device="cpu"))
    with pytest.raises(InputError, match="too large to tell classes apart"):
        model.fit(X[["a"]].to_numpy(), 2**53 + TABLE["count"] % 3)
    with pytest.raises(NotFittedError):
        model.predict(X[["a"]].to_numpy())
    with pytest.raises(InputError, match="names its own label"):
        with_client(client, DaskGBMRegressor()).fit(Dataset(TABLE, label="y"), TABLE.y)
    with pytest.raises(InputError, match="Did you mean 'max_delta_step'"):
        with_client(client, DaskGBMRegressor(params={"max_delta_stp": 1})).fit(X, TABLE.y)
    with pytest.raises(InputError, match="needs each row's query"):
        with_client(client, DaskGBMRanker(device="cpu")).fit(X, TABLE.y > 0)
