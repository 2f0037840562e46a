"""A bounded sample of rows, from which the bin edges are computed.

Each row has a random number that is a hash of its id. The sample is the rows with the lowest numbers, so it does not
depend on which worker read which row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.data.core.hashing import hash_uniform

SAMPLE_BYTES = 32 * 2**20
_VALUE_BYTES = 4
_ROW_ID_BYTES = 8
#: This is enough to place the edges of a table that does not fit. Sketching more rows would only take longer.
_ROWS_PER_BIN = 256
#: A run with fewer bins still samples enough rows for this many.
_MIN_BINS = 256
#: A sample may outgrow its capacity by this factor, so that it is not trimmed after every batch.
_MAX_OVERFILL = 1.25


class _Part(NamedTuple):
    """The sampled rows of one batch. They are copied to NumPy, because Arrow buffers would pin the batch's memory."""

    row_ids: NDArray[np.uint64]
    #: The shape is (columns, rows).
    values: NDArray[np.float32]


@dataclass
class Sample:
    """The rows whose random number is below `probability`, or the `capacity` lowest of them if there are more.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver.
    """

    columns: tuple[str, ...]
    capacity: int
    probability: float
    _parts: list[_Part] = field(default_factory=list)
    #: The permutation that puts the rows of all parts in input order.
    _input_order: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))

    @classmethod
    def for_table(cls, columns: Sequence[str], rows: int, max_bin: int, *, rows_are_estimated: bool) -> "Sample":
        """Return an empty sample of a suitable size for a table of ``rows`` rows."""
        capacity = max(1, SAMPLE_BYTES // (_VALUE_BYTES * len(columns) + _ROW_ID_BYTES))
        # An estimate may be too high, and a table that fits should be taken whole all the same.
        slack = 2 if rows_are_estimated else 1
        if rows > slack * capacity:
            capacity = min(capacity, _ROWS_PER_BIN * max(max_bin, _MIN_BINS))
        probability = slack * capacity / rows if columns else 0.0
        return cls(tuple(columns), capacity, probability)

    @property
    def rows(self) -> int:
        return sum(len(part.row_ids) for part in self._parts)

    def add(self, table: pa.Table, row_ids: NDArray[np.uint64]) -> None:
        chosen = np.flatnonzero(hash_uniform(row_ids) < self.probability)
        if len(chosen):
            values = np.empty((len(self.columns), len(chosen)), np.float32)
            for name, out in zip(self.columns, values, strict=True):
                out[:] = to_float_array(table[name])[chosen]
            self._append(_Part(row_ids[chosen], values))

    def merge(self, other: "Sample") -> None:
        for part in other._parts:
            self._append(part)

    def finalize(self) -> None:
        """Trim the sample to its capacity and put it in input order, so that it is the same however it was gathered."""
        self._trim()
        # A batch may hold splits that are not adjacent, so it is not enough to sort the parts.
        row_ids = np.concatenate([np.empty(0, np.uint64), *(part.row_ids for part in self._parts)])
        self._input_order = np.argsort(row_ids, stable=True)

    def column(self, name: str) -> NDArray[np.float32]:
        """Return a column's values in input order, with NaN for missing. Call `finalize` first."""
        index = self.columns.index(name)
        values = np.concatenate([np.empty(0, np.float32), *(part.values[index] for part in self._parts)])
        return values[self._input_order]

    def _append(self, part: _Part) -> None:
        self._parts.append(part)
        if self.rows > _MAX_OVERFILL * self.capacity:
            self._trim()

    def _trim(self) -> None:
        """Lower `probability` until the sample is within its capacity."""
        if self.rows <= self.capacity:
            return
        draws_by_part = [hash_uniform(part.row_ids) for part in self._parts]
        self.probability = float(np.partition(np.concatenate(draws_by_part), self.capacity)[self.capacity])

        # The parts are replaced one at a time, so that the sample is never in memory twice.
        for index, draws in enumerate(draws_by_part):
            part = self._parts[index]
            stays = draws < self.probability
            self._parts[index] = _Part(part.row_ids[stays], part.values[:, stays])
        self._parts = [part for part in self._parts if len(part.row_ids)]
