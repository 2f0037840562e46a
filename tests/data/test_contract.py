"""The same table gives plain XGBoost's model, and the same predictions, from every kind of source."""

import gzip

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost

import daskgbm
from daskgbm import Dataset
from tests.helpers import CPU, assert_same_predictions, features, mixed, plain, write

PARAMS = {"max_depth": 4, "min_child_weight": 20}


def sparse(x):
    rows, columns = np.nonzero(~np.isnan(x))
    return scipy.sparse.csr_matrix((x[rows, columns], (rows, columns)), x.shape)


def csv(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    return Dataset(folder / "t.csv", label="y", weight="w")


def libsvm(frame, folder):
    lines = [
        f"{y}:{w} " + " ".join(f"{i}:{value}" for i, value in enumerate(row) if not np.isnan(value)) + "\n"
        for row, y, w in zip(numbers(frame).tolist(), frame.y, frame.w, strict=True)
    ]
    (folder / "1.txt").write_text("".join(lines[:700]))
    (folder / "2.txt.gz").write_bytes(gzip.compress("".join(lines[700:]).encode()))
    return Dataset(folder)


def numbers(frame):
    return features(frame, "w").to_numpy(float)


def lazy(frame, partitions=5):
    return dd.from_pandas(frame, npartitions=partitions)


def apart(frame, folder):
    whole = dd.read_parquet(write(frame, folder, 8))
    return Dataset(whole[[name for name in frame if name not in "yw"]], label=whole.y, weight=whole.w)


def with_unknown_categories_and_empty_partitions(frame, folder):
    ordered = frame.assign(part=np.repeat([0, 2, 3], len(frame) // 3))
    whole = dd.from_map(lambda part: ordered[ordered.part == part], range(5))
    if "city" in frame:
        whole["city"] = whole.city.astype("category")
    return Dataset(whole, label="y", weight="w", exclude="part")


NAMED = {
    "parquet": lambda frame, folder: Dataset(write(frame, folder, 3), label="y", weight="w"),
    "csv": csv,
    "pandas": lambda frame, _: Dataset(features(frame, "w"), label=frame.y, weight=frame.w.tolist()),
    "polars": lambda frame, _: Dataset(polars.from_pandas(frame), label="y", weight="w"),
    "arrow": lambda frame, _: Dataset(pa.table(frame).drop_columns("y"), label=pa.array(frame.y), weight="w"),
    "dask frame": lambda frame, _: Dataset(lazy(frame), label="y", weight="w"),
    "dask X and y": apart,
    "dask X and y cut differently": lambda frame, _: Dataset(
        lazy(frame.drop(columns=["y", "w"]), 4), label=lazy(frame.y, 7), weight=frame.w.to_numpy()
    ),
    "dask with gaps": with_unknown_categories_and_empty_partitions,
}
UNNAMED = {
    "libsvm": libsvm,
    "numpy": lambda frame, _: Dataset(numbers(frame), label=frame.y.to_numpy(), weight=frame.w),
    "scipy": lambda frame, _: Dataset(sparse(numbers(frame)).tocsc(), label=frame.y, weight=frame.w),
    "dask array": lambda frame, _: Dataset(
        da.from_array(numbers(frame), (400, 3)), label=da.from_array(frame.y.to_numpy(), 170), weight=frame.w.to_numpy()
    ),
    "dask array of unknown length": lambda frame, _: Dataset(
        lazy(features(frame, "w").astype(float)).to_dask_array(), label=lazy(frame.y, 3).to_dask_array(), weight=frame.w
    ),
    "dask array of sparse blocks": lambda frame, _: Dataset(
        da.from_array(numbers(frame), (400, -1)).map_blocks(sparse, meta=scipy.sparse.csr_matrix((0, 0))),
        label=frame.y.to_numpy(),
        weight=frame.w.to_numpy(),
    ),
}


@pytest.mark.parametrize("source", [*NAMED, *UNNAMED])
def test_the_same_table_gives_the_same_model(trio, tmp_path, source):
    frame = mixed(1500).assign(w=np.arange(1500) % 3 + 1.0)
    frame = frame if source in NAMED else frame.drop(columns="city")
    data, expected = (NAMED | UNNAMED)[source](frame, tmp_path), plain(PARAMS, frame, 5, "w")
    result = daskgbm.train(trio, PARAMS | CPU, data, 5, evals=[(data, "train")])
    rows = features(frame, "w")
    assert result.booster.feature_names == (list(rows) if source in NAMED else None)
    prepared_state = xgboost.DMatrix(rows if source in NAMED else numbers(frame), enable_categorical=True)
    np.testing.assert_allclose(result.booster.predict(prepared_state), expected.inplace_predict(rows), atol=1e-5)
    assert [worker.rows for worker in result.plan.workers] == pytest.approx([500] * 3, abs=50)
    true = np.average((expected.inplace_predict(rows) - frame.y) ** 2, weights=frame.w) ** 0.5
    assert result.history["train"]["rmse"][-1] == pytest.approx(true, rel=1e-5)
    predicted = daskgbm.predict(trio, result, data).compute()
    np.testing.assert_allclose(predicted.prediction, expected.inplace_predict(rows), atol=1e-5)


def test_pandas_own_column_types(client):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            7: pd.Categorical(random.choice([30, 10, 20], 900), [30, 10, 20, 99]),
            "nullable": pd.array(random.choice([1, 2, None], 900), "Int64"),
            "thin": pd.arrays.SparseArray(random.choice([0.0, 1.5], 900), fill_value=0.0),
        }
    )
    y = (frame[7] == 10) * 3 + frame.nullable.isna() + np.asarray(frame.thin) + random.normal(size=900)
    result = daskgbm.train(client, PARAMS | CPU, Dataset(frame.assign(junk=object()), label=y, exclude="junk"), 5)
    rows = frame.assign(thin=np.asarray(frame.thin))
    expected = xgboost.train(PARAMS, xgboost.DMatrix(rows, y, enable_categorical=True), 5)
    assert result.booster.feature_types == ["c", "float", "float"]
    rows[7] = rows[7].cat.remove_unused_categories()
    assert_same_predictions(result.booster, expected, rows)
