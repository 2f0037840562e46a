"""Predictions, margins, leaves and SHAP values of any XGBoost model."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from daskgbm import Dataset, InputError
from tests.helpers import CPU, mixed_table, train_plain, write_parquet, xgboost_features

FRAME = mixed_table(600)
MATRIX = xgboost.DMatrix(xgboost_features(FRAME), enable_categorical=True)
#: Each option of `daskgbm.predict` that selects an output, with the prefix of that output's columns.
COLUMN_PREFIXES = {
    "output_margin": "prediction",
    "pred_leaf": "leaf_",
    "pred_contribs": "contrib_",
    "pred_interactions": "interaction_",
}


@pytest.mark.parametrize("source", ["files", "frame", "dask"])
@pytest.mark.parametrize(
    ("params", "class_edges", "class_suffix"),
    [({"objective": "binary:logistic"}, [1], ""), ({"objective": "multi:softmax", "num_class": 3}, [1, 3], "_2")],
    ids=["binary", "multiclass"],
)
def test_every_output_of_a_stock_model_equals_xgboosts_own(client, tmp_path, source, params, class_edges, class_suffix):
    booster = train_plain(params, FRAME.assign(y=np.digitize(FRAME.y, class_edges)), 3)
    frame = FRAME[FRAME.columns[::-1]].assign(id=np.arange(600))
    data = {
        "files": Dataset(write_parquet(frame, tmp_path, 3)),
        "frame": frame,
        "dask": dd.from_pandas(frame, npartitions=3),
    }
    all_outputs = dict.fromkeys(COLUMN_PREFIXES, True)

    scored = daskgbm.predict(client, booster, data[source], keep="id", **all_outputs).compute()

    assert scored.id.tolist() == list(range(600))
    for option, prefix in COLUMN_PREFIXES.items():
        expected = booster.predict(MATRIX, **{option: True}).reshape(600, -1)
        np.testing.assert_allclose(scored.filter(regex=f"^{prefix}"), expected, atol=1e-5)

    contrib, interaction = f"contrib{class_suffix}_", f"interaction{class_suffix}_"
    assert {f"{contrib}city", f"{contrib}bias", f"{interaction}a:flag", "leaf_2"} <= set(scored)
    margins = scored[f"prediction{class_suffix}"]
    for prefix in (contrib, interaction):
        np.testing.assert_allclose(scored.filter(like=prefix).sum(axis=1), margins, atol=1e-4)


def test_wide_results_come_in_small_partitions(client, tmp_path, monkeypatch):
    monkeypatch.setattr("daskgbm.prediction.from_files.PART_BYTES", 2000)
    model = daskgbm.train(client, CPU, Dataset(FRAME, label="y"), 2)
    scored = daskgbm.predict(client, model, Dataset(write_parquet(FRAME, tmp_path)), pred_interactions=True)
    sizes = scored.map_partitions(len).compute()
    assert sizes.sum() == 600
    assert sizes.max() * 4 * len(scored.columns) <= 2 * 2000


def test_a_stock_model_takes_an_unseen_category_for_missing(client):
    booster = train_plain({}, FRAME, 3)
    frame = FRAME.assign(city=FRAME.city.replace("Oslo", "Bern"))
    expected = booster.inplace_predict(xgboost_features(frame.assign(city=frame.city.where(frame.city != "Bern"))))
    np.testing.assert_allclose(daskgbm.predict(client, booster, frame).prediction.compute(), expected, atol=1e-6)


@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}, {"booster": "dart", "rate_drop": 0.5}])
def test_a_model_without_names_is_matched_by_position(client, tmp_path, params):
    rows = FRAME[["a", "b", "count"]].to_numpy()
    booster = xgboost.train(params, xgboost.DMatrix(rows, FRAME.y), 3)
    booster.save_model(tmp_path / "model.json")
    np.savetxt(tmp_path / "t.csv", np.c_[FRAME.y, rows], delimiter=",")

    for data in (rows, Dataset(tmp_path / "t.csv", label=0), Dataset(pd.DataFrame(rows).assign(id=1), exclude="id")):
        scored = daskgbm.predict(client, tmp_path / "model.json", data).prediction.compute()
        np.testing.assert_allclose(scored, booster.predict(xgboost.DMatrix(rows)), atol=1e-5)

    with pytest.raises(InputError, match=r"has 4 columns .* matched by position"):
        daskgbm.predict(client, booster, Dataset(tmp_path / "t.csv"))


def test_an_estimator_predicts_as_it_would_itself():
    rows = xgboost_features(FRAME).assign(a=FRAME.a.round())
    model = xgboost.XGBRegressor(early_stopping_rounds=2, learning_rate=1, missing=-1, enable_categorical=True)
    model.fit(rows[:300], FRAME.y[:300], eval_set=[(rows[300:], FRAME.y[300:])], verbose=False)
    np.testing.assert_allclose(
        daskgbm.predict(None, model, rows).prediction.compute(scheduler="sync"), model.predict(rows)
    )


def test_codes_in_place_of_categories_do_not_pass_silently():
    booster = train_plain({}, FRAME, 1)
    frame = FRAME.assign(city=xgboost_features(FRAME).city.cat.codes)
    with pytest.warns(UserWarning, match="values of 'city' in the DataFrame count as missing"):
        daskgbm.predict(None, booster, frame)
    with pytest.raises(InputError, match="'city' holds whole numbers"):
        daskgbm.predict(None, booster, dd.from_pandas(frame))


def test_too_many_shap_values_are_refused_at_once():
    rows = np.zeros((2, 400))
    with pytest.raises(InputError, match="160,801 columns of SHAP values"):
        daskgbm.predict(None, xgboost.train({}, xgboost.DMatrix(rows, [0, 1]), 1), rows, pred_interactions=True)
