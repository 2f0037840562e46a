"""A stored pandas index is not a feature, whatever its name, unless the user or an existing model wants it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskgbm
from daskgbm import Dataset
from daskgbm.data.roles import training_roles
from tests.helpers import CPU, assert_same_predictions, open_source, train_plain

FRAME = pd.DataFrame({"index": np.arange(60) ** 2, "x": np.arange(60) % 7, "y": np.arange(60) // 20})


def list_features(path, **options):
    return list(training_roles(open_source(path, label="y", **options)).features)


@pytest.mark.parametrize("index", [["index"], ["index", "level"], ["index", "y"]])
def test_the_features_are_the_columns_that_pandas_reads(tmp_path, notices, index):
    path = tmp_path / "t.parquet"
    FRAME.assign(level="a").set_index(index).to_parquet(path)
    assert list_features(path) == [name for name in pd.read_parquet(path) if name != "y"]
    assert "Leaving out 'index'" in notices.getvalue()
    assert list_features(path, features=["x", "index"]) == ["x", "index"]


def test_an_index_with_a_feature_weight_is_a_feature(tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.set_index("index").to_parquet(path)
    assert list_features(path, feature_weights={"index": 2}) == ["x", "index"]


def test_a_column_that_is_merely_called_index_is_a_feature(tmp_path, notices):
    FRAME.to_parquet(tmp_path / "1.parquet")
    pq.write_table(pa.table(FRAME).replace_schema_metadata({"pandas": "not JSON"}), tmp_path / "2.parquet")
    assert list_features(tmp_path) == ["index", "x"]
    assert not notices.getvalue()


def test_an_index_that_only_some_files_store_is_left_out(tmp_path):
    FRAME.drop(columns="index").to_parquet(tmp_path / "1.parquet")
    FRAME.set_index("index").to_parquet(tmp_path / "2.parquet")
    assert list_features(tmp_path) == ["x"]


@pytest.mark.parametrize("name", ["index", None])
def test_the_index_of_an_arrow_table_is_left_out(client, name):
    table = pa.Table.from_pandas(FRAME.set_index("index").rename_axis(name))
    assert daskgbm.train(client, CPU, Dataset(table, label="y"), 1).booster.feature_names == ["x"]


def test_a_run_that_learned_from_the_index_resumes_predicts_and_is_continued(client, tmp_path):
    """Version 0.1.0 trained the stored run for two rounds."""
    stored = shutil.copytree(Path(__file__).parent / "index-run", tmp_path / "stored")
    data = Dataset(stored / "t.parquet", label="y")
    rows = FRAME[["x", "index"]]
    expected = train_plain({}, FRAME[["x", "index", "y"]], 4)

    continued = daskgbm.train(client, CPU, data, 2, xgb_model=stored / "run")
    resumed = daskgbm.train(client, CPU, data, 4, out=stored / "run")

    for result in (continued, resumed):
        assert_same_predictions(result.booster, expected, rows)
        predictions = daskgbm.predict(client, result, data).compute().prediction
        np.testing.assert_allclose(predictions, expected.inplace_predict(rows), atol=1e-5)
