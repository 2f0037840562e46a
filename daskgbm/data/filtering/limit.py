"""Choosing about so many rows from all over a table, so that little else has to be read."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from daskgbm.data.core.splits import Split, TableFile

#: The rows come from so many places. Each costs a page of every column, so it should give some thousands.
_FEWEST_PLACES, _MOST_PLACES, _PLACE_ROWS = 8, 128, 8192


def apply_row_limit(splits: Sequence[Split], tables: Sequence[TableFile], most: int) -> tuple[list[Split], float]:
    """The splits to read, and the share of their rows to keep.

    A row group or a compressed file can only be read from its beginning. With few of them, the beginnings would not
    stand for the table, so all of it is read and thinned out.
    """
    rows = sum(split.rows for split in splits)
    units = [list(own) for _, own in itertools.groupby(splits, lambda one: (one.file, tables[one.file].unit(one)))]
    if rows <= most or len(units) < _FEWEST_PLACES:
        return list(splits), min(1, most / rows)
    # Evenly over the rows, so that a large unit stands for more places than a small one.
    places = max(min(most // _PLACE_ROWS, _MOST_PLACES), _FEWEST_PLACES, math.ceil(len(units) * most / rows))
    taken, before, owed = [], 0, 0.0
    for unit in units:
        after = before + sum(split.rows for split in unit)
        owed += (round(after * places / rows) - round(before * places / rows)) * most / places
        before = after
        for split in unit:
            if (count := min(split.rows, round(owed))) > 0:
                taken.append(_head(split, tables[split.file], count))
                owed -= count
    return taken, 1


def _head(split: Split, table: TableFile, rows: int) -> Split:
    if rows == split.rows:
        return split
    stop = min(split.stop, getattr(table, "length", split.stop))  # The last split of text has no known end.
    return replace(split, stop=split.start + max(1, round((stop - split.start) * rows / split.rows)), rows=rows)
