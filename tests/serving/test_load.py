"""`load` gives what `daskgbm.predict` gives, whichever way the rows come."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.cluster.local import local_cluster
from tests.helpers import CPU, features, mixed, plain, write


def raw(rows, seed):
    table = mixed(rows, seed)
    hours, codes = table["count"] * 31 + table.a, table["count"] % 7
    return table.assign(
        time=(pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h")).dt.floor("s").mask(codes == 1),
        day=(pd.Timestamp("2024-01-01") + pd.to_timedelta(codes, "D")).dt.date,
        zip=(codes + 10_000).astype("Int64").mask(table.a > 1.5),
        y=table.y + (hours > 600) * 3 + codes,
        **{"odd [name]": table.a**2},
    )


NEW = raw(120, 1).drop(columns="y").assign(extra="x")
NEW = NEW.assign(city=NEW.city.replace({"Oslo": "Bern", "Lima": None}), zip=NEW.zip.replace(10_003, 99)).iloc[:, ::-1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run folder, and the batch predictions of the new rows."""
    folder = tmp_path_factory.mktemp("serving")
    with local_cluster("cpu", 1) as client:
        daskgbm.train(client, CPU, Dataset(raw(3000, 0), label="y", categorical=["zip"]), 20, out=folder / "run")
        scores = daskgbm.predict(client, folder / "run", Dataset(write(NEW, folder / "new"))).compute()
    return folder / "run", scores.prediction.to_numpy()


FORMS = {
    "pandas": lambda rows: rows,
    "categories": lambda rows: rows.astype({"city": "category", "zip": "float64"}),
    "polars": polars.from_pandas,
    "arrow": pa.Table.from_pandas,
    "records": lambda rows: rows.to_dict("records"),
    "columns": lambda rows: rows.to_dict("list"),
    "json": lambda rows: json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15)),
    "text": lambda rows: rows.astype(str).fillna("").to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_whole_and_row_by_row(trained, form):
    model, expected = daskgbm.load(trained[0]), trained[1]
    np.testing.assert_array_equal(model.predict(FORMS[form](NEW)), expected)
    np.testing.assert_array_equal([model.predict(FORMS[form](NEW[i : i + 1]))[0] for i in range(120)], expected)
    assert model.predict(FORMS[form](NEW[:0])).shape == (0,)


def test_threads_share_a_model_and_it_pickles(trained):
    model = pickle.loads(pickle.dumps(daskgbm.load(trained[0] / "model.ubj")))
    with ThreadPoolExecutor(8) as pool:
        found = np.concatenate(list(pool.map(model.predict, NEW.to_dict("records") * 10)))
    np.testing.assert_array_equal(found, np.tile(trained[1], 10))


def test_it_imports_no_dask(trained):
    program = (
        "import sys, daskgbm, pandas; model = daskgbm.load(sys.argv[1]);"
        "model.predict(dict.fromkeys(model.features)); model.predict(pandas.read_parquet(sys.argv[2]));"
        "print({'dask', 'distributed'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, trained[0], trained[0].parent / "new"]
    assert subprocess.check_output(command, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": "1,5"}, "Column 'a'"),
        ({"a": float("inf")}, "Column 'a'"),
        ({"time": "yesterday"}, "Column 'time'"),
        ({"a": [1, 2]}, "Give all as many"),
        ({"city": {"name": "Oslo"}}, "Column 'city'"),
    ],
)
def test_a_bad_value_is_named(trained, change, message):
    with pytest.raises(InputError, match=message):
        daskgbm.load(trained[0]).predict(NEW.iloc[0].to_dict() | change)


@pytest.mark.parametrize("num_rows", [1, 100])
@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("a", "1,5", "holds '1,5', which is not a plain number."),
        ("a", "n. --a", "holds 'n. --a', which is not a plain number."),
        ("a", float("inf"), "holds inf, and XGBoost takes only finite float32 values."),
        ("time", "yesterday", "holds 'yesterday', which is not a date in ISO 8601."),
        ("zip", 1.5, "holds 1.5, but categories must be text or whole numbers."),
        ("city", b"\xff", "holds bytes that are not UTF-8 text."),
        ("city", {"name": "Oslo"}, "is nested, as in {'name': 'Oslo'}."),
    ],
)
def test_an_error_gives_no_advice_about_reading_files(trained, num_rows, name, value, problem):
    rows = NEW[:num_rows].assign(**{name: [value] * num_rows})
    with pytest.raises(InputError) as caught:
        daskgbm.load(trained[0]).predict(rows)
    assert str(caught.value) == f"Column {name!r} of the rows {problem}"


def test_numpys_own_values_and_an_empty_column_of_times(trained):
    model, row = daskgbm.load(trained[0]), NEW.iloc[0].to_dict()
    odd = {"a": np.array(row["a"]), "day": np.datetime64(row["day"]), "b": np.ma.masked}
    assert model.predict(row | odd) == model.predict(row | {"b": None})
    np.testing.assert_array_equal(model.predict(NEW.assign(time=np.nan)), model.predict(NEW.assign(time=None)))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_booleans_and_dates_as_categories_match_in_any_spelling(client, tmp_path, form):
    table = raw(300, 0)[["flag", "day"]].assign(y=lambda own: 5 * own.flag + pd.to_datetime(own.day).dt.day)
    getattr(table, f"to_{form}")(tmp_path / f"all.{form}", index=False)
    data = Dataset(tmp_path, label="y", categorical=["flag", "day"])
    model = daskgbm.load(daskgbm.train(client, CPU | {"eta": 1, "lambda": 0}, data, 5))
    for rows in (table, table.astype(str), table.assign(day=pd.to_datetime(table.day))):
        for given in (rows, rows.to_dict("records")):
            np.testing.assert_allclose(model.predict(given), table.y, atol=0.01)


def test_a_misspelt_feature_is_no_missing_value(trained):
    for rows in (renamed := NEW.rename(columns={"city": "City"}), renamed[:1], renamed.to_dict("records")):
        with pytest.raises(InputError, match=r"lack the feature 'city'. Did you mean 'City'"):
            daskgbm.load(trained[0]).predict(rows)


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax", "binary:hinge"])
def test_classes(client, objective):
    table = mixed().assign(y=lambda own: pd.cut(own.y, [-99, 1, 3, 99], labels=["low", "mid", "top"]))
    table = table[table.y != "mid"] if objective == "binary:hinge" else table
    result = daskgbm.train(client, CPU | {"objective": objective}, Dataset(table, label="y"), 2)
    expected = daskgbm.predict(client, result, table).compute().to_numpy().squeeze()
    assert daskgbm.load(result).predict(table).tolist() == expected.tolist()


def test_stock_models_with_and_without_names():
    table, numbers = mixed(), np.random.default_rng(0).normal(size=(50, 3))
    named, bare = plain({}, table, 3), xgboost.train({}, xgboost.DMatrix(numbers, numbers[:, 1]), 3)
    np.testing.assert_array_equal(daskgbm.load(named).predict(table), named.inplace_predict(features(table)))
    for rows in (numbers, scipy.sparse.csr_matrix(numbers)):
        np.testing.assert_array_equal(daskgbm.load(bare).predict(rows), bare.inplace_predict(rows))
