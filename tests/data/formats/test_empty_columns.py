"""A file or a folder in which a column has no value does not decide that column's kind."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.data.core.kinds import Kind
from tests.helpers import CPU, assert_same_predictions, open_source, read_source, train_plain, xgboost_features

EMPTY_COLUMNS = {
    "float": pa.nulls(3, pa.float64()),
    "NaN": pa.array([np.nan] * 3),
    "integer": pa.nulls(3, pa.int32()),
    "text": pa.nulls(3, pa.string()),
    "time": pa.nulls(3, pa.timestamp("us")),
}
#: Each case has the value as it is stored, as it is read, and as a SQL literal.
FILLED_COLUMNS = {
    "text": ("a", "a", "'a'"),
    "number": (1.5, 1.5, "1.5"),
    "date": (datetime.date(1970, 1, 3), 2, "'1970-01-03'"),
}


@pytest.mark.parametrize("empty", EMPTY_COLUMNS)
@pytest.mark.parametrize("filled", FILLED_COLUMNS)
def test_an_empty_column_of_any_type_takes_the_kind_of_the_other_files(tmp_path, empty, filled):
    stored, expected, literal = FILLED_COLUMNS[filled]
    pq.write_table(pa.table({"x": EMPTY_COLUMNS[empty]}), tmp_path / "1.parquet", row_group_size=2)
    pq.write_table(pa.table({"x": [stored]}), tmp_path / "2.parquet")
    *missing, last = read_source(open_source(tmp_path))["x"].to_pylist()
    assert pd.isna(missing).tolist() == [True] * 3
    assert last == expected
    assert read_source(open_source(tmp_path, where=f"x = {literal}"))["x"].to_pylist() == [expected]
    assert read_source(open_source(tmp_path, where="x IS NULL")).num_rows == 3


@pytest.mark.parametrize("statistics", [True, False])
def test_one_value_makes_a_column_not_empty(tmp_path, statistics):
    def write_nulls_and(last_value):
        table = pa.table({"x": pa.array([None] * 70_000 + [last_value], pa.float64())})
        pq.write_table(table, tmp_path / "1.parquet", row_group_size=40_000, write_statistics=statistics)

    (tmp_path / "2.csv").write_text("x,y\na,1\n")
    write_nulls_and(None)
    assert open_source(tmp_path).kind("x") is Kind.CATEGORY
    write_nulls_and(1.0)
    with pytest.raises(InputError, match=r"number in .*1\.parquet but category in"):
        open_source(tmp_path).kind("x")


def test_a_column_that_is_empty_everywhere_keeps_its_type(tmp_path):
    pq.write_table(pa.table({"x": EMPTY_COLUMNS["float"]}), tmp_path / "1.parquet")
    assert open_source(tmp_path).kind("x") is Kind.NUMBER


def test_training_with_an_empty_column_in_one_file_gives_plain_xgboosts_model(client, tmp_path):
    first = pd.DataFrame({"x": np.nan, "y": [9.0] * 20})
    second = pd.DataFrame({"x": ["a", "b"] * 20, "y": [1, 4] * 20})
    first.to_parquet(tmp_path / "1.parquet")
    second.to_parquet(tmp_path / "2.parquet")
    all_rows = pd.concat([first, second])
    result = daskgbm.train(client, CPU, Dataset(tmp_path, label="y"), 3)
    assert_same_predictions(result.booster, train_plain({}, all_rows, 3), xgboost_features(all_rows))


def write_folders(root, key, values):
    """Write a Hive folder for each value, with one row that holds the value's position."""
    for row, value in enumerate(values):
        (root / f"{key}={value}").mkdir()
        pq.write_table(pa.table({"row": [row]}), root / f"{key}={value}" / "0.parquet")


@pytest.mark.parametrize(("marker", "na_values"), [("null", "null"), ("null", ()), ("<NA>", ()), ("old", "old")])
def test_a_null_marker_among_folders_of_numbers_is_missing(tmp_path, marker, na_values):
    write_folders(tmp_path, "age", [20, 30, marker])
    assert read_source(open_source(tmp_path, na_values=na_values))["age"].to_pylist() == [20, 30, None]
    assert read_source(open_source(tmp_path, na_values=na_values, where="age > 25"))["row"].to_pylist() == [1]
    assert read_source(open_source(tmp_path, na_values=na_values, where="age IS NULL"))["row"].to_pylist() == [2]


@pytest.mark.parametrize("values", [[20, 30], ["2024-01-01", "2024-01-02"]])
def test_a_null_marker_stays_missing_when_a_condition_leaves_no_other_folder(tmp_path, values):
    write_folders(tmp_path, "key", [*values, "null"])
    model = train_plain({}, pd.DataFrame({"row": [0, 1, 2], "y": [0, 1, 2]}), 1)
    scored = daskgbm.predict(None, model, Dataset(tmp_path, where="key IS NULL"), keep=["row"])
    assert scored.compute(scheduler="sync")["row"].tolist() == [2]


def test_a_null_marker_among_folders_of_text_is_a_category(tmp_path):
    write_folders(tmp_path, "country", ["DE", "NA"])
    assert read_source(open_source(tmp_path))["country"].to_pylist() == ["DE", "NA"]


def test_nan_in_an_empty_column_of_booleans_is_not_true(tmp_path):
    for number, values in enumerate([EMPTY_COLUMNS["NaN"], EMPTY_COLUMNS["text"], [False]]):
        pq.write_table(pa.table({"x": values}), tmp_path / f"{number}.parquet")
    assert read_source(open_source(tmp_path))["x"].to_pylist() == [None] * 6 + [False]
