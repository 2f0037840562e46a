"""Each kind of objective on three workers with tiny batches, compared with single-process XGBoost."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.survey.query_groups import query_windows, rows_with_whole_queries
from tests.helpers import CPU, assert_same_predictions, mixed_table, write_parquet, xgboost_features

PARAMS = {"max_depth": 3, "min_child_weight": 2}
ROWS = 1500
X = xgboost_features(mixed_table(ROWS))
Y = mixed_table(ROWS).y
#: The number of rows of each query.
QUERY_SIZES = [1, 1, 3, 400, 2, *[31] * 35, 8]
QID = np.repeat(np.random.default_rng(0).permutation(len(QUERY_SIZES)), QUERY_SIZES)
GRADE = np.digitize(Y, [1, 3, 5])
RANK = {"objective": "rank:ndcg"}
AFT = {"objective": "survival:aft"}


def train_and_compare(client, tmp_path, params, columns, roles, meta_info, *, tier="auto", rtol=1e-4):
    """Train two rounds, resume to four, and check the metrics and predictions against single-process XGBoost.

    ``columns`` are added to the features. ``roles`` are the Dataset's arguments, and ``meta_info`` the DMatrix's.
    """
    data = Dataset(write_parquet(mixed_table(ROWS).drop(columns="y").assign(**columns), tmp_path / "t", 4), **roles)
    for rounds in (2, 4):
        options = {"evals": [(data, "train")], "tier": tier, "out": tmp_path / "run"}
        result = daskgbm.train(client, PARAMS | params | CPU, data, rounds, **options)

    matrix = xgboost.DMatrix(X, enable_categorical=True, **meta_info)
    history = {}
    expected = xgboost.train(
        PARAMS | params, matrix, 4, evals=[(matrix, "train")], evals_result=history, verbose_eval=0
    )

    assert list(result.history["train"]) == list(history["train"])
    for metric, values in history["train"].items():
        np.testing.assert_allclose(result.history["train"][metric], values, rtol=rtol)
    if rtol <= 1e-4:
        np.testing.assert_allclose(result.booster.predict(matrix), expected.predict(matrix), rtol=1e-4, atol=1e-5)
    return result


@pytest.mark.parametrize(
    ("params", "tier"),
    [
        ({"objective": "rank:ndcg"}, "memory"),
        ({"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "auc"]}, "disk"),
        ({"objective": "rank:pairwise", "lambdarank_num_pair_per_sample": 4}, "memory"),
        ({"objective": "rank:map", "eval_metric": ["map", "pre@3"]}, "memory"),
    ],
)
@pytest.mark.slow
def test_ranking_keeps_queries_whole_across_files_splits_batches_and_workers(trio, tmp_path, params, tier):
    label = GRADE > 1 if params["objective"] == "rank:map" else GRADE
    columns = {"y": label, "q": [f"query {query}" for query in QID]}
    meta_info = {"label": label, "group": QUERY_SIZES}
    params = params | {"min_child_weight": 0.3}
    result = train_and_compare(trio, tmp_path, params, columns, {"label": "y", "qid": "q"}, meta_info, tier=tier)
    assert all(worker.rows for worker in result.plan.workers)


def test_ranking_from_a_frame_with_unlabelled_rows_and_an_eval_set_of_two_queries(trio):
    params = RANK | {"max_depth": 3, "min_child_weight": 0.3}
    labelled = np.arange(ROWS) % 7 > 0
    data = Dataset(X, label=np.where(labelled, GRADE, np.nan), qid=QID)
    evals = [(Dataset(X[-39:], label=GRADE[-39:], qid=QID[-39:]), "valid")]
    with pytest.warns(UserWarning, match="Leaving out 215 rows"):
        result = daskgbm.train(trio, params | CPU, data, 30, evals=evals, early_stopping_rounds=3)

    sizes = pd.Series(QID[labelled]).groupby(QID[labelled], sort=False).size()
    train = xgboost.DMatrix(X[labelled], GRADE[labelled], group=sizes, enable_categorical=True)
    valid = xgboost.DMatrix(X[-39:], GRADE[-39:], group=[31, 8], enable_categorical=True)
    history = {}
    options = {"evals": [(valid, "valid")], "evals_result": history, "early_stopping_rounds": 3, "verbose_eval": False}
    expected = xgboost.train(params, train, 30, **options)

    np.testing.assert_allclose(list(result.history["valid"].values()), list(history["valid"].values()), rtol=1e-5)
    assert result.booster.best_iteration == expected.best_iteration


@given(st.lists(st.integers(1, 9), min_size=1), st.sets(st.integers(1, 60)), st.randoms())
def test_every_query_goes_whole_to_one_worker_however_the_splits_are_assigned(sizes, cuts, random):
    queries = np.repeat(np.arange(len(sizes)), sizes)
    splits = dict(enumerate(filter(len, np.split(queries, sorted(cuts)))))
    split_rows = {index: len(split) for index, split in splits.items()}
    # The rows at the start of a split that belong to the last query of the split before.
    leading_rows = {
        index: int((split == split[0]).sum())
        for index, split in splits.items()
        if index > 0 and split[0] == splits[index - 1][-1]
    }
    whole_query_rows = rows_with_whole_queries(split_rows, leading_rows)
    owners = {index: random.randrange(3) for index in whole_query_rows}

    all_rows = []
    for worker in range(3):
        assigned = [index for index in whole_query_rows if owners[index] == worker]
        worker_rows = []
        for index, (start, stop) in query_windows(split_rows, leading_rows, assigned).items():
            worker_rows.extend(splits[index][start:stop])
        assert len(worker_rows) == sum(whole_query_rows[index] for index in assigned)
        assert all(worker_rows.count(query) == sizes[query] for query in worker_rows)
        all_rows += worker_rows
    assert sorted(all_rows) == queries.tolist()


def test_weighted_queries_train_on_one_worker(trio, tmp_path):
    weights = 1.0 + np.arange(len(QUERY_SIZES))
    columns = {"y": GRADE, "q": QID, "w": np.repeat(weights, QUERY_SIZES)}
    roles = {"label": "y", "qid": "q", "weight": "w"}
    meta_info = {"label": GRADE, "group": QUERY_SIZES, "weight": weights}
    result = train_and_compare(trio, tmp_path, RANK, columns, roles, meta_info)
    assert "One worker trains on all rows" in str(result.plan)


def test_aft_survival_with_every_kind_of_censoring(trio, tmp_path):
    time = np.exp(Y / 3)
    censoring = np.resize(["none", "left", "right", "interval"], ROWS)
    lower = np.where(censoring == "left", 0, time)
    upper = np.select([censoring == "right", censoring == "interval"], [np.inf, 2 * time], time)
    params = {"objective": "survival:aft", "eval_metric": ["aft-nloglik", "interval-regression-accuracy"]}
    roles = {"label_lower_bound": "low", "label_upper_bound": "high"}
    meta_info = {"label_lower_bound": lower, "label_upper_bound": upper}
    train_and_compare(trio, tmp_path, params, {"low": lower, "high": upper}, roles, meta_info)


def test_cox_trains_on_one_worker(trio, tmp_path):
    label = np.exp(Y / 3) * np.where(np.arange(ROWS) % 4, 1, -1)
    result = train_and_compare(
        trio, tmp_path, {"objective": "survival:cox"}, {"y": label}, {"label": "y"}, {"label": label}
    )
    assert sorted(worker.rows for worker in result.plan.workers) == [0, 0, ROWS]


def test_quantile_regression_scores_about_as_xgboost_does(trio, tmp_path):
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
    train_and_compare(trio, tmp_path, params, {"y": Y}, {"label": "y"}, {"label": Y}, rtol=0.05)


def test_several_targets_with_a_tree_for_each_match_xgboost(trio, tmp_path):
    labels = pd.DataFrame({"y": Y, "z": X.a * 2})
    params = {"multi_strategy": "one_output_per_tree"}
    result = train_and_compare(trio, tmp_path, params, labels, {"label": ["y", "z"]}, {"label": labels})
    assert list(daskgbm.predict(trio, result, X).columns) == ["prediction_y", "prediction_z"]


def test_several_targets_with_vector_leaves_match_xgboost(trio):
    labels = pd.DataFrame({"y": Y, "z": X.a * 2})
    params = PARAMS | {"multi_strategy": "multi_output_tree"}
    rows = X.drop(columns="city")  # XGBoost 3.2 has no categories in such trees.
    result = daskgbm.train(trio, params | CPU, Dataset(rows, label=labels), 3)
    assert_same_predictions(result.booster, xgboost.train(params, xgboost.DMatrix(rows, labels), 3), rows)


def test_several_binary_labels_have_the_mean_auc_even_if_a_worker_has_no_eval_row(trio):
    labels = np.column_stack([Y > 2, X.a > 1])
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}
    evals = [(Dataset(X[:16], label=labels[:16]), "valid")]
    result = daskgbm.train(trio, params | CPU, Dataset(X, label=labels), 2, evals=evals)
    expected_auc = roc_auc_score(labels[:16], result.booster.inplace_predict(X[:16]))
    assert result.history["valid"]["auc"][-1] == pytest.approx(expected_auc, abs=1e-4)


@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.slow
def test_a_base_margin_applies_in_training_and_prediction(trio, tmp_path, classes):
    margins = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, classes))).add_prefix("m")
    params = {"objective": "multi:softprob", "num_class": 4} if classes > 1 else {"objective": "count:poisson"}
    roles = {"label": "y", "base_margin": list(margins)}
    meta_info = {"label": GRADE, "base_margin": margins}
    result = train_and_compare(trio, tmp_path, params, margins.assign(y=GRADE), roles, meta_info)

    expected = result.booster.inplace_predict(X, base_margin=margins).reshape(ROWS, -1)
    for data in (Dataset(tmp_path / "t"), Dataset(X, base_margin=margins.to_numpy())):
        np.testing.assert_allclose(daskgbm.predict(trio, result, data).compute(), expected, rtol=1e-5)
    with pytest.warns(UserWarning, match="trained on top of the base margin"):
        daskgbm.predict(trio, result, X)


def test_the_missing_marker_applies_to_features_and_not_to_labels(trio, tmp_path):
    """A feature of 0 or false is missing, and a label of 0 is not."""
    rows = X.drop(columns="city")
    label = Y > 2
    params = PARAMS | {"objective": "binary:logistic"}
    data = Dataset(rows, label=label.astype(int), missing=0)
    result = daskgbm.train(trio, params | CPU, data, 4)

    matrix = xgboost.DMatrix(rows, label, missing=0)
    expected = xgboost.train(params, matrix, 4).predict(matrix)
    np.testing.assert_allclose(result.booster.predict(matrix), expected, atol=1e-5)
    np.testing.assert_allclose(daskgbm.predict(trio, result, rows).prediction.compute(), expected, atol=1e-5)


def test_feature_weights_and_constraints_can_name_features(trio):
    params = PARAMS | {
        "colsample_bynode": 0.4,
        "monotone_constraints": {"count": -1},
        "interaction_constraints": [["a", "b"]],
    }
    result = daskgbm.train(trio, params | CPU, Dataset(X, label=Y, feature_weights=pd.Series({"city": 0, "a": 5})), 8)
    assert "city" not in result.booster.get_score()
    matrix = xgboost.DMatrix(X, Y, feature_weights=[5, 1, 1, 1, 0], enable_categorical=True)
    assert_same_predictions(result.booster[:1], xgboost.train(params, matrix, 1), X)


@pytest.mark.parametrize(
    ("params", "roles", "message"),
    [
        (RANK, {"label": GRADE}, "rank:ndcg needs each row's query"),
        ({"eval_metric": "ndcg@3"}, {"label": GRADE}, "ndcg@3 needs each row's query"),
        (RANK, {"label": GRADE, "qid": np.arange(ROWS) % 2}, "The rows with '0' in the qid 'qid' lie apart"),
        (RANK, {"label": GRADE, "qid": np.arange(ROWS) // 50 % 29}, "has a query whose rows lie apart"),
        (RANK, {"label": GRADE, "qid": np.where(QID, QID, np.nan)}, "has missing values"),
        (RANK, {"label": GRADE, "qid": QID, "weight": np.arange(ROWS)}, "differs within the query"),
        (RANK, {"label": Y, "qid": QID}, "whole numbers from 0 to 31"),
        (AFT, {"label": Y}, "needs `label_lower_bound=` and `label_upper_bound=`"),
        ({}, {"label_lower_bound": GRADE, "label_upper_bound": GRADE}, "are for objective=survival:aft"),
        (AFT, {"label_lower_bound": GRADE + 2, "label_upper_bound": GRADE + 1}, "needs both bounds, in order"),
        (AFT, {"label_lower_bound": GRADE, "label_upper_bound": np.where(GRADE, 9, np.nan)}, "inf for no upper"),
        ({"objective": "multi:softprob"}, {"label": GRADE, "base_margin": Y}, "has 1 column, but the model has 4"),
        ({"objective": "multi:softprob"}, {"label": np.c_[GRADE, GRADE]}, "takes one label"),
        ({}, {"label": Y, "base_margin": X.b}, "has missing values"),
        ({}, {"label": Y, "feature_weights": [1, 2]}, "2 feature_weights for 5 features"),
        ({}, {"label": Y, "feature_weights": {"cty": 2}}, "Did you mean 'city'"),
    ],
)
@pytest.mark.slow
def test_columns_that_do_not_suit_the_objective_are_refused_with_the_reason(client, params, roles, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, params | CPU, Dataset(X, **roles), 1)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"label": np.c_[Y > 1, Y > 2]}, "`class_weight=` needs one label, not 2"),
        ({"label": Y > 2, "qid": QID}, "`class_weight=` cannot be used with `qid=`"),
        ({"label": GRADE / 3}, "one of the classes 0, 1, but the label '.*' has other values"),
    ],
)
def test_class_weights_are_refused_unless_each_row_has_one_class(client, roles, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, CPU | {"objective": "binary:logistic"}, Dataset(X, **roles), 1, class_weight="balanced")
