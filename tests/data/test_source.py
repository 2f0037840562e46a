"""A dataset's files are read as one table, with every row once and in order."""

import datetime
import decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskgbm import Dataset, InputError
from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import Kind
from daskgbm.data.roles import training_roles
from tests.helpers import open_source, read_source


def write_parquet(path, row_group_size=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


@settings(max_examples=40)
@given(
    files=st.lists(st.tuples(st.integers(0, 3000), st.integers(20, 4000), st.booleans()), min_size=1, max_size=5),
    readers=st.integers(1, 9),
)
@pytest.mark.slow
def test_every_row_is_read_once_and_in_order(tmp_path_factory, files, readers):
    folder = tmp_path_factory.mktemp("rows")
    write_parquet(folder / "0.parquet", id=[0], z=[0])
    total_rows = 1
    for number, (rows, row_group_size, is_csv) in enumerate(files, 1):
        ids = np.arange(total_rows, total_rows + rows)
        total_rows += rows
        if is_csv:
            pd.DataFrame({"id": ids, "z": ids}).to_csv(folder / f"{number}.csv", index=False)
        else:
            write_parquet(folder / f"{number}.parquet", row_group_size, id=ids, z=ids)

    assert read_source(open_source(folder), readers)["id"].to_pylist() == list(range(total_rows))


def test_one_large_row_group_is_cut_into_small_splits(tmp_path):
    source = open_source(write_parquet(tmp_path / "one.parquet", id=np.arange(100_000)))
    assert max(split.rows for split in source.splits) < 1000


def test_a_thousand_tiny_files_become_a_few_batches(tmp_path):
    for i in range(1000):
        write_parquet(tmp_path / f"part-{i}.parquet", id=[2 * i, 2 * i + 1])
    batches = list(iter_batches(open_source(tmp_path).read({"id": Kind.NUMBER}), 900))
    assert [batch.table.num_rows for batch in batches] == [900, 900, 200]
    assert pa.concat_tables(batch.table for batch in batches)["id"].to_pylist() == list(range(2000))
    assert len(set(np.concatenate([batch.row_ids() for batch in batches]))) == 2000


def test_inputs_keep_their_order_and_hidden_or_empty_files_are_skipped(tmp_path):
    for name, value in [("b/part-10", 10), ("b/part-2", 2), ("a[1]/x", 1), ("b/_temporary/x", -1), ("b/.x", -1)]:
        write_parquet(tmp_path / name, id=[value])
    (tmp_path / "b/_SUCCESS").write_text("done")
    (tmp_path / "b/empty.parquet").touch()
    write_parquet(tmp_path / "b/no-rows.parquet", other=pa.array([], pa.int8()))
    assert read_source(open_source([tmp_path / "b", tmp_path / "a[1]"]))["id"].to_pylist() == [2, 10, 1]
    assert read_source(open_source(tmp_path / "b/*"))["id"].to_pylist() == [2, 10]


def test_columns_are_matched_by_name_and_their_types_are_widened(tmp_path):
    write_parquet(tmp_path / "1.parquet", a=pa.array([1], pa.int8()), b=[True], c=pa.nulls(1))
    write_parquet(tmp_path / "2.parquet", c=["x"], b=[0.5], a=[2.5])
    assert read_source(open_source(tmp_path)).to_pydict() == {"a": [1, 2.5], "b": [1, 0.5], "c": [None, "x"]}


def test_each_arrow_type_is_read_as_a_number_or_a_category(tmp_path):
    noon = datetime.datetime(1970, 1, 3, 12, tzinfo=datetime.UTC)
    path = write_parquet(
        tmp_path / "t.parquet",
        decimal=[decimal.Decimal("1.25"), None],
        half=pa.array([np.float16(1.5), None], pa.float16()),
        huge=pa.array([2**63, None], pa.uint64()),
        date=[noon.date(), None],
        zoned=pa.array([noon, None], pa.timestamp("ns", "Asia/Tokyo")),
        duration=[datetime.timedelta(hours=6), None],
        binary=[b"abc", None],
        dictionary=pa.array(["x", None]).dictionary_encode(),
    )
    # Dates and durations are read as days.
    expected = (1.25, 1.5, 2.0**63, 2, 2.5, 0.25, "abc", "x")
    assert [column.to_pylist() for column in read_source(open_source(path))] == [[value, None] for value in expected]


def test_hive_keys_are_columns_and_date_keys_are_features_only_on_request(tmp_path):
    root = tmp_path / "run=7"
    write_parquet(root / "day=2024-01-01/month=2/city=S%C3%A3o Paulo/0.parquet", y=[1])
    write_parquet(root / "day=2024-01-01/month=10/city=__HIVE_DEFAULT_PARTITION__/0.parquet", y=[2])
    source = open_source(root, label="y")
    assert read_source(source).select(["month", "city"]).to_pydict() == {"month": [2, 10], "city": ["São Paulo", None]}
    assert training_roles(source).features == {"month": Kind.NUMBER, "city": Kind.CATEGORY}
    assert training_roles(open_source(root, label="y", features=["day"])).features == {"day": Kind.TIME}


def test_an_unnamed_pandas_index_is_not_a_feature(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [4, 5, 6]}, index=[9, 2, 4])
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    for name in ("t.parquet", "t.csv"):
        assert list(training_roles(open_source(tmp_path / name, label="y")).features) == ["x"]


@pytest.mark.parametrize(
    ("second_file", "message"),
    [
        ({"y": [1]}, r"2\.parquet lacks the feature 'x'"),
        ({"x": [1], "y": [1], "z": [1]}, r"1\.parquet lacks the feature 'z'"),
        ({"x": ["a"], "y": [1]}, r"'x' is of kind number in .*1\.parquet but category in .*2\.parquet"),
        ({"x": [1e39], "y": [1]}, r"'x' of .*2\.parquet holds 1e\+39"),
    ],
)
def test_files_that_disagree_are_named(tmp_path, second_file, message):
    write_parquet(tmp_path / "1.parquet", x=[1], y=[1])
    write_parquet(tmp_path / "2.parquet", **second_file)
    source = open_source(tmp_path, label="y")
    with pytest.raises(InputError, match=message):
        list(source.read(training_roles(source).column_kinds))


def test_a_file_named_twice_is_refused(tmp_path):
    path = write_parquet(tmp_path / "1.parquet", x=[1])
    with pytest.raises(InputError, match="named twice"):
        open_source([tmp_path, path])
    (tmp_path / "latest.parquet").symlink_to(path)
    with pytest.raises(InputError, match="named twice"):
        open_source(tmp_path)


def test_the_same_path_in_two_stores_is_two_files(tmp_path):
    path = write_parquet(tmp_path / "1.parquet", x=[1])
    fsspec.filesystem("memory").pipe(str(path), path.read_bytes())
    source = open_source([path, f"memory://{path}"])
    assert len({table.file.relative for table in source.tables.values()}) == read_source(source).num_rows == 2


def test_a_delta_table_is_refused(tmp_path):
    write_parquet(tmp_path / "1.parquet", x=[1])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="also holds deleted rows"):
        open_source(tmp_path)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text_is_read(tmp_path, encoding):
    columns = {"k": ["ab", "ac", None]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", use_dictionary=False, column_encoding={"k": encoding})
    assert read_source(open_source(tmp_path)).to_pydict() == columns


def test_creating_a_dataset_reads_nothing():
    assert repr(Dataset("/nowhere/*.parquet", label=0)) == "Dataset('/nowhere/*.parquet', label='0')"


def test_a_dataset_refuses_data_of_an_unsupported_type():
    with pytest.raises(InputError, match="not this dict"):
        Dataset({"a": [1]})
