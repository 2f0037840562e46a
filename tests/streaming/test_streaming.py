"""Reading ahead, spilling, loading batches, placeholders, and giving memory back."""

import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskgbm import InputError
from daskgbm.data.batches import iter_batches
from daskgbm.data.roles import training_roles
from daskgbm.devices.cpu import Device
from daskgbm.devices.vram import VramMonitor
from daskgbm.encoding.bins import build_reference
from daskgbm.encoding.blocks import widen
from daskgbm.encoding.build_layout import build_layout
from daskgbm.encoding.packing import Packing
from daskgbm.planning.tier_config import TierConfig
from daskgbm.streaming import cudf_parquet
from daskgbm.streaming.loader import BatchLoader, DatasetShard
from daskgbm.streaming.matrix import build_matrix, placeholder_is_safe
from daskgbm.streaming.page_file import PageFile
from daskgbm.streaming.placeholders import Placeholder
from daskgbm.streaming.prefetch import prefetch
from daskgbm.streaming.spill import Spill
from daskgbm.streaming.spill_file import BatchSpillFile
from daskgbm.survey.survey import Survey
from tests.helpers import mixed_table, open_source, write_parquet


def survey_files(path, **options):
    """Return the files at ``path`` as one shard, and the layout that their survey gives."""
    source = open_source(path, label="y", **options)
    roles = training_roles(source)
    survey = Survey.for_training(source, roles, 256)
    survey.fill(iter_batches(source.read(roles.column_kinds), 1000), 1, lambda rows: None)
    return DatasetShard(0, source, roles), build_layout(survey, frozenset(source.spec.categorical), None, frozenset())


def make_loader(shard, layout, rows, batch_rows, device=None, **options):
    return BatchLoader(shard, rows, Packing.plain(layout), batch_rows, device or Device(), None, **options)


def concatenate_features(batches):
    return np.concatenate([batch.features for batch in batches])


def decode_with_pandas(source, layout, row_ranges):
    """Do what `cudf_parquet.decode` does, with pandas in place of cuDF."""
    file_ranges = cudf_parquet.locate_row_ranges(source, row_ranges)
    frame = pd.concat(pd.read_parquet(url).iloc[start : start + rows] for url, start, rows in file_ranges)
    columns = [cudf_parquet.encode_column(frame[feature.name], feature, pd) for feature in layout.features]
    return np.column_stack(columns)


def test_prefetch_works_ahead_of_the_consumer_and_stops_at_its_budget():
    produced = []

    def produce():
        for item in range(100):
            produced.append(item)
            yield item

    ahead = prefetch(produce(), lambda item: 10, budget=30)
    assert next(ahead) == 0
    while len(produced) < 4:
        time.sleep(0.01)
    time.sleep(0.2)
    assert produced == [0, 1, 2, 3]

    ahead.close()
    assert "daskgbm-read-ahead" not in [thread.name for thread in threading.enumerate()]


def test_prefetch_raises_an_error_after_the_items_before_it():
    ahead = prefetch((1 / i for i in (1, 2, 0)), lambda item: 10**9, budget=1)
    assert [next(ahead), next(ahead)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(ahead)


@pytest.mark.parametrize("memory_budget", [0, 50_000, 10**9])
def test_a_spill_replays_a_costly_source_without_reading_it_again(tmp_path, memory_budget):
    path = tmp_path / "t.csv"
    mixed_table().to_csv(path, index=False)
    shard, _ = survey_files(path)
    spill = Spill(tmp_path, memory_budget)
    first = list(shard.read(spill))
    path.unlink()
    assert list(shard.read(spill)) == first
    spill.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_room", [True, False])
def test_a_spill_leaves_memory_and_keeps_the_splits_for_which_the_disk_has_room(tmp_path, monkeypatch, has_room):
    monkeypatch.setattr("daskgbm.streaming.spill_file.SPARE_DISK_BYTES", 0 if has_room else 2**62)
    mixed_table().to_csv(tmp_path / "t.csv", index=False)
    shard, _ = survey_files(tmp_path / "t.csv")
    expected = [piece.rows.to_pydict() for piece in shard.read(None)]
    with closing(Spill(tmp_path, 50_000)) as spill:
        assert sum(1 for _ in shard.read(spill)) == len(expected)
        bytes_before = pa.total_allocated_bytes()
        spill.move_to_disk()

        assert bytes_before - pa.total_allocated_bytes() > 45_000
        assert spill.list_splits()
        assert (len(spill.list_splits()) == len(shard.source.splits)) == has_room
        assert [piece.rows.to_pydict() for piece in shard.read(spill)] == expected


def test_scratch_files_survive_system_calls_that_transfer_only_a_part(tmp_path, monkeypatch):
    def limit_to_100_bytes(system_call):
        return lambda descriptor, buffers, position: system_call(descriptor, [buffers[0][:100]], position)

    monkeypatch.setattr(os, "preadv", limit_to_100_bytes(os.preadv))
    monkeypatch.setattr(os, "pwritev", limit_to_100_bytes(os.pwritev))
    values = np.arange(1000)

    with closing(PageFile(tmp_path)) as pages:
        pages.append(values)
        np.testing.assert_array_equal(pages[0], values)

    batch = pa.record_batch({"values": values})
    with closing(BatchSpillFile(tmp_path, 0)) as spill_file:
        assert pa.ipc.open_stream(spill_file.get(spill_file.put(batch))).read_next_batch() == batch


def test_a_loader_replays_even_batches_of_the_labelled_rows(tmp_path):
    frame = mixed_table(1000)
    frame.loc[::10, "y"] = np.nan
    shard, layout = survey_files(write_parquet(frame, tmp_path, 7))
    loader = make_loader(shard, layout, rows=900, batch_rows=400)

    labelled = frame.dropna(subset="y")
    expected = labelled.assign(city=labelled.city.astype("category").cat.codes).drop(columns="y").to_numpy(np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(concatenate_features(loader), expected)
        assert [len(batch.label) for batch in loader] == [300, 300, 300]


def test_a_file_that_changes_after_the_survey_is_noticed(tmp_path):
    shard, layout = survey_files(write_parquet(mixed_table(1000), tmp_path))
    for changed in (mixed_table(1001), mixed_table(1000).assign(y=lambda frame: frame.y.where(frame.flag))):
        write_parquet(changed, tmp_path)
        with pytest.raises(InputError, match="changed while it was being read"):
            list(make_loader(shard, layout, rows=1000, batch_rows=400))


def test_the_cudf_decoder_gives_arrows_values_with_pandas_in_place_of_cudf(tmp_path):
    """This says nothing about cuDF itself, which tests/gpu covers."""
    frame = mixed_table(500).assign(at=pd.date_range("2020-01-01", periods=500, freq="7h"))
    frame.loc[3, ["city", "at"]] = None
    shard, layout = survey_files(write_parquet(frame, tmp_path, 2))
    for batch in iter_batches(shard.read(None), 300):
        assert len(list(cudf_parquet.locate_row_ranges(shard.source, batch.row_ranges))) <= 2
        decoded = decode_with_pandas(shard.source, layout, batch.row_ranges)
        np.testing.assert_array_equal(decoded, widen(layout.encode(batch.table)))


def test_blocks_are_compact(tmp_path):
    shard, layout = survey_files(write_parquet(mixed_table(100), tmp_path))
    blocks = layout.encode(pa.Table.from_batches(piece.rows for piece in shard.read(None)))
    assert sum(block.values.nbytes for block in blocks) == 100 * (3 * 4 + 1 + 1)


@pytest.mark.slow
def test_a_thread_that_has_read_nothing_gives_back_what_arrow_and_malloc_have_freed():
    program = """import threading, psutil, pyarrow as pa
from daskgbm.devices.cpu import Device
def mib_after(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return psutil.Process().memory_info().rss >> 20
before = mib_after(lambda: None)
kept = []
mib_after(lambda: [pa.repeat(1, 2**17) for _ in range(300)])
mib_after(lambda: kept.append([b"x" * (2**16 + n) for n in range(4000)][-1]))
print(mib_after(Device().trim) - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 100


def test_the_vram_monitor_keeps_the_highest_use_that_it_saw():
    readings = [900, 400, 700]

    def read_free_bytes():
        return readings.pop(0) if readings else 1000

    with VramMonitor(read_free_bytes, free_when_planned=1000) as monitor:
        while readings:
            time.sleep(0.01)
    assert monitor.peak_bytes == 600


@pytest.mark.parametrize(("rows", "batch_rows"), [(1000, 400), (2, 1), (2, 400)])
def test_placeholders_have_the_batches_shapes_a_complete_row_and_one_missing_value(tmp_path, rows, batch_rows):
    shard, layout = survey_files(write_parquet(mixed_table(rows), tmp_path))
    loader = make_loader(shard, layout, rows, batch_rows)
    shapes = [batch.features.shape for batch in loader]
    for kind, missing_count in ((Placeholder.DENSE, 0), (Placeholder.FULL_ROWS, 1)):
        placeholders = [batch.features for batch in loader.iter_placeholders(kind)]
        assert [values.shape for values in placeholders] == shapes
        assert np.isnan(np.concatenate(placeholders)).sum() == missing_count


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_this_xgboost_takes_placeholders_on_the_cpu(tmp_path, tier):
    assert placeholder_is_safe(Placeholder.DENSE, Device(), TierConfig(tier, 32), tmp_path)


def test_an_empty_shard_is_not_paged(tmp_path):
    """On a GPU, XGBoost's paged matrix of no rows fails its own check."""
    shard, layout = survey_files(write_parquet(mixed_table(100), tmp_path))
    packing = Packing.plain(layout)
    ref = build_reference([np.arange(6, dtype=np.float32)] * len(packing.columns), packing, 256)

    kinds_and_rows = []
    for splits, rows in ((range(len(shard.source.splits)), 100), ([], 0)):
        loader = BatchLoader(shard.select_splits(splits), rows, packing, 40, Device(), None)
        matrix = build_matrix(loader, ref, 256, TierConfig("disk", 40), tmp_path / f"cache-{rows}", lambda rows: None)
        kinds_and_rows.append((type(matrix).__name__, matrix.num_row()))
    assert kinds_and_rows == [("ExtMemQuantileDMatrix", 100), ("QuantileDMatrix", 0)]


def test_several_encoding_threads_give_the_same_batches_and_end_with_the_pass(tmp_path):
    shard, layout = survey_files(write_parquet(mixed_table(1000), tmp_path, 3))
    serial = make_loader(shard, layout, rows=1000, batch_rows=90)
    threaded = make_loader(shard, layout, rows=1000, batch_rows=90, encoding_threads=4)
    np.testing.assert_array_equal(concatenate_features(serial), concatenate_features(threaded))

    abandoned = iter(threaded)
    next(abandoned)
    abandoned.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("daskgbm-enc", "daskgbm-read"))]


@pytest.mark.parametrize("unlabelled", [0, 1, 100])
def test_cudfs_batches_are_read_ahead_and_have_the_placeholders_sizes(tmp_path, monkeypatch, unlabelled):
    """pandas takes the place of cuDF. A table with unlabelled rows is left to Arrow."""
    decoding_threads = set()

    def decode(*arguments):
        decoding_threads.add(threading.current_thread().name)
        return decode_with_pandas(*arguments)

    monkeypatch.setattr(cudf_parquet, "find_spec", lambda name: True)
    monkeypatch.setattr(cudf_parquet, "decode", decode)
    device = Device()
    device.name = "cuda"

    frame = mixed_table(1000)
    frame.loc[: unlabelled - 1, "y"] = np.nan
    shard, layout = survey_files(write_parquet(frame, tmp_path, 3))
    with_arrow = make_loader(shard, layout, rows=1000 - unlabelled, batch_rows=200, device=device)
    with_cudf = make_loader(shard, layout, rows=1000 - unlabelled, batch_rows=200, device=device)
    with_cudf.prefer_cudf(pytest.fail)

    np.testing.assert_array_equal(concatenate_features(with_arrow), concatenate_features(with_cudf))
    shapes = [batch.features.shape for batch in with_cudf.iter_placeholders(Placeholder.DENSE)]
    assert [batch.features.shape for batch in with_cudf] == shapes
    assert with_cudf.uses_cudf == ("daskgbm-read-ahead" in decoding_threads) == (not unlabelled)


def test_unlabelled_rows_are_left_to_arrow_in_a_resumed_run(tmp_path, monkeypatch):
    """The splits of a stored manifest count only their labelled rows."""
    monkeypatch.setattr(cudf_parquet, "find_spec", lambda name: True)
    monkeypatch.setattr(cudf_parquet, "decode", decode_with_pandas)
    device = Device()
    device.name = "cuda"

    frame = mixed_table(1000)
    frame.loc[999, "y"] = np.nan
    shard, layout = survey_files(write_parquet(frame, tmp_path))
    *splits, last_split = shard.source.splits
    stored_source = replace(shard.source, splits=(*splits, replace(last_split, rows=last_split.rows - 1)))
    loader = make_loader(replace(shard, source=stored_source), layout, rows=999, batch_rows=200, device=device)
    loader.prefer_cudf(pytest.fail)

    assert len(concatenate_features(loader)) == 999
    assert not loader.uses_cudf
