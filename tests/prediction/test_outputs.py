"""Margins, leaves and SHAP values, from any XGBoost model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, features, mixed, plain, write

FRAME = mixed(600)
ROWS = xgboost.DMatrix(features(FRAME), enable_categorical=True)
EVERYTHING = dict.fromkeys(["output_margin", "pred_leaf", "pred_contribs", "pred_interactions"], True)


@pytest.mark.parametrize("source", ["files", "frame", "dask"])
@pytest.mark.parametrize("classes", [1, 3])
def test_every_output_of_a_stock_model_equals_xgboosts_own(client, tmp_path, source, classes):
    params = {"objective": "multi:softmax", "num_class": 3} if classes > 1 else {"objective": "binary:logistic"}
    booster = plain(params, FRAME.assign(y=np.digitize(FRAME.y, [1, 3][: 1 + (classes > 1)])), 3)
    frame = FRAME[FRAME.columns[::-1]].assign(id=np.arange(600))
    data = {"files": Dataset(write(frame, tmp_path, 3)), "frame": frame, "dask": dd.from_pandas(frame, npartitions=3)}
    found = daskgbm.predict(client, booster, data[source], keep="id", **EVERYTHING).compute()
    assert found.id.tolist() == list(range(600))
    for prefix, option in zip(["prediction", "leaf_", "contrib_", "interaction_"], EVERYTHING, strict=True):
        expected = booster.predict(ROWS, **{option: True}).reshape(600, -1)
        np.testing.assert_allclose(found.filter(regex=f"^{prefix}"), expected, atol=1e-5)
    own = "_2" * (classes > 1)
    assert {f"contrib{own}_city", f"contrib{own}_bias", f"interaction{own}_a:flag", "leaf_2"} <= set(found)
    for kind in ("contrib", "interaction"):
        np.testing.assert_allclose(found.filter(like=f"{kind}{own}_").sum(axis=1), found[f"prediction{own}"], atol=1e-4)


def test_wide_results_come_in_small_partitions(client, tmp_path, monkeypatch):
    monkeypatch.setattr("daskgbm.prediction.from_files.PART_BYTES", 2000)
    model = daskgbm.train(client, CPU, Dataset(FRAME, label="y"), 2)
    found = daskgbm.predict(client, model, Dataset(write(FRAME, tmp_path)), pred_interactions=True)
    sizes = found.map_partitions(len).compute()
    assert sizes.sum() == 600
    assert sizes.max() * 4 * len(found.columns) <= 2 * 2000


def test_a_stock_model_takes_an_unseen_level_for_missing(client):
    booster, frame = plain({}, FRAME, 3), FRAME.assign(city=FRAME.city.replace("Oslo", "Bern"))
    expected = booster.inplace_predict(features(frame.assign(city=frame.city.where(frame.city != "Bern"))))
    np.testing.assert_allclose(daskgbm.predict(client, booster, frame).prediction.compute(), expected, atol=1e-6)


@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}, {"booster": "dart", "rate_drop": 0.5}])
def test_a_model_without_names_is_matched_by_position(client, tmp_path, params):
    x = FRAME[["a", "b", "count"]].to_numpy()
    booster = xgboost.train(params, xgboost.DMatrix(x, FRAME.y), 3)
    booster.save_model(tmp_path / "model.json")
    np.savetxt(tmp_path / "t.csv", np.c_[FRAME.y, x], delimiter=",")
    for data in (x, Dataset(tmp_path / "t.csv", label=0), Dataset(pd.DataFrame(x).assign(id=1), exclude="id")):
        found = daskgbm.predict(client, tmp_path / "model.json", data).prediction.compute()
        np.testing.assert_allclose(found, booster.predict(xgboost.DMatrix(x)), atol=1e-5)
    with pytest.raises(InputError, match=r"has 4 columns .* matched by position"):
        daskgbm.predict(client, booster, Dataset(tmp_path / "t.csv"))


def test_an_estimator_predicts_as_it_would_itself():
    x = features(FRAME).assign(a=FRAME.a.round())
    model = xgboost.XGBRegressor(early_stopping_rounds=2, learning_rate=1, missing=-1, enable_categorical=True)
    model.fit(x[:300], FRAME.y[:300], eval_set=[(x[300:], FRAME.y[300:])], verbose=False)
    np.testing.assert_allclose(daskgbm.predict(None, model, x).prediction.compute(scheduler="sync"), model.predict(x))


def test_codes_in_place_of_levels_do_not_pass_silently():
    booster, frame = plain({}, FRAME, 1), FRAME.assign(city=features(FRAME).city.cat.codes)
    with pytest.warns(UserWarning, match="values of 'city' in the DataFrame count as missing"):
        daskgbm.predict(None, booster, frame)
    with pytest.raises(InputError, match="'city' holds whole numbers"):
        daskgbm.predict(None, booster, dd.from_pandas(frame))


def test_too_many_shap_values_are_refused_at_once():
    x = np.zeros((2, 400))
    with pytest.raises(InputError, match="160,801 columns of SHAP values"):
        daskgbm.predict(None, xgboost.train({}, xgboost.DMatrix(x, [0, 1]), 1), x, pred_interactions=True)
