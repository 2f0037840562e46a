"""Keeping the rows of each ranking query together, wherever the splits happen to be cut.

A run is a stretch of adjacent rows with the same query id. If a split begins inside a query, the rows up to the end of
that query are the split's leading rows. They go to the rank that has the split in which the query begins.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import OFFSET_BITS
from daskgbm.data.core.checksum import Hashes, hash_categories
from daskgbm.errors import InputError
from daskgbm.text import excerpt

_ADVICE = "Ranking needs each query's rows next to each other: sort the table by it, and give no two queries one id."


class Runs(NamedTuple):
    """The first row of each run, and the hash of its query id."""

    starts: NDArray[np.intp]
    hashes: Hashes


def find_runs(column: pa.ChunkedArray) -> Runs:
    """Return the runs in a column of query ids."""
    hashes = np.concatenate([hash_categories(chunk) for chunk in column.chunks])
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    return Runs(starts, hashes[starts])


@dataclass
class QueryGroups:
    """The runs of each split, which take 8 bytes for each query.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver.
    """

    column: str
    #: For each split, the hash of each run's query id, in one array for each batch that began a run.
    run_hashes: dict[int, list[Hashes]] = field(default_factory=dict)
    #: For each split, the length of its first run.
    first_run_rows: dict[int, int] = field(default_factory=dict)

    def add(self, table: pa.Table, row_ids: NDArray[np.uint64]) -> None:
        query_ids = table[self.column]
        if query_ids.null_count:
            raise InputError(f"The qid {self.column!r} has missing values, but every labeled row needs a query.")

        splits, starts = np.unique(row_ids >> np.uint64(OFFSET_BITS), return_index=True)
        for split, (start, stop) in zip(splits.tolist(), itertools.pairwise([*starts, len(row_ids)]), strict=True):
            self._extend_split(split, query_ids[start:stop])

    def merge(self, other: "QueryGroups") -> None:
        self.run_hashes |= other.run_hashes
        self.first_run_rows |= other.first_run_rows

    def leading_rows(self, get_file_name: Callable[[int], str]) -> dict[int, int]:
        """Return the number of leading rows of each split that begins inside a query.

        Raise `InputError` if the rows of a query are not adjacent. ``get_file_name`` names a split's file for that.
        """
        leading_rows = {}
        new_queries_by_split = {}
        previous_hash = None
        for split in sorted(self.run_hashes):
            hashes = np.concatenate(self.run_hashes[split])
            if hashes[0] == previous_hash:
                leading_rows[split] = self.first_run_rows[split]
                new_queries_by_split[split] = hashes[1:]
            else:
                new_queries_by_split[split] = hashes
            previous_hash = hashes[-1]

        self._check_queries_begin_once(new_queries_by_split, get_file_name)
        return leading_rows

    def _extend_split(self, split: int, query_ids: pa.ChunkedArray) -> None:
        """Add the next rows of one split."""
        starts, hashes = find_runs(query_ids)
        if (duplicate := _find_duplicate(hashes)) is not None:
            query = excerpt(query_ids[starts[duplicate[1]]].as_py())
            raise InputError(f"The rows with {query} in the qid {self.column!r} lie apart. {_ADVICE}")

        earlier_runs = self.run_hashes.setdefault(split, [])
        continues_last_run = bool(earlier_runs and earlier_runs[-1][-1] == hashes[0])
        is_in_first_run = not earlier_runs or (continues_last_run and sum(map(len, earlier_runs)) == 1)
        if is_in_first_run:
            run_rows = int(starts[1]) if len(starts) > 1 else len(query_ids)
            self.first_run_rows[split] = self.first_run_rows.get(split, 0) + run_rows

        new_hashes = hashes[1:] if continues_last_run else hashes
        if len(new_hashes):
            earlier_runs.append(new_hashes)

    def _check_queries_begin_once(
        self, new_queries_by_split: Mapping[int, Hashes], get_file_name: Callable[[int], str]
    ) -> None:
        duplicate = _find_duplicate(np.concatenate(list(new_queries_by_split.values())))
        if duplicate is None:
            return
        splits = list(new_queries_by_split)
        split_ends = np.cumsum([len(hashes) for hashes in new_queries_by_split.values()])
        file_names = [get_file_name(splits[index]) for index in np.searchsorted(split_ends, duplicate, "right")]
        files = " and in ".join(dict.fromkeys(file_names))
        raise InputError(f"The qid {self.column!r} has a query whose rows lie apart, in {files}. {_ADVICE}")


def rows_with_whole_queries(split_rows: Mapping[int, int], leading_rows: Mapping[int, int]) -> dict[int, int]:
    """Return, for each split in which queries begin, the number of rows in those queries."""
    query_rows = {split: rows - leading_rows.get(split, 0) for split, rows in split_rows.items()}
    for split, parent in _find_parent_splits(split_rows, leading_rows).items():
        query_rows[parent] += leading_rows[split]
    return {split: rows for split, rows in query_rows.items() if rows}


def query_windows(
    split_rows: Mapping[int, int], leading_rows: Mapping[int, int], splits: Iterable[int]
) -> dict[int, tuple[int, int]]:
    """Return what to read for the queries that begin in ``splits``: a start and a stop row for each split."""
    windows = {split: (leading_rows.get(split, 0), split_rows[split]) for split in splits}
    parents = _find_parent_splits(split_rows, leading_rows) if leading_rows else {}
    continuations = [split for split, parent in parents.items() if parent in windows]
    for split in continuations:
        stop = split_rows[split] if split in windows else leading_rows[split]
        windows[split] = (0, stop)
    return dict(sorted(windows.items()))


def _find_parent_splits(split_rows: Mapping[int, int], leading_rows: Mapping[int, int]) -> dict[int, int]:
    """Return, for each split that begins inside a query, the split in which that query begins."""
    parents = {}
    parent = -1
    for split in sorted(split_rows):
        if split in leading_rows:
            parents[split] = parent
        if leading_rows.get(split, 0) < split_rows[split]:
            parent = split
    return parents


def _find_duplicate(hashes: Hashes) -> list[int] | None:
    """Return two positions that hold the same hash, or ``None`` if all hashes differ."""
    ordered = np.sort(hashes)
    duplicates = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(hashes == duplicates[0])[:2].tolist() if len(duplicates) else None
