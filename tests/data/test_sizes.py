"""Reading takes memory and calls in proportion to the rows, however many files there are and however long text is."""

import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from daskgbm import InputError
from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.splits import PIECE_BYTES
from daskgbm.data.formats import parquet
from daskgbm.data.pieces import conversion
from daskgbm.data.roles import training_roles
from daskgbm.encoding.layout import Feature
from daskgbm.ingest.known_categories import RecodedShard
from daskgbm.streaming.spill import Spill
from tests.helpers import open_source, read_source

FILES = 60
COLUMNS = 40


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    """A Hive folder for each of many files of two rows."""
    root = tmp_path_factory.mktemp("small")
    for part in range(FILES):
        columns = {f"a long name of column {index}": [2 * part, 2 * part + 1] for index in range(COLUMNS)}
        (root / f"part={part}").mkdir()
        pq.write_table(pa.table(columns | {"city": [f"c{part % 7}", None]}), root / f"part={part}" / "0.parquet")
    return root


def make_text(rows, length, distinct=None):
    return pa.array([f"row {row % (distinct or rows)} ".ljust(length, "x") for row in range(rows)])


def count_calls(monkeypatch, module, name):
    calls = []
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(1) or function(*arguments))
    return calls


def test_files_share_one_schema_even_if_they_were_pickled_apart(small_files):
    source = open_source(small_files)
    assert len(pickle.dumps(source)) < 500 * FILES
    copies = [pickle.loads(pickle.dumps(table)) for table in source.tables.values()]
    assert len({id(table.columns) for table in copies}) == 1


def test_footers_are_not_searched_for_empty_columns_if_the_files_agree(small_files, monkeypatch):
    calls = count_calls(monkeypatch, parquet, "find_empty_columns")
    assert open_source(small_files).kind("city") is Kind.CATEGORY
    assert not calls


def test_small_files_are_converted_and_held_together(small_files, monkeypatch):
    source = open_source(small_files)
    calls = count_calls(monkeypatch, conversion, "convert_column")
    kinds = {name: source.kind(name) for name in [*source.stored_columns, "part"]}

    (batch,) = iter_batches(source.read(kinds), 1000)

    assert len(calls) == len(kinds)
    assert batch.table["city"].num_chunks == 1
    assert batch.row_ranges == tuple((split, 0, 2) for split in range(FILES))
    assert batch.table.column(0).to_pylist() == list(range(2 * FILES))
    assert batch.table["part"].to_pylist() == np.repeat(range(FILES), 2).tolist()
    assert batch.table["city"].to_pylist()[::2] == [f"c{part % 7}" for part in range(FILES)]


def test_a_bad_value_among_small_files_is_traced_to_its_file(tmp_path):
    for part, value in enumerate([1.0, 2.0, np.inf, 3.0]):
        pq.write_table(pa.table({"x": [value]}), tmp_path / f"{part}.parquet")
    with pytest.raises(InputError, match=r"2\.parquet holds inf"):
        read_source(open_source(tmp_path))


def test_small_pieces_whose_dictionaries_cannot_be_merged_stay_apart(tmp_path):
    for part in range(3):
        values = pa.array([f"{part}-{code}" for code in range(100)])
        codes = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), values)
        pq.write_table(pa.table({"x": codes}), tmp_path / f"{part}.parquet")
    (batch,) = iter_batches(open_source(tmp_path).read({}, ["x"]), 1000)
    assert batch.table["x"].to_pylist() == [f"{part}-{code}" for part in range(3) for code in range(100)]


@pytest.mark.parametrize("distinct", [3, None])
@pytest.mark.parametrize("is_kept", [True, False])
def test_long_text_is_decoded_in_small_batches(tmp_path, monkeypatch, distinct, is_kept):
    text = make_text(2400, 10_000, distinct)
    pq.write_table(pa.table({"text": text}), tmp_path / "t.parquet")
    source = open_source(tmp_path)
    sizes = []
    slice_rows = parquet.slice_rows
    monkeypatch.setattr(
        parquet, "slice_rows", lambda batch, *rows: sizes.append(batch.nbytes) or slice_rows(batch, *rows)
    )

    pieces = source.read({}, ["text"]) if is_kept else source.read({"text": Kind.CATEGORY})
    batches = list(iter_batches(pieces, 10**6, max_bytes=PIECE_BYTES))

    assert 0 < max(sizes) <= PIECE_BYTES
    assert len(sizes) < 20  # The batches grow after the first, small one.
    assert max(batch.table.nbytes for batch in batches) <= PIECE_BYTES
    assert pa.concat_tables(batch.table for batch in batches)["text"].cast(pa.string()).combine_chunks() == text


def test_the_decoder_counts_long_text_unless_it_is_excluded(tmp_path):
    pq.write_table(pa.table({"x": np.arange(1200), "text": make_text(1200, 10_000)}), tmp_path / "t.parquet")
    assert 2 * open_source(tmp_path).tables[0].decoder_bytes > 1024 * 10_000
    assert open_source(tmp_path, exclude="text").tables[0].decoder_bytes < 2**20


def test_a_piece_has_no_more_categories_than_rows(tmp_path):
    text = make_text(20_000, 20)
    pq.write_table(pa.table({"text": text}), tmp_path / "t.parquet")
    pieces = list(open_source(tmp_path).read({"text": Kind.CATEGORY}))
    assert sum(len(piece.rows["text"].dictionary) for piece in pieces) == len(text)
    assert pa.concat_arrays([piece.rows["text"].cast(pa.string()) for piece in pieces]) == text


def test_the_rows_for_a_matrix_let_go_of_their_text(tmp_path):
    text = make_text(2000, 1000)
    pyarrow.csv.write_csv(pa.table({"text": text, "y": np.arange(2000)}), tmp_path / "t.csv")
    source = open_source(tmp_path / "t.csv", label="y")
    feature = Feature("text", Kind.CATEGORY, (text[7].as_py(), text[1500].as_py()), capped=True)
    shard = RecodedShard(0, source, training_roles(source), features=(feature,))
    spill = Spill(tmp_path, 0)
    try:
        assert sum(len(piece.rows) for piece in shard.read(spill)) == 2000
        allocated_before = pa.total_allocated_bytes()
        tracemalloc.start()  # The spill reads into NumPy's memory, which Arrow does not count.
        pieces = list(shard.read(spill))
        held_bytes = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - allocated_before
    finally:
        tracemalloc.stop()
        spill.close()

    assert held_bytes < text.nbytes / 4
    codes = pa.concat_arrays([feature.codes(piece.rows["text"]) for piece in pieces]).to_pylist()
    assert {row: code for row, code in enumerate(codes) if code is not None} == {7: 0, 1500: 1}
