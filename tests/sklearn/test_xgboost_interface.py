"""Code written for XGBoost's Dask estimators runs on daskgbm's, and gives what XGBoost gives."""

import inspect
import pickle
from typing import NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
import xgboost.dask
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_absolute_error, mean_absolute_percentage_error, r2_score

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.sklearn import DaskGBMClassifier, DaskGBMRanker, DaskGBMRegressor
from tests.helpers import mixed_table, write_parquet, xgboost_features

TABLE = mixed_table(240)
X = xgboost_features(TABLE)
Y = TABLE.y
NUMBERS = TABLE[["a", "b", "count"]].to_numpy()
GRADES = pd.qcut(Y, 3, labels=False)
QUERIES = np.arange(240) // 20
OPTIONS = {"n_estimators": 3, "max_depth": 3, "device": "cpu", "enable_categorical": True, "n_jobs": 1}


class Kind(NamedTuple):
    """A kind of estimator: daskgbm's class, XGBoost's class for one process, and the arguments of fit besides X."""

    ours: type
    theirs: type
    labels: dict


KINDS = {
    "Classifier": Kind(DaskGBMClassifier, xgboost.XGBClassifier, {"y": (Y > 2).astype(int)}),
    "Regressor": Kind(DaskGBMRegressor, xgboost.XGBRegressor, {"y": Y}),
    "Ranker": Kind(DaskGBMRanker, xgboost.XGBRanker, {"y": GRADES, "qid": QUERIES}),
}


@pytest.fixture
def fit_both(cluster_of):
    """Return a function that fits daskgbm's estimator and XGBoost's with the same arguments."""

    def fit(kind, options=None, rows=X, **arguments):
        ours, theirs, labels = KINDS[kind]
        options = OPTIONS | (options or {})
        arguments = labels | arguments | {"verbose": False}
        model = ours(**options).set_params(client=cluster_of(1))
        return model.fit(rows, **arguments), theirs(**options).fit(rows, **arguments)

    return fit


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def assert_same_margins(ours, theirs, rows=X, **options):
    assert_close(*(model.predict(rows, output_margin=True, **options) for model in (ours, theirs)))


def assert_same_history(ours, theirs):
    history = theirs.evals_result()["validation_0"]
    expected = {metric: pytest.approx(values, abs=1e-5) for metric, values in history.items()}
    assert ours.evals_result() == {"validation_0": expected}


@pytest.mark.parametrize("kind", KINDS)
def test_every_argument_of_xgboosts_dask_estimator_is_taken(kind):
    ours = KINDS[kind].ours
    theirs = getattr(xgboost.dask, f"DaskXGB{kind}")
    assert theirs().get_params().keys() <= inspect.signature(ours).parameters.keys()
    for method in ("fit", "predict", "predict_proba", "apply", "save_model", "load_model", "evals_result"):
        if hasattr(theirs, method):
            their_parameters = inspect.signature(getattr(theirs, method)).parameters
            our_parameters = inspect.signature(getattr(ours, method)).parameters
            assert their_parameters.keys() <= our_parameters.keys(), method
            positional = [name for name, value in their_parameters.items() if value.kind is value.POSITIONAL_OR_KEYWORD]
            assert list(our_parameters)[: len(positional)] == positional, method


@pytest.mark.parametrize("kind", KINDS)
def test_xgboosts_own_parameters_can_be_passed_on(client, kind):
    ours, theirs, labels = KINDS[kind]
    params = getattr(xgboost.dask, f"DaskXGB{kind}")(**OPTIONS).get_params()
    assert_same_margins(ours(**params).set_params(client=client).fit(X, **labels), theirs(**OPTIONS).fit(X, **labels))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Classifier", {"tree_method": "hist", "scale_pos_weight": 3, "max_delta_step": 0.4, "base_score": 0.3}),
        ("Classifier", {"importance_type": "cover", "eta": 0.7, "use_label_encoder": False, "verbosity": 0}),
        ("Regressor", {"grow_policy": "lossguide", "max_leaves": 5, "num_parallel_tree": 2, "max_cat_to_onehot": 2}),
        ("Regressor", {"monotone_constraints": {"a": -1}, "interaction_constraints": [["a", "b"], ["city"]]}),
        ("Regressor", {"objective": "reg:pseudohubererror", "huber_slope": 5}),
        ("Ranker", {"lambdarank_num_pair_per_sample": 2, "lambdarank_pair_method": "topk"}),
    ],
)
def test_parameters_have_xgboosts_effect(fit_both, kind, options):
    ours, theirs = fit_both(kind, options)
    assert_same_margins(ours, theirs)
    assert_close(ours.feature_importances_, theirs.feature_importances_)


def test_other_booster_parameters_behave_like_named_ones(client):
    model = DaskGBMRegressor(eta=0.1, device="cpu")
    copy = pickle.loads(pickle.dumps(clone(model).set_params(huber_slope=2, eta=0.2, max_depth=1)))
    assert repr(copy) == "DaskGBMRegressor(device='cpu', eta=0.2, huber_slope=2, max_depth=1)"
    assert model.get_params()["eta"] == 0.1
    assert "eta" not in DaskGBMRegressor().get_params()
    with pytest.raises(InputError, match="Did you mean 'max_depth'"):
        DaskGBMRegressor(max_dept=2).set_params(client=client).fit(X, Y)
    with pytest.raises(InputError, match="eta is given twice"):
        model.set_params(learning_rate=0.5, client=client).fit(X, Y)


def test_missing_applies_to_training_eval_sets_and_predictions(fit_both, client):
    rows = np.nan_to_num(NUMBERS, nan=1.0)
    ours, theirs = fit_both("Regressor", {"missing": 1.0}, rows, eval_set=[(rows[:100], Y[:100])])
    assert_same_history(ours, theirs)
    assert_same_margins(ours, theirs, rows)
    assert_close(daskgbm.predict(client, ours, rows).prediction.compute(scheduler=client), theirs.predict(rows))
    with pytest.raises(InputError, match="names its own missing"):
        ours.fit(Dataset(TABLE, label="y"))


def test_an_estimator_with_a_missing_value_is_evaluated_with_its_own_metric(fit_both, client):
    rows = np.nan_to_num(NUMBERS, nan=1.0)
    ours, theirs = fit_both("Regressor", {"missing": 1.0, "eval_metric": "mape"}, rows)
    scores = daskgbm.evaluate(client, ours, Dataset(rows, label=Y.to_numpy()))
    assert scores["mape"] == pytest.approx(mean_absolute_percentage_error(Y, theirs.predict(rows)), rel=1e-4)


def test_feature_types_make_codes_categorical(fit_both):
    rows = np.c_[TABLE.a, X.city.cat.codes]
    ours, theirs = fit_both("Regressor", {"feature_types": ["q", "c"]}, rows, eval_set=[(rows[:100], Y[:100])])
    assert_same_margins(ours, theirs, rows)
    assert_same_history(ours, theirs)


def test_feature_weights_steer_column_sampling(client):
    model = DaskGBMRegressor(**OPTIONS, colsample_bynode=0.2).set_params(client=client)
    weights = [0, 0, 1, 0, 0]
    assert model.fit(X, Y, feature_weights=weights).feature_importances_.tolist() == weights
    assert model.set_params(feature_weights=[0, 1, 0, 0, 0]).fit(X, Y).feature_importances_[1] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_base_margins_apply_to_training_eval_sets_and_predictions(fit_both, client, kind):
    margins = TABLE.a.to_numpy() / 2
    labels = KINDS[kind].labels
    queries = {"eval_qid": [QUERIES]} if kind == "Ranker" else {}
    evals = {"eval_set": [(X, labels["y"])], "base_margin_eval_set": [-margins], **queries}
    ours, theirs = fit_both(kind, base_margin=margins, **evals)
    assert_same_history(ours, theirs)
    assert_same_margins(ours, theirs, base_margin=margins)
    lazy = dd.from_pandas(X.assign(start=margins), 2)
    actual = ours.predict(lazy[list(X)], base_margin=lazy.start).compute(scheduler=client)
    assert_close(actual, theirs.predict(X, base_margin=margins))


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_start_adds_rounds_as_xgboost_does(fit_both, kind):
    first, theirs = fit_both(kind)
    longer = clone(first).fit(X, **KINDS[kind].labels, xgb_model=first)
    assert longer.get_booster().num_boosted_rounds() == 6
    assert_same_margins(longer, theirs.fit(X, **KINDS[kind].labels, xgb_model=theirs.get_booster()))


def test_a_warm_start_does_not_truncate_the_names_of_earlier_classes(client):
    labels = np.array(["a", "b", "longest"])[GRADES]
    first = DaskGBMClassifier(**OPTIONS).set_params(client=client).fit(X, labels)
    later = clone(first).fit(X[GRADES < 2], labels[GRADES < 2].astype("U1"), xgb_model=first)
    assert (later.classes_.tolist(), later.n_classes_) == (["a", "b", "longest"], 3)


def test_functions_work_as_objective_and_as_metric(fit_both):
    def halved_error(labels, predictions, sample_weight):
        return sample_weight * (predictions - labels) / 2, sample_weight

    options = {"objective": halved_error, "eval_metric": ["rmse", mean_absolute_error], "base_score": 1}
    weights = TABLE["count"] + 1.0
    evals = {"eval_set": [(X[:99], Y[:99])], "sample_weight_eval_set": [weights[:99]]}
    ours, theirs = fit_both("Regressor", options, sample_weight=weights, **evals)
    assert_same_margins(ours, theirs)
    assert_same_history(ours, theirs)

    assert_same_history(*fit_both("Classifier", {"eval_metric": log_loss}, y=GRADES, eval_set=[(X, GRADES)]))

    evals = {"eval_set": [(X, GRADES)], "eval_qid": [QUERIES]}
    assert_same_history(*fit_both("Ranker", {"eval_metric": mean_absolute_error}, **evals))


def test_an_early_stopping_callback_finds_xgboosts_best_round(cluster_of):
    models = [DaskGBMRegressor().set_params(client=cluster_of(1)), xgboost.XGBRegressor()]
    for model in models:
        model.set_params(**OPTIONS | {"n_estimators": 30, "learning_rate": 1})
        model.set_params(callbacks=[xgboost.callback.EarlyStopping(2)])
        model.fit(X[:150], Y[:150], eval_set=[(X[150:], Y[150:])], verbose=False)
    ours, theirs = models
    assert (ours.best_iteration, ours.best_score) == pytest.approx((theirs.best_iteration, theirs.best_score))
    assert_same_margins(ours, theirs, iteration_range=(0, ours.best_iteration + 1))
    with pytest.raises(InputError, match="ends at its best round"):
        ours.predict(X, iteration_range=(0, 30))


def test_early_stopping_takes_the_direction_that_its_warning_asks_for(cluster_of):
    options = OPTIONS | {"n_estimators": 5, "eval_metric": r2_score, "early_stopping_rounds": 2}
    model = DaskGBMRegressor(**options).set_params(client=cluster_of(1))
    with pytest.warns(UserWarning, match="Pass `maximize=True`"):
        assert model.fit(X, Y, eval_set=[(X, Y)]).best_iteration == 0
    model = clone(model.set_params(maximize=True)).fit(X, Y, eval_set=[(X, Y)])
    assert (model.best_iteration, model.best_score) == (4, pytest.approx(r2_score(Y, model.predict(X))))


def test_a_subclass_trains_with_the_arguments_that_it_passes_on(client):
    class Stumps(DaskGBMRegressor):
        def __init__(self, **kwargs):
            super().__init__(max_depth=1, **kwargs)

    model = Stumps(learning_rate=0.9, reg_lambda=30, device="cpu").set_params(n_estimators=2, client=client)
    theirs = xgboost.XGBRegressor(max_depth=1, learning_rate=0.9, reg_lambda=30, n_estimators=2)
    theirs.fit(TABLE[["count"]], Y)
    for ours in (clone(model), model):
        assert_same_margins(ours.fit(TABLE[["count"]], Y), theirs, TABLE[["count"]])


def test_a_classifier_suggests_xgboosts_name_for_lightgbms_objective():
    with pytest.raises(InputError, match="Did you mean 'binary:logistic'"):
        DaskGBMClassifier(objective="binary").fit(X, Y > 2)


def test_a_ranker_takes_query_sizes_and_a_weight_for_each_query(fit_both):
    sizes = [20] * 12
    weights = np.arange(12) + 1.0
    evals = {"eval_set": [(X[:60], GRADES[:60])], "eval_group": [sizes[:3]], "sample_weight_eval_set": [weights[:3]]}
    ours, theirs = fit_both("Ranker", qid=None, group=sizes, sample_weight=weights, **evals)
    assert_same_margins(ours, theirs)
    assert_same_history(ours, theirs)
    assert_same_margins(ours.fit(X.assign(qid=QUERIES), GRADES, sample_weight=weights), theirs)


@pytest.mark.parametrize("rounds", [None, (0, 0), (0, 2), (1, 3)])
def test_iteration_range_selects_the_rounds_of_probabilities_and_leaves(fit_both, client, rounds):
    ours, theirs = fit_both("Classifier", y=GRADES)
    assert_close(*(model.predict_proba(X, iteration_range=rounds) for model in (ours, theirs)))
    if rounds != (1, 3):  # XGBoost gives leaves only from the first round on.
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        expected = ours.get_booster().predict(matrix, pred_leaf=True, iteration_range=rounds or (0, 0))
        np.testing.assert_array_equal(ours.apply(X, rounds), expected)
        np.testing.assert_array_equal(ours.apply(dd.from_pandas(X, 2), rounds).compute(scheduler=client), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_models_are_exchanged_with_xgboost_through_files(fit_both, tmp_path, kind, name):
    for saved in fit_both(kind):
        saved.save_model(tmp_path / name)
        assert ((tmp_path / name).read_bytes()[:2] == b'{"') == name.endswith("json")
        for cls in (KINDS[kind].ours, KINDS[kind].theirs):
            loaded = cls(enable_categorical=True)
            loaded.load_model(tmp_path / name)
            assert_close(loaded.predict(X), saved.predict(X))
            assert list(loaded.feature_names_in_) == list(X)


def test_a_loaded_classifier_has_its_classes_and_a_failed_load_changes_nothing(fit_both, client, tmp_path):
    labels = np.array(["low", "mid", "top"])[GRADES]
    params = {"objective": "multi:softprob", "device": "cpu"}
    data = Dataset(X, label=labels)
    result = daskgbm.train(client, params, data, 2, out=tmp_path / "run")
    model = DaskGBMClassifier()
    for method in (model.evals_result, lambda: model.apply(X), lambda: model.save_model(tmp_path / "none.ubj")):
        with pytest.raises(NotFittedError):
            method()

    model.load_model(tmp_path / "run")
    regressor, _ = fit_both("Regressor")
    regressor.save_model(tmp_path / "regressor.ubj")
    for source, message in [
        (tmp_path / "regressor.ubj", "saved by a regressor"),
        (regressor.get_booster().save_raw(), "not reg:squarederror"),
        (b"", "not an XGBoost model"),
    ]:
        with pytest.raises(InputError, match=message):
            model.load_model(source)
    assert (model.classes_.tolist(), model.evals_result()) == (["low", "mid", "top"], {})
    assert_close(model.predict_proba(X), result.booster.inplace_predict(X))


def test_a_loaded_stock_model_ends_at_its_best_round_and_takes_missing(tmp_path):
    rows = np.nan_to_num(NUMBERS, nan=1.0)
    theirs = xgboost.XGBRegressor(early_stopping_rounds=3, learning_rate=1, missing=1.0)
    theirs.fit(rows[:150], Y[:150], eval_set=[(rows[150:], Y[150:])], verbose=False).save_model(tmp_path / "m.ubj")
    ours = DaskGBMRegressor(missing=1.0)
    ours.load_model(tmp_path / "m.ubj")
    assert ours.best_iteration == theirs.best_iteration
    assert_same_margins(ours, theirs, rows)


@pytest.mark.parametrize("form", ["array", "unknown chunks", "frame", "files"])
@pytest.mark.slow
def test_lazy_probabilities_take_an_arrays_index_and_remain_a_frame(fit_both, client, tmp_path, form):
    frame = TABLE[["a", "b", "count"]]
    ours, theirs = fit_both("Classifier", rows=frame)
    rows = {
        "array": da.from_array(NUMBERS, (100, 3)),
        "unknown chunks": dd.from_pandas(frame, 3).values,
        "frame": dd.from_pandas(frame, 3),
        "files": Dataset(write_parquet(frame, tmp_path, 2)),
    }[form]
    lazy = ours.predict_proba(rows)
    expected = theirs.predict_proba(frame)
    with dask.config.set(scheduler=client):
        for column in (lazy[:, 1], lazy.persist()[:, 1], lazy[:, 1:][:, 0], lazy[1]):
            assert_close(column.compute(), expected[:, 1])
        for same in (client.persist(lazy), *dask.persist(lazy), lazy.optimize(), pickle.loads(pickle.dumps(lazy))):
            assert_close(same[:, 1].compute(), expected[:, 1])
        assert isinstance(lazy[:, 1], da.Array)
        assert type(lazy.compute()) is pd.DataFrame
        assert_close(ours.apply(rows)[:, 2].compute(), ours.apply(frame)[:, 2])
        if form == "array":
            assert_close((da.from_array(Y.to_numpy(), 70) - lazy[:, 1]).compute(), Y - expected[:, 1])


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, scipy.sparse.csr_matrix])
def test_leaves_and_base_margins_work_for_rows_without_column_names(fit_both, convert):
    rows = convert(np.nan_to_num(NUMBERS))
    margins = np.linspace(-1, 1, 720).reshape(240, 3)
    ours, theirs = fit_both("Classifier", rows=rows, y=GRADES)
    assert_close(*(model.predict_proba(rows, base_margin=margins) for model in (ours, theirs)))
    np.testing.assert_array_equal(ours.apply(rows), theirs.apply(rows))


def test_a_warm_start_that_stopped_early_predicts_the_same_after_loading(client, tmp_path):
    labels = np.array(["low", "mid", "top"])[GRADES]
    first = DaskGBMClassifier(**OPTIONS).set_params(client=client).fit(X[:150], labels[:150])
    model = clone(first).set_params(n_estimators=30, early_stopping_rounds=1)
    model.fit(X[:150], labels[:150], eval_set=[(X[150:], labels[150:])], xgb_model=first)
    assert 3 < model.get_booster().num_boosted_rounds() == model.best_iteration + 1 < 33
    model.save_model(tmp_path / "model.ubj")
    first.load_model(tmp_path / "model.ubj")
    assert first.predict(X).tolist() == model.predict(X).tolist()
    assert daskgbm.load(model).classes == ["low", "mid", "top"]
    assert_close(daskgbm.load(model).predict(X), model.predict_proba(X))
