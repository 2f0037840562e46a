"""Lazy predictions work like any other Dask DataFrame."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import daskgbm
from tests.helpers import mixed, write

TABLE = mixed(400)
NAMES = ["a", "b", "count"]
X, Y = TABLE[NAMES].to_numpy(), TABLE.y.to_numpy()
BOOSTER = xgboost.train({}, xgboost.DMatrix(X, Y), 3)
EXPECTED = BOOSTER.inplace_predict(X)


@pytest.fixture(autouse=True)
def _compute_on_the_cluster(client):
    with dask.config.set(scheduler=client):
        yield


def assert_close(lazy, expected):
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-5)


@pytest.mark.parametrize("source", ["dask array", "unknown chunks", "dask frame", "numpy", "pandas", "files"])
def test_predictions_become_an_array(client, tmp_path, source):
    data = {
        "dask array": da.from_array(X, chunks=(100, 2)),
        "unknown chunks": dd.from_pandas(TABLE[NAMES], 3).values,
        "dask frame": dd.from_pandas(TABLE[NAMES], 3),
        "numpy": X,
        "pandas": TABLE[NAMES],
        "files": daskgbm.Dataset(write(TABLE[NAMES], tmp_path, 3)),
    }[source]
    frame = daskgbm.predict(client, BOOSTER, data)
    assert_close(frame.prediction.values, EXPECTED)
    assert_close(frame.to_dask_array(lengths=True)[:, 0], EXPECTED)
    assert_close(da.from_array(Y, chunks=70) - frame.prediction.to_dask_array(lengths=True), Y - EXPECTED)


def test_residuals_of_dask_arrays(client):
    both = da.from_array(np.c_[X, Y], chunks=(100, 4))
    predictions = daskgbm.predict(client, BOOSTER, both[:, :3]).prediction
    assert_close(both[:, 3] - predictions, Y - EXPECTED)
    assert_close(predictions - both[:, 3], EXPECTED - Y)


def test_a_kept_column_of_objects(client):
    rows = da.from_array(np.array([[*row, name] for row, name in zip(X, TABLE.city, strict=True)], object), (150, 4))
    found = daskgbm.predict(client, BOOSTER, rows, keep=3).compute()
    assert found["3"].tolist() == TABLE.city.tolist()


def test_an_unsorted_index_and_empty_chunks_are_kept_as_they_are(client):
    backwards = TABLE[NAMES].set_axis(TABLE.index[::-1])
    found = daskgbm.predict(client, BOOSTER, backwards).prediction.compute()
    pd.testing.assert_series_equal(found, pd.Series(EXPECTED, backwards.index, name="prediction"))
    assert_close(daskgbm.predict(client, BOOSTER, da.from_array(X, chunks=((150, 0, 250, 0), 3))).prediction, EXPECTED)


def test_a_few_columns_of_parquet_files(client, tmp_path):
    """Dask merges partitions when it reads few columns, and so the manual asks for optimize()."""
    frame = dd.read_parquet(write(TABLE.assign(**{f"spare{i}": Y for i in range(9)}), tmp_path, 4))
    predictions = daskgbm.predict(client, BOOSTER, frame[NAMES]).prediction
    assert_close(frame.assign(score=predictions).score, EXPECTED)
    assert_close(frame.y - predictions, Y - EXPECTED)
    assert_close(predictions.optimize().to_dask_array(lengths=True), EXPECTED)
