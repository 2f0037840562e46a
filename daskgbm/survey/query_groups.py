"""Keeping the rows of each query together, wherever the splits happen to be cut."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import OFFSET_BITS
from daskgbm.data.core.checksum import Hashes, hash_categories
from daskgbm.errors import InputError
from daskgbm.text import excerpt

_ADVICE = "Ranking needs each query's rows next to each other: sort the table by it, and give no two queries one id."


def find_runs(column: pa.ChunkedArray) -> tuple[NDArray[np.intp], Hashes]:
    """The first row of each run of one query, and the hash of its id."""
    keys = np.concatenate([hash_categories(chunk) for chunk in column.chunks])
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return starts, keys[starts]


@dataclass
class QueryGroups:
    """The runs of each split. It takes 8 bytes for each query."""

    column: str
    runs: dict[int, list[Hashes]] = field(default_factory=dict)
    #: The length of each split's first run.
    opening: dict[int, int] = field(default_factory=dict)

    def add(self, table: pa.Table, ids: NDArray[np.uint64]) -> None:
        values = table[self.column]
        if values.null_count:
            raise InputError(f"The qid {self.column!r} has missing values, but every labelled row needs a query.")
        splits, firsts = np.unique(ids >> np.uint64(OFFSET_BITS), return_index=True)
        for split, (first, stop) in zip(splits.tolist(), itertools.pairwise([*firsts, len(ids)]), strict=True):
            starts, keys = find_runs(values[first:stop])
            if (again := _repeated(keys)) is not None:
                query = excerpt(values[first + starts[again[1]]].as_py())
                raise InputError(f"The rows with {query} in the qid {self.column!r} lie apart. {_ADVICE}")
            runs, length = self.runs.setdefault(split, []), int(np.append(starts, stop - first)[1])
            goes_on = bool(runs and runs[-1][-1] == keys[0])
            if not runs or (goes_on and sum(map(len, runs)) == 1):
                self.opening[split] = self.opening.get(split, 0) + length
            if len(keys := keys[goes_on:]):
                runs.append(keys)

    def merge(self, other: "QueryGroups") -> None:
        self.runs |= other.runs
        self.opening |= other.opening

    def leading_rows(self, where: Callable[[int], str]) -> dict[int, int]:
        """For each split that begins inside a query, how many of its rows that query takes."""
        leads, own, last = {}, {}, None
        for split in sorted(self.runs):
            keys = np.concatenate(self.runs[split])
            if goes_on := bool(keys[0] == last):
                leads[split] = self.opening[split]
            own[split], last = keys[goes_on:], keys[-1]
        if (again := _repeated(np.concatenate(list(own.values())))) is not None:
            places = np.searchsorted(np.cumsum([len(keys) for keys in own.values()]), again, "right")
            files = " and in ".join(dict.fromkeys(where(list(own)[place]) for place in places))
            raise InputError(f"The qid {self.column!r} has a query whose rows lie apart, in {files}. {_ADVICE}")
        return leads


def rows_with_whole_queries(rows: Mapping[int, int], leads: Mapping[int, int]) -> dict[int, int]:
    """For each split in which queries begin, the rows of those queries."""
    whole = {split: count - leads.get(split, 0) for split, count in rows.items()}
    for split, parent in _parents(rows, leads).items():
        whole[parent] += leads[split]
    return {split: count for split, count in whole.items() if count}


def query_windows(rows: Mapping[int, int], leads: Mapping[int, int], own: Iterable[int]) -> dict[int, tuple[int, int]]:
    """The splits that hold the queries which begin in ``own``, each with the range of its rows to take."""
    found = {split: (leads.get(split, 0), rows[split]) for split in own}
    for split in [split for split, parent in _parents(rows, leads).items() if parent in found]:
        found[split] = (0, rows[split] if split in found else leads[split])
    return dict(sorted(found.items()))


def _parents(rows: Mapping[int, int], leads: Mapping[int, int]) -> dict[int, int]:
    """For each split that begins inside a query, the split in which that query begins."""
    parents, parent = {}, -1
    for split in sorted(rows):
        if split in leads:
            parents[split] = parent
        if leads.get(split, 0) < rows[split]:
            parent = split
    return parents


def _repeated(keys: Hashes) -> list[int] | None:
    """Two places with the same key."""
    ordered = np.sort(keys)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.flatnonzero(keys == twice[0])[:2].tolist() if len(twice) else None
