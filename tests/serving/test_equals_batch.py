"""Serving gives each row the score of batch prediction, for every column type, input form and batch size."""

import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskgbm
from daskgbm import Dataset
from daskgbm.cluster.local import local_cluster
from tests.helpers import CPU

DAYS = pd.to_datetime(["1969-12-31", "2024-02-29 23:59:59.5", "2024-03-31 01:30", "2031-01-01", None], format="ISO8601")
WORDS = [" Private", "NA", "é", "", None]
NUMBERS = [-0.1, 0.3, 7.0, -999.0, None]
#: Five values of each type, of which the last is null if the type allows that.
COLUMNS = {
    "float64": pd.Series(NUMBERS),
    "float32": pd.Series(NUMBERS, dtype="float32"),
    "float16": pd.Series(NUMBERS, dtype="float16"),
    "nullable float": pd.Series(NUMBERS, dtype="Float32"),
    "sparse": pd.Series(pd.arrays.SparseArray([0.0, 1.5, 2.5, -999.0, np.nan], fill_value=0.0)),
    "int8": pd.Series([-128, 0, 1, 5, 127], dtype="int8"),
    "uint64": pd.Series([0, 1, 2**53 + 1, 2**60, 2**64 - 1], dtype="uint64"),
    "nullable integer": pd.Series([-999, 0, 3, 2**60, None], dtype="Int64"),
    "boolean": pd.Series([True, False, True, False, True]),
    "nullable boolean": pd.Series([True, False, True, False, None], dtype="boolean"),
    "decimal": pd.Series([*map(decimal.Decimal, ["-0.1", "1.25", "2", "-999"]), None]),
    "object text": pd.Series(WORDS, dtype=object),
    "text": pd.Series(WORDS, dtype="string"),
    "arrow text": pd.Series(WORDS, dtype=pd.ArrowDtype(pa.large_string())),
    "bytes": pd.Series([b"a", b" b", b"NA", b"", None]),
    "category": pd.Series(WORDS, dtype="category"),
    "category of integers": pd.Series([30, 10, 20, -999, None], dtype="Int64").astype("category"),
    "category of floats": pd.Series([3.0, 1.0, 2.0, 0.0, None], dtype="category"),
    "category of intervals": pd.Series(pd.cut([0.5, 1.5, 2.5, 3.5, np.nan], range(5))),
    "category of periods": pd.Series(DAYS.to_period("M"), dtype="category"),
    "category of times": pd.Series(DAYS, dtype="category"),
    "period": pd.Series(DAYS.to_period("M")),
    "date": pd.Series([day.date() for day in DAYS[:4]] + [None]),
    "time of day": pd.Series([datetime.time(hour, 30) for hour in range(4)] + [None]),
    "seconds": pd.Series(DAYS.floor("s").as_unit("s")),
    "nanoseconds": pd.Series(DAYS.as_unit("ns") + pd.Timedelta(1, "ns")),
    "zoned": pd.Series(DAYS.as_unit("ms").tz_localize("Asia/Tokyo")),
    "duration": pd.Series(pd.to_timedelta([-1, 0, 5, 100, None], "h").as_unit("s")),
}
#: These are also trained with ``categorical=``.
AS_CATEGORIES = ["nullable integer", "boolean", "period", "date", "time of day", "nanoseconds", "zoned", "duration"]
TABLE = pd.DataFrame(COLUMNS | {f"{name} as category": COLUMNS[name] for name in AS_CATEGORIES})
#: These columns stay float32 in records, because as a Python float their -0.1 would not equal the null marker.
NARROW_FLOATS = ["float32", "nullable float"]


def make_rows(choices):
    """Build rows in which each column has its chosen values."""
    columns = {name: TABLE[name].array.take(choices[:, position]) for position, name in enumerate(TABLE)}
    return pd.DataFrame(columns).astype({"object text": object})


def to_arrow(rows):
    labelled = {
        name: rows[name].cat.rename_categories(str) for name in ("category of intervals", "category of periods")
    }
    return pa.Table.from_pandas(rows.assign(sparse=rows["sparse"].to_numpy(), **labelled), preserve_index=False)


def to_polars(rows):
    """Convert the rows, with integers for periods and for durations in seconds, which Polars does not have."""
    table = to_arrow(rows)
    integers = {name: table[name].cast(pa.int64()) for name in ("period", "period as category", "duration as category")}
    return polars.from_arrow(pa.table({name: integers.get(name, table[name]) for name in table.column_names}))


def to_records(rows):
    records = rows.to_dict("records")
    for name in NARROW_FLOATS:
        for record, value in zip(records, rows[name].to_numpy(np.float32, na_value=np.nan), strict=True):
            record[name] = value
    return records


FORMS = {
    "pandas": lambda rows: rows,
    "arrow": to_arrow,
    "polars": to_polars,
    "records": to_records,
    "columns": lambda rows: {name: rows[name] for name in rows},
}


@pytest.fixture(scope="module")
def trained():
    """A model in which every value of every column has an effect of its own."""
    random = np.random.default_rng(0)
    choices = random.integers(0, 5, (2000, TABLE.shape[1]))
    label = random.normal(size=(TABLE.shape[1], 5))[np.arange(TABLE.shape[1]), choices].sum(axis=1)
    categorical = [f"{name} as category" for name in AS_CATEGORIES]
    data = Dataset(make_rows(choices), label=label, categorical=categorical, na_values=[-999, -0.1])
    with local_cluster("cpu", 1) as client:
        booster = daskgbm.train(client, CPU | {"max_depth": 3, "colsample_bytree": 0.2}, data, 150).booster
    assert set(booster.get_score()) == set(TABLE)
    return booster, daskgbm.load(booster)


def predict_in_batch(booster, data):
    return daskgbm.predict(None, booster, data).compute(scheduler="sync").prediction.to_numpy()


def serve(model, rows, batch_rows, convert):
    """Predict the rows in batches, each of which ``convert`` brings into the form under test."""
    batches = (convert(rows[start : start + batch_rows]) for start in range(0, len(rows), batch_rows))
    return np.concatenate([model.predict(batch) for batch in batches])


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32), batch_rows=st.sampled_from([1, 2, 16, 17]) | st.integers(1, 40))
@pytest.mark.slow
def test_every_column_type_gives_the_batch_predictions_in_any_batch_size(trained, form, seed, batch_rows):
    booster, model = trained
    rows = make_rows(np.random.default_rng(seed).integers(0, 5, (batch_rows + 3, TABLE.shape[1])))
    expected = predict_in_batch(booster, rows)
    np.testing.assert_array_equal(serve(model, rows, batch_rows, FORMS[form]), expected)


CELLS = {
    "work": ["Private", "State gov", "None of these", "never seen", "?", "NA", ""],
    "zip": ["10", "20", "20.0", "99", "?", ""],
    "age": ["30", "4.5e1", "-0.5", "?", "NA", ""],
    "paid": ["true", "False", "TRUE", ""],
    "day": ["2024-01-05", "2024-03-01 06:00", "2024-06-01T00:00:00+02:00", "null", ""],
}
PADDING = st.sampled_from(["", " ", "  ", "\t", "\u00a0"])
TEXT_ROWS = st.fixed_dictionaries(
    {name: st.tuples(PADDING, st.sampled_from(cells), PADDING).map("".join) for name, cells in CELLS.items()}
)


@pytest.fixture(scope="module", params=["csv", "parquet"])
def trained_on_padded_text(request, tmp_path_factory):
    """As in the Adult table, each category follows a space. Only the CSV reader trims it."""
    random = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("padded") / f"t.{request.param}"
    values = {
        "work": [" Private", " State gov", "NA"],
        "zip": [10, 20, 30],
        "age": [0, 30, 45],
        "paid": [True, False, False],
        "day": pd.to_datetime(["2024-01-05", "2024-03-01", "2024-06-01"]),
    }
    choices = random.integers(0, 3, (len(values), 600))
    frame = pd.DataFrame({name: np.array(values[name])[chosen] for name, chosen in zip(values, choices, strict=True)})
    frame["y"] = [81, 27, 9, 3, 1] @ choices  # Each combination of values has its own label.
    getattr(frame, f"to_{request.param}")(path, index=False)
    with local_cluster("cpu", 1) as client:
        return daskgbm.train(client, CPU, Dataset(path, label="y", categorical="zip", na_values="?"), 30).booster


@pytest.mark.filterwarnings("ignore:Most")
@settings(max_examples=20)
@given(records=st.lists(TEXT_ROWS, min_size=1, max_size=20), batch_rows=st.sampled_from([1, 3, 20]))
@pytest.mark.slow
def test_text_is_read_like_the_cells_of_a_csv_file(trained_on_padded_text, tmp_path_factory, records, batch_rows):
    booster = trained_on_padded_text
    rows = pd.DataFrame(records)
    path = tmp_path_factory.mktemp("cells") / "t.csv"
    rows.assign(id=1).to_csv(path, index=False)
    expected = predict_in_batch(booster, Dataset(path, delimiter=",", header=True))

    model = daskgbm.load(booster)
    np.testing.assert_array_equal(predict_in_batch(booster, rows), expected)
    for convert in (pd.DataFrame, pa.table, lambda batch: batch.to_dict("records")):
        np.testing.assert_array_equal(serve(model, rows, batch_rows, convert), expected)
    np.testing.assert_array_equal(model.predict(pd.concat([rows] * 17)), np.tile(expected, 17))


def make_rows_with_work(work):
    return pd.DataFrame({"work": work, "zip": 10, "age": 0, "paid": True, "day": pd.Timestamp("2024-01-05")})


@pytest.mark.slow
def test_spaces_around_a_category_do_not_make_it_missing(trained_on_padded_text):
    rows = make_rows_with_work([" Private", "Private", " State gov", "State gov "])
    np.testing.assert_allclose(daskgbm.load(trained_on_padded_text).predict(rows), [0, 0, 81, 81], atol=1)


def test_a_half_precision_number_is_served_without_a_warning(trained_on_padded_text):
    model = daskgbm.load(trained_on_padded_text)
    [record] = make_rows_with_work(["Private"]).to_dict("records")
    with warnings.catch_warnings(action="error"):
        prediction = model.predict(record | {"age": np.float16(30)})
    np.testing.assert_array_equal(prediction, model.predict(record | {"age": 30.0}))


@pytest.mark.parametrize("batch_rows", [1, 4, 12, 60])
def test_mostly_unknown_categories_give_a_warning(trained_on_padded_text, batch_rows):
    model = daskgbm.load(trained_on_padded_text)
    with warnings.catch_warnings(action="error"):
        serve(
            model, make_rows_with_work(["Private", "State gov", "rare", None, "?", ""] * 10), batch_rows, pd.DataFrame
        )
    with pytest.warns(UserWarning, match=r"Most values of 'work'.*it has 'PRIVATE', where training had.*Private"):
        serve(model, make_rows_with_work(["PRIVATE", "PRIVATE", "PRIVATE", "State gov"] * 15), batch_rows, pd.DataFrame)
