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
from tests.helpers import CPU, features, mixed, plain, write


def trained(client, tmp_path, frame, params=CPU, **options):
    return daskgbm.train(client, params, Dataset(write(frame, tmp_path / "train"), label="y", **options), 3)


def written(client, booster, path, out, keep):
    prepared = from_files.plan_prediction(
        client, get_spec(Dataset(path), "data"), PredictRequest(booster, keep, OutputKinds(), "cpu")
    )
    PredictionWriter(out, {}, overwrite=False).write(client, prepared, Listener())
    return pa.concat_tables(pq.read_table(file) for file in sorted(out.iterdir()))


@pytest.mark.parametrize("on_cluster", [True, False])
def test_rows_come_in_input_order_with_columns_matched_by_name(client, tmp_path, on_cluster):
    result = trained(client, tmp_path, mixed())
    frame = mixed(5000, seed=1).drop(columns="y").assign(id=np.arange(5000) + 2**60)
    frame.loc[::9, "city"] = "Atlantis"
    data = Dataset(write(frame.astype({"flag": int}).iloc[:, ::-1], tmp_path / "new", 12))
    lazy = daskgbm.predict(client if on_cluster else None, result, data, keep=["id", "city"])
    found = lazy.compute(scheduler=client if on_cluster else "threads")
    assert list(found) == ["id", "city", "prediction"]
    assert list(found.dtypes) == list(lazy.dtypes)
    assert (found.id.tolist(), found.city.tolist()) == (frame.id.tolist(), frame.city.tolist())
    expected = result.booster.inplace_predict(features(frame.replace("Atlantis", None), "id"))
    np.testing.assert_array_equal(found.prediction, expected)


def test_classes_come_back_as_the_users_own(client, tmp_path):
    frame = mixed().assign(y=lambda frame: frame.city.str[0])
    soft, hard = (
        daskgbm.predict(None, trained(client, tmp_path, frame, {"objective": name} | CPU), Dataset(tmp_path / "train"))
        for name in ("multi:softprob", "multi:softmax")
    )
    assert hard.compute().prediction.tolist() == frame.y.tolist()
    assert soft.compute().idxmax(axis=1).tolist() == ("prediction_" + frame.y).tolist()


def test_levels_that_are_not_ascii(client, tmp_path):
    frame = pd.DataFrame({"c": ["é", "è", "日本", "日曜", "z"] * 200, "y": [0, 10, 20, 30, 40] * 200})
    result = trained(client, tmp_path, frame, {"eta": 1} | CPU)
    predicted = daskgbm.predict(None, result.booster, Dataset(tmp_path / "train")).compute().prediction
    np.testing.assert_allclose(predicted, frame.y, atol=0.01)


def test_the_model_remembers_what_meant_missing(client, tmp_path):
    frame = mixed()
    frame.to_csv(path := tmp_path / "t.csv", index=False, na_rep="-999")
    daskgbm.train(client, CPU, Dataset(path, label="y", na_values=[-999]), 3, out=tmp_path / "run")
    predicted = daskgbm.predict(None, tmp_path / "run/model.ubj", Dataset(path)).compute().prediction
    np.testing.assert_allclose(predicted, plain({}, frame, 3).inplace_predict(features(frame)), atol=1e-5)


def test_kept_parquet_columns_keep_their_types(client, tmp_path):
    frame = mixed(100).assign(
        small=np.int8(3),
        tags=[[1, 2]] * 100,
        at=pd.Timestamp("2024-01-01", tz="Asia/Tokyo"),
        level=pd.Categorical(["x"] * 100),
    )
    keep = ["small", "tags", "at", "level", "city", "count"]
    booster = trained(client, tmp_path, frame, exclude=keep[:4]).booster
    table = written(client, booster, tmp_path / "train", tmp_path / "out", keep)
    expected = pq.read_table(tmp_path / "train", columns=keep)
    assert table.select(keep).schema.types == expected.schema.types
    assert table.select(keep).to_pydict() == expected.to_pydict()


@pytest.mark.parametrize("code", ["+4912", "1E5", "12:30", "12345678901234567890123"])
def test_kept_codes_that_resemble_numbers_stay_text(client, tmp_path, code):
    booster = trained(client, tmp_path, mixed(), features="a").booster
    (path := tmp_path / "t.csv").write_text(f"a,id\n0.5,{code}\n")
    assert daskgbm.predict(None, booster, Dataset(path), keep="id").compute().id.tolist() == [code]


def test_kept_csv_columns_get_the_type_that_all_their_rows_allow(client, tmp_path):
    booster = trained(client, tmp_path, mixed(), features="a").booster
    rows = [f"0.5,{2**60 + i},007,{i},2024-01-02\n" for i in range(20_000)]
    (path := tmp_path / "t.csv").write_text("a,id,zip,late,day\n" + "".join(rows) + "0.5,NA,1,2.5,\n")
    table = written(client, booster, path, tmp_path / "out", ["id", "zip", "late", "day"])
    assert table.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.date32(), pa.float32()]
    assert list(table.to_pylist()[1].values())[:4] == [2**60 + 1, "007", 1.0, datetime.date(2024, 1, 2)]


def test_levels_in_another_spelling_get_a_warning(client, tmp_path):
    result = trained(client, tmp_path, mixed())
    shouted = Dataset(write(mixed().assign(city=lambda frame: frame.city.str.upper()), tmp_path / "new"))
    with pytest.warns(UserWarning, match="first values of 'city' .* count as missing.*'Accra'"):
        daskgbm.predict(client, result, shouted)
    with pytest.warns(UserWarning, match="first values of 'city'"):
        daskgbm.plan(client, CPU, Dataset(tmp_path / "train", label="y"), evals=[(shouted, "valid")])


def test_a_failure_leaves_no_predictions(client, tmp_path):
    booster = trained(client, tmp_path, mixed()).booster
    bad = write(mixed().assign(a=[0.0] * 2999 + [np.inf]), tmp_path / "bad", 4)
    with pytest.raises(InputError, match=r"part-3\.parquet holds inf"):
        written(client, booster, bad, tmp_path / "out", [])
    assert not (tmp_path / "out").exists()


def test_refusals(client, tmp_path):
    result = trained(client, tmp_path, mixed())
    with pytest.raises(InputError, match="feature 'city' is not in"):
        daskgbm.predict(client, result, Dataset(write(mixed().drop(columns="city"), tmp_path / "less")))
    for content in (b"", bytes(result.booster.save_raw())[:-50]):
        (tmp_path / "model.ubj").write_bytes(content)
        with pytest.raises(InputError, match="not an XGBoost model"):
            daskgbm.predict(client, tmp_path, Dataset(tmp_path / "train"))
