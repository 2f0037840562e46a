import subprocess
import sys
import threading
import time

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
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Packing
from daskgbm.planning.memory import TierConfig
from daskgbm.streaming import cudf_parquet
from daskgbm.streaming.loader import BatchLoader, DatasetShard
from daskgbm.streaming.matrix import build_matrix, placeholder_is_safe
from daskgbm.streaming.placeholders import Placeholder
from daskgbm.streaming.prefetch import prefetch
from daskgbm.streaming.spill import Spill
from daskgbm.survey.survey import Survey
from tests.helpers import mixed, source_of, write


def surveyed(path, **options):
    source = source_of(path, label="y", **options)
    roles = training_roles(source)
    survey = Survey.for_training(source, roles, 256)
    survey.fill(iter_batches(source.read(roles.column_kinds), 1000), 1, lambda rows: None)
    return DatasetShard(0, source, roles), Layout.of(survey, frozenset(source.spec.categorical), None, frozenset())


def test_read_ahead_works_while_the_consumer_does_not_and_stops_at_its_budget():
    made = []
    ahead = prefetch((made.append(i) or i for i in range(100)), lambda item: 10, budget=30)
    assert next(ahead) == 0
    while len(made) < 4:
        time.sleep(0.01)
    time.sleep(0.2)
    assert made == [0, 1, 2, 3]
    ahead.close()
    assert "daskgbm-read-ahead" not in [thread.name for thread in threading.enumerate()]


def test_read_ahead_raises_an_error_after_the_items_before_it():
    ahead = prefetch((1 / i for i in (1, 2, 0)), lambda item: 10**9, budget=1)
    assert [next(ahead), next(ahead)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(ahead)


@pytest.mark.parametrize("memory", [0, 50_000, 10**9])
def test_a_spill_replays_a_costly_source_without_reading_it_again(tmp_path, memory):
    mixed().to_csv(path := tmp_path / "t.csv", index=False)
    share, _ = surveyed(path)
    spill = Spill(tmp_path, memory)
    first = list(share.read(spill))
    path.unlink()
    assert list(share.read(spill)) == first
    spill.close()
    assert not list(tmp_path.iterdir())


def test_a_feed_replays_even_batches_of_the_labelled_rows(tmp_path):
    frame = mixed(1000)
    frame.loc[::10, "y"] = np.nan
    share, layout = surveyed(write(frame, tmp_path, 7))
    feed = BatchLoader(share, 900, Packing.plain(layout), 400, Device(), None)
    kept = frame.dropna(subset="y")
    expected = kept.assign(city=kept.city.astype("category").cat.codes).drop(columns="y").to_numpy(np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(np.concatenate([rows.features for rows in feed]), expected)
        assert [len(rows.label) for rows in feed] == [300, 300, 300]


def test_a_file_that_changes_after_the_survey_is_noticed(tmp_path):
    share, layout = surveyed(write(mixed(1000), tmp_path))
    for changed in (mixed(1001), mixed(1000).assign(y=lambda frame: frame.y.where(frame.flag))):
        write(changed, tmp_path)
        with pytest.raises(InputError, match="changed while it was being read"):
            list(BatchLoader(share, 1000, Packing.plain(layout), 400, Device(), None))


def test_the_logic_of_the_cudf_decoder_with_pandas_in_its_place(tmp_path):
    """Says nothing of cuDF itself: tests/gpu does."""
    frame = mixed(500).assign(at=pd.date_range("2020-01-01", periods=500, freq="7h"))
    frame.loc[3, ["city", "at"]] = None
    share, layout = surveyed(write(frame, tmp_path, 2))
    for batch in iter_batches(share.read(None), 300):
        ranges = list(cudf_parquet.locate_row_ranges(share.source, batch.row_ranges))
        rows = pd.concat(pd.read_parquet(url).iloc[start : start + count] for url, start, count in ranges)
        found = [cudf_parquet.as_numbers(rows[feature.name], feature, pd) for feature in layout.features]
        assert len(ranges) <= 2
        np.testing.assert_array_equal(np.column_stack(found), widen(layout.encode(batch.table)))


def test_blocks_are_compact(tmp_path):
    share, layout = surveyed(write(mixed(100), tmp_path))
    blocks = layout.encode(pa.Table.from_batches(piece.rows for piece in share.read(None)))
    assert sum(block.values.nbytes for block in blocks) == 100 * (3 * 4 + 1 + 1)


def test_a_thread_that_has_read_nothing_gives_back_what_arrow_and_malloc_have_freed():
    program = """import threading, psutil, pyarrow as pa
from daskgbm.devices.cpu import Device
def mib_after(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()
    return psutil.Process().memory_info().rss >> 20
before, kept = mib_after(int), []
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
    share, layout = surveyed(write(mixed(rows), tmp_path))
    feed = BatchLoader(share, rows, Packing.plain(layout), batch_rows, Device(), None)
    shapes = [batch.features.shape for batch in feed]
    for kind, missing in ((Placeholder.DENSE, 0), (Placeholder.FULL_ROWS, 1)):
        stand_ins = [batch.features for batch in feed.placeholders(kind)]
        assert [values.shape for values in stand_ins] == shapes
        assert np.isnan(np.concatenate(stand_ins)).sum() == missing


@pytest.mark.parametrize("tier", ["memory", "disk"])
def test_this_xgboost_takes_placeholders_on_the_cpu(tmp_path, tier):
    assert placeholder_is_safe(Placeholder.DENSE, Device(), TierConfig(tier, 32), tmp_path)


def test_an_empty_shard_is_not_paged(tmp_path):
    """On a GPU, XGBoost's paged matrix of no rows fails its own check."""
    share, layout = surveyed(write(mixed(100), tmp_path))
    packing = Packing.plain(layout)
    ref = build_reference([np.arange(6, dtype=np.float32)] * len(packing.columns), packing, 256)
    kinds = []
    for splits, rows in ((range(len(share.source.splits)), 100), ([], 0)):
        feed = BatchLoader(share.narrowed(splits), rows, packing, 40, Device(), None)
        matrix = build_matrix(feed, ref, 256, TierConfig("disk", 40), tmp_path / f"cache-{rows}", lambda rows: None)
        kinds.append((type(matrix).__name__, matrix.num_row()))
    assert kinds == [("ExtMemQuantileDMatrix", 100), ("QuantileDMatrix", 0)]


def test_several_encoding_threads_give_the_same_batches_and_end_with_the_pass(tmp_path):
    share, layout = surveyed(write(mixed(1000), tmp_path, 3))
    one, several = (
        BatchLoader(share, 1000, Packing.plain(layout), 90, Device(), None, encoding_threads=n) for n in (1, 4)
    )
    np.testing.assert_array_equal(*(np.concatenate([rows.features for rows in feed]) for feed in (one, several)))
    abandoned = iter(several)
    next(abandoned)
    abandoned.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("daskgbm-enc", "daskgbm-read"))]


@pytest.mark.parametrize("unlabelled", [0, 1, 100])
def test_cudfs_batches_are_read_ahead_and_have_the_placeholders_sizes(tmp_path, monkeypatch, unlabelled):
    """With pandas in cuDF's place."""

    def decode(source, layout, row_ranges):
        threads.add(threading.current_thread().name)
        ranges = cudf_parquet.locate_row_ranges(source, row_ranges)
        rows = pd.concat(pd.read_parquet(url).iloc[start : start + count] for url, start, count in ranges)
        return np.column_stack(
            [cudf_parquet.as_numbers(rows[feature.name], feature, pd) for feature in layout.features]
        )

    frame, threads, device = mixed(1000), set(), Device()
    frame.loc[: unlabelled - 1, "y"] = np.nan
    device.name = "cuda"
    share, layout = surveyed(write(frame, tmp_path, 3))
    monkeypatch.setattr(cudf_parquet, "find_spec", lambda name: True)
    monkeypatch.setattr(cudf_parquet, "decode", decode)
    with_arrow, with_cudf = (
        BatchLoader(share, 1000 - unlabelled, Packing.plain(layout), 200, device, None) for _ in range(2)
    )
    with_cudf.prefer_cudf(pytest.fail)
    np.testing.assert_array_equal(*(np.concatenate([rows.features for rows in f]) for f in (with_arrow, with_cudf)))
    sizes = [rows.features.shape for rows in with_cudf.placeholders(Placeholder.DENSE)]
    assert [rows.features.shape for rows in with_cudf] == sizes
    assert with_cudf.uses_cudf == ("daskgbm-read-ahead" in threads) == (not unlabelled)
