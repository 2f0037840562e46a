"""Summaries of one column that merge to the same result in any order, so the workers leave no trace."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array

# Multiplying by an odd number scrambles 32 bits, and can be undone.
SCRAMBLE = np.uint32(0x9E3779B1)
_UNSCRAMBLE = np.uint32(pow(int(SCRAMBLE), -1, 2**32))


@dataclass
class ColumnStats:
    """The range and the gaps of a column, and some or all of its values."""

    #: How many distinct numbers to keep. Those kept are the ones that scramble lowest: a fair choice.
    most_numbers: int = 0
    #: How many distinct values to count exactly, before giving that up.
    most_counted: int = 0
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    kmv_sketch: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))
    counts: Counter[str | float | bool] = field(default_factory=Counter)

    @property
    def overflowed(self) -> bool:
        return len(self.counts) > self.most_counted

    @property
    def numbers(self) -> NDArray[np.float32]:
        """Every distinct number if there are fewer than `most_numbers`, or else that many of them."""
        return np.unique((self.kmv_sketch * _UNSCRAMBLE).view(np.float32))

    @property
    def distinct(self) -> float:
        """About how many different numbers there are, if any are kept."""
        kept = len(self.kmv_sketch)
        return kept if kept < self.most_numbers else kept * 2**32 / (int(self.kmv_sketch[-1]) + 1)

    def add(self, column: pa.ChunkedArray) -> None:
        if self.most_counted and not self.overflowed:
            self._count(column)
        if pa.types.is_floating(column.type):
            self._add_numbers(to_float_array(column))
            return
        self.missing += column.null_count
        if pa.types.is_boolean(column.type) and column.null_count < len(column):
            seen = np.array([pc.all(column).as_py(), pc.any(column).as_py()], np.float32)
            self._add_numbers(seen)

    def add_weighted(self, column: pa.ChunkedArray, has_weight: NDArray[np.bool_]) -> None:
        """Count the missing values of all rows, but take the range and the numbers from the rows with weight."""
        self.missing += int(np.count_nonzero(pc.is_null(column, nan_is_null=True).to_numpy() & ~has_weight))
        if has_weight.any():
            self.add(column.filter(has_weight))

    def add_flags(self, trues: int, rows: int) -> None:
        """A quick `add`, for a column of nothing but 0 and 1."""
        if self.low > 0 or self.high < 1 or (self.most_numbers and len(self.kmv_sketch) < 2):
            self._add_numbers(np.array([trues == rows, trues > 0], np.float32))

    def merge(self, other: "ColumnStats") -> None:
        self.missing += other.missing
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self._keep(other.kmv_sketch)
        self.counts.update(other.counts)

    def _count(self, column: pa.ChunkedArray) -> None:
        found = pc.value_counts(column.drop_null())
        values, counts = (found.field(name)[: self.most_counted + 1].to_pylist() for name in ("values", "counts"))
        for value, count in zip(values, counts, strict=True):
            self.counts[value] += count

    def _add_numbers(self, values: NDArray[np.floating]) -> None:
        if len(values) and np.isnan(values.min()):
            present = ~np.isnan(values)
            self.missing += len(values) - int(np.count_nonzero(present))
            values = values[present]
        if not len(values):
            return
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        if self.most_numbers:
            kmv_sketch = values.view(np.uint32) * SCRAMBLE
            if len(self.kmv_sketch) == self.most_numbers:
                kmv_sketch = kmv_sketch[kmv_sketch < self.kmv_sketch[-1]]
            self._keep(kmv_sketch)

    def _keep(self, kmv_sketch: NDArray[np.uint32]) -> None:
        if len(kmv_sketch):
            ordered = np.sort(np.concatenate([self.kmv_sketch, kmv_sketch]))
            self.kmv_sketch = ordered[np.append(True, ordered[1:] != ordered[:-1])][: self.most_numbers].copy()
