"""The statistics and the sample of sparse rows. Their cost grows with the stored values, and not with the columns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.core.hashing import hash_uniform
from daskgbm.data.core.kinds import ENTRIES
from daskgbm.data.core.sparse import arrow_to_csr, arrow_to_scipy
from daskgbm.errors import InputError
from daskgbm.survey import sample
from daskgbm.survey.column_stats import ColumnStats, hash_numbers

#: The limit on columns that have any value. Each has its own bins, and its own entry in the plan and the checkpoints.
MAX_USED_COLUMNS = 2**20
_INDEX_SHIFT = np.uint64(32)
#: A sampled row takes an id and an offset, and then an index and a value for each entry.
_ROW_BYTES = 16
_ENTRY_BYTES = 8
#: A sample may outgrow its bytes by this factor, so that it is not trimmed after every batch.
_MAX_OVERFILL = 1.5


@dataclass
class SparseColumnStats:
    """The content of a `ColumnStats` for each column index that occurs, in parallel arrays that are sorted by index.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver.
    """

    #: How many distinct numbers to keep for each column.
    max_numbers: int
    indices: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    #: The number of rows that have a value in each column.
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    low: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    high: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    #: The sketches of all columns in one sorted array. An item has a column index in its upper 32 bits, and the hash
    #: of a number in its lower 32 bits.
    kmv_sketches: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    #: The most entries in one row.
    longest_row: int = 0

    def add(self, column: pa.ChunkedArray) -> None:
        row_starts, indices, values = arrow_to_csr(column)
        # Each entry is treated as the statistics of a column with one value, and `merge` combines equal indices.
        single_entries = SparseColumnStats(
            max_numbers=0,
            indices=indices,
            counts=np.ones(len(indices), np.int64),
            low=values,
            high=values,
            kmv_sketches=(indices.astype(np.uint64) << _INDEX_SHIFT) | hash_numbers(values),
            longest_row=int(np.diff(row_starts).max(initial=0)),
        )
        self.merge(single_entries)

    def merge(self, other: "SparseColumnStats") -> None:
        self.longest_row = max(self.longest_row, other.longest_row)
        if not len(other.indices):
            return

        indices = np.append(self.indices, other.indices)
        order = np.argsort(indices)
        run_starts = _find_run_starts(indices[order])
        self.indices = indices[order[run_starts]]
        self.counts = np.add.reduceat(np.append(self.counts, other.counts)[order], run_starts)
        self.low = np.minimum.reduceat(np.append(self.low, other.low)[order], run_starts)
        self.high = np.maximum.reduceat(np.append(self.high, other.high)[order], run_starts)
        if len(self.indices) > MAX_USED_COLUMNS:
            raise InputError(f"More than {MAX_USED_COLUMNS:,} of the sparse columns have values, which is the limit.")

        if self.max_numbers:
            self._merge_sketches(other.kmv_sketches)

    def split_by_column(self, rows: int) -> dict[str, ColumnStats]:
        """Return the statistics of each column, named by its index, for a dataset of ``rows`` rows."""
        sketch_starts = np.searchsorted(self.kmv_sketches, self.indices.astype(np.uint64) << _INDEX_SHIFT)
        sketches = np.split(self.kmv_sketches.astype(np.uint32), sketch_starts[1:])
        # The zip is not strict, because `np.split` returns one array even if there is no column.
        columns = zip(
            self.indices.tolist(), self.counts.tolist(), self.low.tolist(), self.high.tolist(), sketches, strict=False
        )
        return {
            str(index): ColumnStats(self.max_numbers, missing=rows - count, low=low, high=high, kmv_sketch=sketch)
            for index, count, low, high, sketch in columns
        }

    def _merge_sketches(self, other_sketches: NDArray[np.uint64]) -> None:
        items = np.sort(np.append(self.kmv_sketches, other_sketches))
        items = items[_find_run_starts(items)]

        # An item is dropped if the item that is `max_numbers` before it belongs to the same column.
        later = items[self.max_numbers :]
        earlier = items[: len(later)]
        stays = (later >> _INDEX_SHIFT) != (earlier >> _INDEX_SHIFT)
        self.kmv_sketches = np.append(items[: self.max_numbers], later[stays])


class _Part(NamedTuple):
    """Some sampled rows, with their entries and their weights."""

    row_ids: NDArray[np.uint64]
    table: pa.Table


@dataclass
class SparseSample:
    """A `Sample` of sparse rows: those with the lowest random numbers, as many as fit in `sample.SAMPLE_BYTES`.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver.
    """

    weight_column: str | None
    probability: float = 1.0
    _parts: list[_Part] = field(default_factory=list)
    #: The finished sample as a SciPy CSC matrix.
    _csc_matrix: Any = None

    @property
    def rows(self) -> int:
        return sum(len(part.row_ids) for part in self._parts)

    def add(self, table: pa.Table, row_ids: NDArray[np.uint64]) -> None:
        columns = [ENTRIES, self.weight_column] if self.weight_column else [ENTRIES]
        chosen = np.flatnonzero(hash_uniform(row_ids) < self.probability)
        self._parts.append(_Part(row_ids[chosen], table.select(columns).take(chosen)))
        if sum(part.table.nbytes for part in self._parts) > _MAX_OVERFILL * sample.SAMPLE_BYTES:
            self._trim()

    def merge(self, other: "SparseSample") -> None:
        self.probability = min(self.probability, other.probability)
        self._parts = self._parts + other._parts
        self._trim()

    def finalize(self) -> None:
        """Trim the sample to its size, and index it by column."""
        self._trim()
        entries = self._parts[0].table[ENTRIES]
        _, indices, _ = arrow_to_csr(entries)
        width = int(indices.max(initial=0)) + 1
        self._csc_matrix = arrow_to_scipy(entries, width).tocsc()

    def column(self, name: str) -> NDArray[np.float32]:
        """Return a column's values in input order, with NaN for missing. Call `finalize` first."""
        if name == self.weight_column:
            return np.asarray(self._parts[0].table[name].to_numpy(), np.float32)

        index = int(name)
        matrix = self._csc_matrix
        values = np.full(self.rows, np.nan, np.float32)
        if index < matrix.shape[1]:
            stored = slice(matrix.indptr[index], matrix.indptr[index + 1])
            values[matrix.indices[stored]] = matrix.data[stored]
        return values

    def _trim(self) -> None:
        """Lower `probability` until the sample fits, and join the remaining rows into one part in input order."""
        if not self._parts:
            return
        row_ids = np.concatenate([part.row_ids for part in self._parts])
        table = pa.concat_tables(part.table for part in self._parts)

        draws = hash_uniform(row_ids)
        order = np.argsort(draws)
        row_starts, _, _ = arrow_to_csr(table[ENTRIES])
        cumulative_bytes = np.cumsum(_ROW_BYTES + _ENTRY_BYTES * np.diff(row_starts)[order])
        fitting_rows = np.searchsorted(cumulative_bytes, sample.SAMPLE_BYTES, "right")
        if fitting_rows < len(row_ids):
            self.probability = min(self.probability, float(draws[order[fitting_rows]]))

        chosen = np.flatnonzero(draws < self.probability)
        chosen = chosen[np.argsort(row_ids[chosen])]
        self._parts = [_Part(row_ids[chosen], table.take(chosen))]


def _find_run_starts(ordered: NDArray[Any]) -> NDArray[np.intp]:
    """Return the position of the first occurrence of each value in a sorted array."""
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
