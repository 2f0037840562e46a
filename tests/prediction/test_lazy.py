"""Lazy predictions work like any other Dask DataFrame."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from tests.helpers import mixed_table, write_parquet

TABLE = mixed_table(400)
FEATURES = ["a", "b", "count"]
X = TABLE[FEATURES].to_numpy()
Y = TABLE.y.to_numpy()
BOOSTER = xgboost.train({}, xgboost.DMatrix(X, Y), 3)
EXPECTED = BOOSTER.inplace_predict(X)


@pytest.fixture(autouse=True)
def _compute_on_the_cluster(client):
    with dask.config.set(scheduler=client):
        yield


def assert_close(lazy, expected):
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-5)


@pytest.mark.parametrize("source", ["dask array", "unknown chunks", "dask frame", "numpy", "pandas", "files"])
@pytest.mark.slow
def test_predictions_can_be_converted_to_a_dask_array(client, tmp_path, source):
    data = {
        "dask array": da.from_array(X, chunks=(100, 2)),
        "unknown chunks": dd.from_pandas(TABLE[FEATURES], 3).values,
        "dask frame": dd.from_pandas(TABLE[FEATURES], 3),
        "numpy": X,
        "pandas": TABLE[FEATURES],
        "files": daskgbm.Dataset(write_parquet(TABLE[FEATURES], tmp_path, 3)),
    }[source]
    frame = daskgbm.predict(client, BOOSTER, data)
    assert_close(frame.prediction.values, EXPECTED)
    assert_close(frame.to_dask_array(lengths=True)[:, 0], EXPECTED)
    assert_close(da.from_array(Y, chunks=70) - frame.prediction.to_dask_array(lengths=True), Y - EXPECTED)


def test_predictions_can_be_subtracted_from_a_dask_array(client):
    table = da.from_array(np.c_[X, Y], chunks=(100, 4))
    predictions = daskgbm.predict(client, BOOSTER, table[:, :3]).prediction
    assert_close(table[:, 3] - predictions, Y - EXPECTED)
    assert_close(predictions - table[:, 3], EXPECTED - Y)


def test_a_kept_column_of_an_object_array_keeps_its_values(client):
    cells = np.array([[*row, city] for row, city in zip(X, TABLE.city, strict=True)], object)
    rows = da.from_array(cells, chunks=(150, 4))
    scored = daskgbm.predict(client, BOOSTER, rows, keep=3).compute()
    assert scored["3"].tolist() == TABLE.city.tolist()


def test_an_unsorted_index_and_empty_chunks_are_kept_as_they_are(client):
    backwards = TABLE[FEATURES].set_axis(TABLE.index[::-1])
    scored = daskgbm.predict(client, BOOSTER, backwards).prediction.compute()
    pd.testing.assert_series_equal(scored, pd.Series(EXPECTED, backwards.index, name="prediction"))

    with_empty_chunks = da.from_array(X, chunks=((150, 0, 250, 0), 3))
    assert_close(daskgbm.predict(client, BOOSTER, with_empty_chunks).prediction, EXPECTED)


def test_predictions_for_a_few_columns_of_parquet_files_line_up_with_the_rows(client, tmp_path):
    """Dask merges partitions when it reads few columns, and so the manual asks for optimize()."""
    wide_table = TABLE.assign(**{f"spare{i}": Y for i in range(9)})
    frame = dd.read_parquet(write_parquet(wide_table, tmp_path, 4))
    predictions = daskgbm.predict(client, BOOSTER, frame[FEATURES]).prediction
    assert_close(frame.assign(score=predictions).score, EXPECTED)
    assert_close(frame.y - predictions, Y - EXPECTED)
    assert_close(predictions.optimize().to_dask_array(lengths=True), EXPECTED)
