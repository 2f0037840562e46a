"""Models, results and estimators that commit 3736aff pickled still work. See pickles-3736aff/write.py."""

import copy
import dataclasses
import gzip
import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import daskgbm
from daskgbm.planning.plan import plan_from_json, plan_to_json
from tests.helpers import CPU

# XGBoost and scikit-learn warn of any pickle that another of their versions wrote.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(serialized model|old encoding|Trying to unpickle estimator)")

FOLDER = Path(__file__).parent / "pickles-3736aff"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
TABLE = pd.read_csv(FOLDER / "rows.csv")
ROWS = TABLE[["x", "city"]]
#: The arguments of ``fit`` for each pickled estimator, besides the rows.
FIT_ARGUMENTS = {
    "classifier": {"y": TABLE["size"]},
    "regressor": {"y": TABLE.y, "eval_set": [(ROWS, TABLE.y)]},
    "ranker": {"y": TABLE.grade, "qid": TABLE["query"]},
    "unfitted": {"y": TABLE.y > 1},
}


def unpickle(name):
    return pickle.loads(gzip.decompress((FOLDER / f"{name}.pkl.gz").read_bytes()))


def assert_predicts(predictions, name):
    assert np.asarray(predictions).tolist() == pytest.approx(EXPECTED[name], abs=1e-5)


@pytest.mark.parametrize("name", EXPECTED["reprs"])
def test_each_pickled_object_prints_as_it_did_and_can_be_copied(name):
    value = unpickle(name)
    for version in (value, copy.deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert repr(version) == EXPECTED["reprs"][name]


def test_a_model_scores_rows_in_every_form():
    model = unpickle("model")
    assert (model.features, model.classes) == (["x", "city"], None)
    assert_predicts(model.predict(ROWS), "model")
    assert_predicts([model.predict(row)[0] for row in ROWS.to_dict("records")], "model")


def test_a_result_shows_its_plan_and_history():
    result = unpickle("result")
    assert result.history["train"]["rmse"] == pytest.approx(EXPECTED["history"]["train"]["rmse"], abs=1e-5)
    # Both sides read every field, so they fail on a field that was added without a default on the class.
    assert plan_from_json(plan_to_json(result.plan)) == dataclasses.replace(result.plan)
    assert "40 rows x 2 features" in repr(result.plan)
    assert all("city" in value._repr_html_() for value in (result, result.plan))


def test_a_result_is_scored_evaluated_and_trained_further(client):
    result = unpickle("result")
    data = daskgbm.Dataset(FOLDER / "rows.csv", label="y", features=list(ROWS))
    assert_predicts(daskgbm.load(result).predict(ROWS), "model")
    assert_predicts(daskgbm.predict(client, result, data).prediction.compute(scheduler=client), "model")

    rmse = EXPECTED["history"]["train"]["rmse"][-1]
    assert daskgbm.evaluate(client, result, data)["rmse"] == pytest.approx(rmse, abs=1e-5)

    longer = daskgbm.train(client, CPU, data, 2, xgb_model=result, evals=[(data, "train")])
    assert longer.booster.num_boosted_rounds() == 5
    assert longer.history["train"]["rmse"][-1] < rmse


@pytest.mark.parametrize("name", ["classifier", "regressor", "ranker"])
def test_an_estimator_predicts_as_it_did(client, name):
    estimator = unpickle(name)
    estimator.client = client
    assert_predicts(estimator.predict(ROWS), name)
    assert_predicts(estimator.predict(dd.from_pandas(ROWS, 2)).compute(scheduler=client), name)
    assert estimator.feature_names_in_.tolist() == list(ROWS)
    assert estimator.feature_importances_.sum() == pytest.approx(1)
    if name == "classifier":
        np.testing.assert_allclose(estimator.predict_proba(ROWS), EXPECTED["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", ["classifier", "regressor", "ranker"])
def test_an_estimator_has_the_methods_that_came_later(tmp_path, name):
    estimator = unpickle(name)
    assert list(estimator.evals_result()) == (["validation_0"] if name == "regressor" else [])
    assert estimator.apply(ROWS).shape == (40, 9 if name == "classifier" else 3)
    assert estimator.set_params(tree_method="hist", eta=0.1).get_params()["eta"] == 0.1

    estimator.save_model(tmp_path / "model.ubj")
    loaded = type(estimator)()
    loaded.load_model(tmp_path / "model.ubj")
    assert_predicts(loaded.predict(ROWS), name)


@pytest.mark.parametrize("name", FIT_ARGUMENTS)
def test_an_estimator_refits_like_a_new_one_with_its_parameters(client, name):
    estimator = unpickle(name)
    assert estimator.get_params().keys() == type(estimator)().get_params().keys()
    assert type(estimator).__name__ in estimator._repr_html_()

    fresh = clone(estimator)
    for model in (estimator, fresh):
        model.client = client
        model.set_params(n_estimators=2).fit(ROWS, **FIT_ARGUMENTS[name])
    assert estimator.get_booster().num_boosted_rounds() == 2
    assert estimator.get_booster().get_dump() == fresh.get_booster().get_dump()
