"""Choosing about a given number of rows from all over a table, so that little else has to be read."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from daskgbm.data.core.splits import Split, TableFile

#: The rows are taken in blocks, which are spread evenly over the table.
_MIN_BLOCKS = 8
_MAX_BLOCKS = 128
#: Reading a block costs a page of every column, so a block should give some thousands of rows.
_TARGET_BLOCK_ROWS = 8192


class LimitedSplits(NamedTuple):
    """The splits to read for a row limit, and the fraction of their rows that the row filter keeps."""

    splits: list[Split]
    keep_fraction: float


def apply_row_limit(splits: Sequence[Split], tables: Sequence[TableFile], limit: int) -> LimitedSplits:
    """Choose about ``limit`` rows, by taking the beginnings of evenly spaced units.

    A unit, such as a row group or a compressed file, can only be read from its beginning. If there are few units, their
    beginnings would not represent the table, so the whole table is read and a random fraction of its rows is kept.
    """
    total_rows = sum(split.rows for split in splits)
    units = _group_into_units(splits, tables)
    if total_rows <= limit or len(units) < _MIN_BLOCKS:
        return LimitedSplits(list(splits), min(1, limit / total_rows))

    num_blocks = max(
        min(limit // _TARGET_BLOCK_ROWS, _MAX_BLOCKS),
        _MIN_BLOCKS,
        math.ceil(len(units) * limit / total_rows),
    )
    chosen_splits = []
    unit_start = 0
    rows_to_take = 0.0
    for unit in units:
        # The blocks are spread evenly over the rows, so a large unit gets more blocks than a small unit.
        unit_stop = unit_start + sum(split.rows for split in unit)
        unit_blocks = round(unit_stop * num_blocks / total_rows) - round(unit_start * num_blocks / total_rows)
        rows_to_take += unit_blocks * limit / num_blocks
        unit_start = unit_stop

        for split in unit:
            rows = min(split.rows, round(rows_to_take))
            if rows > 0:
                chosen_splits.append(_truncate_split(split, tables[split.file], rows))
                rows_to_take -= rows
    return LimitedSplits(chosen_splits, 1)


def _group_into_units(splits: Sequence[Split], tables: Sequence[TableFile]) -> list[list[Split]]:
    groups = itertools.groupby(splits, lambda split: (split.file, tables[split.file].fetch_group(split)))
    return [list(unit) for _, unit in groups]


def _truncate_split(split: Split, table: TableFile, rows: int) -> Split:
    """Return the beginning of a split, with about ``rows`` rows."""
    if rows == split.rows:
        return split
    stop = min(split.stop, getattr(table, "length", split.stop))  # The last split of a text file has no known end.
    length = max(1, round((stop - split.start) * rows / split.rows))
    return replace(split, stop=split.start + length, rows=rows)
