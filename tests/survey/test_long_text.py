"""A column's categories are bounded in bytes as well as in number."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.survey.column_stats import ColumnStats
from daskgbm.survey.heavy_hitters import CountMinSketch, HeavyHitters, most_frequent
from daskgbm.survey.long_text import MIN_LONG_TEXT_LIMIT
from tests.helpers import CPU

LENGTH = 20_000


def make_text(numbers):
    return pa.array([f"value {number} ".ljust(LENGTH, "x") for number in numbers])


def to_column(text):
    return pa.chunked_array([text.dictionary_encode()])


@pytest.fixture(scope="module")
def table():
    """Two frequent values that decide the label, and 12 MB of values that occur once."""
    numbers = np.concatenate([np.arange(2, 602), [0, 1] * 30])
    return pa.table({"text": make_text(numbers), "x": np.zeros(len(numbers)), "y": 1.0 * (numbers == 0)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "y"}, "`exclude=`"),
        ({"label": "y", "max_categories": 5000}, "lower `max_categories=`"),
        ({"label": "text"}, "`label=`"),
    ],
)
def test_free_text_is_refused(client, table, options, message):
    with pytest.raises(InputError, match=f"'text' looks like free text.* 20,000 bytes.*{message}"):
        daskgbm.train(client, CPU, Dataset(table, **options), 1, memory_limit="512MiB")


def test_long_categories_train_on_workers_with_enough_memory(client, table):
    result = daskgbm.train(client, CPU, Dataset(table, label="y"), 1, memory_limit="2GiB")
    assert result.plan.columns[0].levels == 602


def test_the_most_frequent_long_values_can_be_categories(table, tmp_path):
    pq.write_table(table, tmp_path / "t.parquet")
    data = Dataset(tmp_path / "t.parquet", label="y", max_categories=2)
    result = daskgbm.train(None, CPU | {"eta": 1, "lambda": 0}, data, 2, memory_limit="512MiB")
    predictions = daskgbm.predict(None, result, Dataset(tmp_path)).compute(scheduler="sync")
    np.testing.assert_allclose(predictions.prediction, table["y"], atol=1e-5)


def test_a_long_value_counts_once_and_merging_stops_at_the_limit():
    merged = ColumnStats(max_counted=10_000)
    for start in (0, 0, 0, 300, 600, 900):
        assert merged.is_free_text == (start > 300)
        stats = ColumnStats(max_counted=10_000)
        stats.add(to_column(make_text(range(start, start + 300))))
        merged.merge(stats)
    assert merged.long_text_bytes == len(merged.counts) * LENGTH == 600 * LENGTH


def test_candidates_are_bounded_in_bytes_and_counted_exactly_in_any_order(table):
    parts = [to_column(batch["text"]) for batch in table.to_batches(100)]
    sketch = CountMinSketch()
    for part in parts:
        sketch.add(part)

    results = []
    for ordered_parts in (parts, parts[::-1]):
        heavy_hitters = HeavyHitters(sketch, 2)
        for part in ordered_parts:
            heavy_hitters.add(part)
        results.append(heavy_hitters.counts())

    assert results[0] == results[1]
    assert len(results[0]) == MIN_LONG_TEXT_LIMIT // LENGTH + 1
    assert results[0].items() <= Counter(table["text"].to_pylist()).items()
    assert list(most_frequent(results[0], 2).values()) == [30, 30]
