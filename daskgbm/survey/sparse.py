"""The tallies and the sample of sparse rows. They take time by the entry, however many columns there are."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.core.hashing import hash_uniform
from daskgbm.data.core.kinds import ENTRIES
from daskgbm.data.core.sparse import arrow_to_csr, arrow_to_scipy
from daskgbm.errors import InputError
from daskgbm.survey import sample
from daskgbm.survey.column_stats import SCRAMBLE, ColumnStats

#: Columns with any value. Each has its own bins, and its own place in the plan and the checkpoints.
MOST_USED = 2**20
_HALF = np.uint64(32)


@dataclass
class SparseColumnStats:
    """A `ColumnStats` for each index that occurs, as arrays."""

    most_numbers: int
    indices: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    low: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    high: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    #: An index in the high half and a scrambled number in the low half, sorted.
    numbers: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    #: The most entries in one row.
    longest_row: int = 0

    def add(self, column: pa.ChunkedArray) -> None:
        starts, indices, values = arrow_to_csr(column)
        self.longest_row = max(self.longest_row, int(np.diff(starts).max(initial=0)))
        numbers = indices.astype(np.uint64) << _HALF | values.view(np.uint32) * SCRAMBLE
        self.merge(SparseColumnStats(0, indices, np.ones(len(indices), np.int64), values, values, numbers))

    def merge(self, other: "SparseColumnStats") -> None:
        self.longest_row = max(self.longest_row, other.longest_row)
        if not len(other.indices):
            return
        order = np.argsort(indices := np.append(self.indices, other.indices))
        firsts = _firsts(indices[order])
        self.indices = indices[order[firsts]]
        self.counts = np.add.reduceat(np.append(self.counts, other.counts)[order], firsts)
        self.low = np.minimum.reduceat(np.append(self.low, other.low)[order], firsts)
        self.high = np.maximum.reduceat(np.append(self.high, other.high)[order], firsts)
        if len(firsts) > MOST_USED:
            raise InputError(f"More than {MOST_USED:,} of the sparse columns have values, which is the limit.")
        if most := self.most_numbers:
            numbers = np.sort(np.append(self.numbers, other.numbers))
            numbers = numbers[_firsts(numbers)]
            # A number stays unless so many of its own column come before it.
            later = numbers[most:]
            self.numbers = np.append(numbers[:most], later[later >> _HALF != numbers[: len(later)] >> _HALF])

    def column_stats(self, rows: int) -> dict[str, ColumnStats]:
        starts = np.searchsorted(self.numbers, self.indices.astype(np.uint64) << _HALF)
        numbers = np.split(self.numbers.astype(np.uint32), starts[1:])
        facts = zip(*(own.tolist() for own in (self.indices, self.counts, self.low, self.high)), numbers, strict=False)
        return {
            str(index): ColumnStats(self.most_numbers, 0, rows - count, low, high, kmv_sketch)
            for index, count, low, high, kmv_sketch in facts
        }


@dataclass
class SparseSample:
    """As `Sample`: the rows with the lowest draws, as many as fit its bytes."""

    weight: str | None
    chance: float = 1.0
    parts: list[tuple[NDArray[np.uint64], pa.Table]] = field(default_factory=list)
    _by_column: Any = None

    @property
    def rows(self) -> int:
        return sum(len(ids) for ids, _ in self.parts)

    def add(self, table: pa.Table, ids: NDArray[np.uint64]) -> None:
        chosen = np.flatnonzero(hash_uniform(ids) < self.chance)
        self.parts.append((ids[chosen], table.select([ENTRIES, *filter(None, [self.weight])]).take(chosen)))
        if sum(rows.nbytes for _, rows in self.parts) > 1.5 * sample.SAMPLE_BYTES:
            self._trim()

    def merge(self, other: "SparseSample") -> None:
        self.chance, self.parts = min(self.chance, other.chance), self.parts + other.parts
        self._trim()

    def settle(self) -> None:
        self._trim()
        entries = self.parts[0][1][ENTRIES]
        self._by_column = arrow_to_scipy(entries, int(arrow_to_csr(entries)[1].max(initial=0)) + 1).tocsc()

    def column(self, name: str) -> NDArray[np.float32]:
        if name == self.weight:
            return np.asarray(self.parts[0][1][name].to_numpy(), np.float32)
        values, stored = np.full(self.rows, np.nan, np.float32), self._by_column
        if int(name) < stored.shape[1]:
            own = slice(*stored.indptr[int(name) : int(name) + 2])
            values[stored.indices[own]] = stored.data[own]
        return values

    def _trim(self) -> None:
        if not self.parts:
            return
        ids, rows = np.concatenate([ids for ids, _ in self.parts]), pa.concat_tables(own for _, own in self.parts)
        order = np.argsort(draws := hash_uniform(ids))
        sizes = np.cumsum(16 + 8 * np.diff(arrow_to_csr(rows[ENTRIES])[0])[order])
        if (fitting := np.searchsorted(sizes, sample.SAMPLE_BYTES, "right")) < len(ids):
            self.chance = min(self.chance, float(draws[order[fitting]]))
        chosen = np.flatnonzero(draws < self.chance)
        chosen = chosen[np.argsort(ids[chosen])]
        self.parts = [(ids[chosen], rows.take(chosen))]


def _firsts(ordered: NDArray[Any]) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
