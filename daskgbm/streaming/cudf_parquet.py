"""Decoding the features of local Parquet files on the GPU, where cuDF is installed."""

import itertools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.data.source import Source
from daskgbm.encoding.layout import Feature, Layout

_TICKS_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def can_decode(source: Source, layout: Layout) -> bool:
    """Whether cuDF is there, and every feature is stored as what it is in every one of some local Parquet files.

    Only the first batch is compared with Arrow's, so files that need converting in other ways stay with Arrow.
    """
    tables = source.tables.values()
    plain = all(table.columns.get(feature.name) is feature.kind for table in tables for feature in layout.features)
    unmarked = not source.spec.text.na_numbers and source.spec.text.missing is None
    direct = not (source.needs_spill or source.holders or source.row_filter)
    return bool(tables and plain and unmarked and direct and find_spec("cudf"))


def decode(source: Source, layout: Layout, row_ranges: tuple[tuple[int, int, int], ...]) -> Any:
    """The features of a batch's rows, as a CuPy matrix like `Device.widen`'s."""
    import cudf
    import cupy

    names = [feature.name for feature in layout.features if feature.kind is not Kind.EMPTY]
    matrix = cupy.full((sum(rows for *_, rows in row_ranges), len(layout.features)), np.nan, np.float32)
    at = 0
    for url, start, rows in locate_row_ranges(source, row_ranges):
        frame = cudf.read_parquet(url, columns=names, skip_rows=start, nrows=rows, use_pandas_metadata=False)
        for position, feature in enumerate(layout.features):
            if feature.kind is not Kind.EMPTY:
                numbers = as_numbers(frame[feature.name], feature, cudf)
                matrix[at : at + rows, position] = numbers.to_cupy(na_value=np.nan)
        at += rows
    return matrix


def locate_row_ranges(source: Source, row_ranges: tuple[tuple[int, int, int], ...]) -> Iterator[tuple[str, int, int]]:
    """The file, first row and length of each run of adjoining stretches."""
    splits = {split.index: split for split in source.splits}
    ranges, before = [], 0
    for index, offset, rows in row_ranges:
        start = splits[index].start + offset
        ranges.append((splits[index].file, start - before, start, rows))
        before += rows
    for (file, _), group in itertools.groupby(ranges, lambda entry: entry[:2]):
        run = list(group)
        yield source.tables[file].file.url, run[0][2], sum(entry[3] for entry in run)


def as_numbers(column: Any, feature: Feature, frames: Any) -> Any:
    """A series as float32 with nulls. ``frames`` is cuDF, or pandas, whose interface it shares."""
    if feature.kind is Kind.CATEGORY:
        text = column.astype("str").where(column.notna())
        codes = frames.Series(np.arange(len(feature.levels), dtype=np.float32), index=list(feature.levels))
        return text.map(codes).astype("float32")
    if feature.kind is Kind.TIME:
        unit = str(column.dtype).partition("[")[2].rstrip("]").partition(",")[0]
        column = (column.astype("int64") / _TICKS_A_DAY[unit]).where(column.notna())
    return column.astype("float64").astype("float32")
