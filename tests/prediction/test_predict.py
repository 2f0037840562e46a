"""Batch prediction for files, with models that daskgbm trained."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.dataset import get_spec
from daskgbm.events import Listener
from daskgbm.model.scorer import OutputKinds
from daskgbm.prediction import from_files
from daskgbm.prediction.request import PredictRequest
from daskgbm.prediction.writer import PredictionWriter
from tests.helpers import CPU, mixed_table, train_plain, write_parquet, xgboost_features


def train_on(client, tmp_path, frame, params=CPU, **options):
    """Write the frame to the folder "train", and train on that folder."""
    return daskgbm.train(client, params, Dataset(write_parquet(frame, tmp_path / "train"), label="y", **options), 3)


def predict_to_folder(client, booster, path, out, keep):
    """Write predictions as the command does, and return what was written as one Arrow table."""
    request = PredictRequest(booster, keep, OutputKinds(), "cpu")
    job = from_files.plan_prediction(client, get_spec(Dataset(path), "data"), request)
    PredictionWriter(out, {}, overwrite=False).write(client, job, Listener())
    return pa.concat_tables(pq.read_table(file) for file in sorted(out.iterdir()))


@pytest.mark.parametrize("on_cluster", [True, False])
def test_rows_come_in_input_order_with_columns_matched_by_name(client, tmp_path, on_cluster):
    result = train_on(client, tmp_path, mixed_table())
    frame = mixed_table(5000, seed=1).drop(columns="y").assign(id=np.arange(5000) + 2**60)
    frame.loc[::9, "city"] = "Atlantis"
    reordered = frame.astype({"flag": int}).iloc[:, ::-1]
    data = Dataset(write_parquet(reordered, tmp_path / "new", 12))

    lazy = daskgbm.predict(client if on_cluster else None, result, data, keep=["id", "city"])
    scored = lazy.compute(scheduler=client if on_cluster else "threads")

    assert list(scored) == ["id", "city", "prediction"]
    assert list(scored.dtypes) == list(lazy.dtypes)
    assert scored.id.tolist() == frame.id.tolist()
    assert scored.city.tolist() == frame.city.tolist()
    expected = result.booster.inplace_predict(xgboost_features(frame.replace("Atlantis", None), "id"))
    np.testing.assert_array_equal(scored.prediction, expected)


def test_classes_come_back_as_the_users_own(client, tmp_path):
    frame = mixed_table().assign(y=lambda frame: frame.city.str[0])

    def train_and_predict(objective):
        result = train_on(client, tmp_path, frame, {"objective": objective} | CPU)
        return daskgbm.predict(None, result, Dataset(tmp_path / "train")).compute()

    assert train_and_predict("multi:softmax").prediction.tolist() == frame.y.tolist()
    assert train_and_predict("multi:softprob").idxmax(axis=1).tolist() == ("prediction_" + frame.y).tolist()


def test_categories_that_are_not_ascii_are_told_apart(client, tmp_path):
    frame = pd.DataFrame({"c": ["é", "è", "日本", "日曜", "z"] * 200, "y": [0, 10, 20, 30, 40] * 200})
    result = train_on(client, tmp_path, frame, {"eta": 1} | CPU)
    predicted = daskgbm.predict(None, result.booster, Dataset(tmp_path / "train")).compute().prediction
    np.testing.assert_allclose(predicted, frame.y, atol=0.01)


def test_the_model_remembers_what_meant_missing(client, tmp_path):
    frame = mixed_table()
    path = tmp_path / "t.csv"
    frame.to_csv(path, index=False, na_rep="-999")
    daskgbm.train(client, CPU, Dataset(path, label="y", na_values=[-999]), 3, out=tmp_path / "run")
    predicted = daskgbm.predict(None, tmp_path / "run/model.ubj", Dataset(path)).compute().prediction
    np.testing.assert_allclose(predicted, train_plain({}, frame, 3).inplace_predict(xgboost_features(frame)), atol=1e-5)


def test_kept_parquet_columns_keep_their_types(client, tmp_path):
    frame = mixed_table(100).assign(
        small=np.int8(3),
        tags=[[1, 2]] * 100,
        at=pd.Timestamp("2024-01-01", tz="Asia/Tokyo"),
        level=pd.Categorical(["x"] * 100),
    )
    keep = ["small", "tags", "at", "level", "city", "count"]
    booster = train_on(client, tmp_path, frame, exclude=keep[:4]).booster
    table = predict_to_folder(client, booster, tmp_path / "train", tmp_path / "out", keep)
    expected = pq.read_table(tmp_path / "train", columns=keep)
    assert table.select(keep).schema.types == expected.schema.types
    assert table.select(keep).to_pydict() == expected.to_pydict()


@pytest.mark.parametrize("code", ["+4912", "1E5", "12:30", "12345678901234567890123"])
def test_kept_codes_that_resemble_numbers_stay_text(client, tmp_path, code):
    booster = train_on(client, tmp_path, mixed_table(), features="a").booster
    path = tmp_path / "t.csv"
    path.write_text(f"a,id\n0.5,{code}\n")
    assert daskgbm.predict(None, booster, Dataset(path), keep="id").compute().id.tolist() == [code]


def test_kept_csv_columns_get_the_type_that_all_their_rows_allow(client, tmp_path):
    booster = train_on(client, tmp_path, mixed_table(), features="a").booster
    rows = [f"0.5,{2**60 + i},007,{i},2024-01-02\n" for i in range(20_000)]
    path = tmp_path / "t.csv"
    path.write_text("a,id,zip,late,day\n" + "".join(rows) + "0.5,NA,1,2.5,\n")
    table = predict_to_folder(client, booster, path, tmp_path / "out", ["id", "zip", "late", "day"])
    assert table.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.date32(), pa.float32()]
    assert list(table.to_pylist()[1].values())[:4] == [2**60 + 1, "007", 1.0, datetime.date(2024, 1, 2)]


def test_categories_in_another_spelling_get_a_warning(client, tmp_path):
    result = train_on(client, tmp_path, mixed_table())
    upper_case = Dataset(
        write_parquet(mixed_table().assign(city=lambda frame: frame.city.str.upper()), tmp_path / "new")
    )
    with pytest.warns(UserWarning, match="first values of 'city' .* count as missing.*'Accra'"):
        daskgbm.predict(client, result, upper_case)
    with pytest.warns(UserWarning, match="first values of 'city'"):
        daskgbm.plan(client, CPU, Dataset(tmp_path / "train", label="y"), evals=[(upper_case, "valid")])


def test_a_failure_leaves_no_predictions(client, tmp_path):
    booster = train_on(client, tmp_path, mixed_table()).booster
    bad = write_parquet(mixed_table().assign(a=[0.0] * 2999 + [np.inf]), tmp_path / "bad", 4)
    with pytest.raises(InputError, match=r"part-3\.parquet holds inf"):
        predict_to_folder(client, booster, bad, tmp_path / "out", [])
    assert not (tmp_path / "out").exists()


def test_a_missing_feature_and_a_damaged_model_are_refused(client, tmp_path):
    result = train_on(client, tmp_path, mixed_table())
    with pytest.raises(InputError, match="feature 'city' is not in"):
        daskgbm.predict(client, result, Dataset(write_parquet(mixed_table().drop(columns="city"), tmp_path / "less")))

    truncated_model = bytes(result.booster.save_raw())[:-50]
    for content in (b"", truncated_model):
        (tmp_path / "model.ubj").write_bytes(content)
        with pytest.raises(InputError, match="not an XGBoost model"):
            daskgbm.predict(client, tmp_path, Dataset(tmp_path / "train"))
