"""The statistics of one column. They merge to the same result in any order, however the rows were divided."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.survey.long_text import MIN_LONG_TEXT_LIMIT, count_long_text_bytes

# Multiplying by an odd number mixes 32 bits, and multiplying by its inverse undoes that.
_HASH_FACTOR = np.uint32(0x9E3779B1)
_INVERSE_HASH_FACTOR = np.uint32(pow(int(_HASH_FACTOR), -1, 2**32))
#: The highest bits of a hash are its slot in a table of known hashes.
_LOOKUP_SHIFT = 20
_LOOKUP_SLOTS = 2 ** (32 - _LOOKUP_SHIFT)


def hash_numbers(values: NDArray[np.floating]) -> NDArray[np.uint32]:
    """Return a hash of each float32 value, from which the value can be recovered."""
    return values.view(np.uint32) * _HASH_FACTOR


def _recover_numbers(hashes: NDArray[np.uint32]) -> NDArray[np.float32]:
    return (hashes * _INVERSE_HASH_FACTOR).view(np.float32)


@dataclass
class ColumnStats:
    """A column's range, its number of missing values, and some or all of its distinct values.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver.
    """

    #: How many distinct numbers to keep in `kmv_sketch`.
    max_numbers: int = 0
    #: How many distinct values to count exactly in `counts`. Counting stops once there are more.
    max_counted: int = 0
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    #: A k-minimum-values sketch: the lowest hashes, sorted. They are a uniform sample of the distinct numbers.
    kmv_sketch: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))
    counts: Counter[str | float | bool] = field(default_factory=Counter)
    #: The bytes of the long categories in `counts`. Counting also stops once these exceed `long_text_limit`.
    long_text_bytes: int = 0
    long_text_limit: int = MIN_LONG_TEXT_LIMIT

    @property
    def overflowed(self) -> bool:
        """Whether the column has too many distinct values to count, or too long ones, so `counts` is incomplete."""
        return len(self.counts) > self.max_counted or self.is_free_text

    @property
    def is_free_text(self) -> bool:
        """Whether the distinct values are too long to be categories."""
        return self.long_text_bytes > self.long_text_limit

    @property
    def numbers(self) -> NDArray[np.float32]:
        """The column's distinct numbers in rising order, or a sample of `max_numbers` of them if there are more."""
        return np.unique(_recover_numbers(self.kmv_sketch))

    @property
    def distinct(self) -> float:
        """An estimate of how many distinct numbers the column has. It needs `max_numbers` above 0."""
        size = len(self.kmv_sketch)
        if size < self.max_numbers:
            return size
        return size * 2**32 / (int(self.kmv_sketch[-1]) + 1)

    def add(self, column: pa.ChunkedArray) -> None:
        if self.max_counted and not self.overflowed:
            self._count_values(column)
        if pa.types.is_floating(column.type):
            self._add_numbers(to_float_array(column))
            return

        self.missing += column.null_count
        if pa.types.is_boolean(column.type) and column.null_count < len(column):
            min_and_max = np.array([pc.all(column).as_py(), pc.any(column).as_py()], np.float32)
            self._add_numbers(min_and_max)

    def add_weighted(self, column: pa.ChunkedArray, has_weight: NDArray[np.bool_]) -> None:
        """Count the missing values of all rows, but take the range and the numbers from the rows with weight."""
        self.missing += int(np.count_nonzero(pc.is_null(column, nan_is_null=True).to_numpy() & ~has_weight))
        if has_weight.any():
            self.add(column.filter(has_weight))

    def add_flags(self, true_rows: int, rows: int) -> None:
        """Do the work of `add` from two counts, for a batch in which the column holds only 0 and 1."""
        # Once both values have been seen, there is nothing left to learn.
        if self.low > 0 or self.high < 1 or (self.max_numbers and len(self.kmv_sketch) < 2):
            min_and_max = np.array([true_rows == rows, true_rows > 0], np.float32)
            self._add_numbers(min_and_max)

    def merge(self, other: "ColumnStats") -> None:
        self.missing += other.missing
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)
        self._add_hashes(other.kmv_sketch)
        if not self.overflowed:
            self._add_counts(other.counts, may_be_long=bool(other.long_text_bytes))

    def replace_counts(self, counts: Mapping[str, int]) -> None:
        self.counts = Counter()
        self.long_text_bytes = 0
        self._add_counts(counts, may_be_long=True)

    def _add_counts(self, counts: Mapping[Any, int], *, may_be_long: bool) -> None:
        if may_be_long:
            self.long_text_bytes += count_long_text_bytes(value for value in counts if value not in self.counts)
        self.counts.update(counts)

    def _count_values(self, column: pa.ChunkedArray) -> None:
        # One value beyond the limit is enough to show an overflow.
        limit = self.max_counted + 1
        value_counts = pc.value_counts(column.drop_null())
        distinct = value_counts.field("values")[:limit]
        values = (distinct.dictionary_decode() if isinstance(distinct, pa.DictionaryArray) else distinct).to_pylist()
        counts = value_counts.field("counts")[:limit].to_pylist()
        batch_counts = Counter[Any]()
        for value, count in zip(values, counts, strict=True):  # A dictionary may hold a value twice.
            batch_counts[value] += count
        self._add_counts(batch_counts, may_be_long=pa.types.is_dictionary(column.type))

    def _add_numbers(self, values: NDArray[np.floating]) -> None:
        if not len(values):
            return
        # The minimum is NaN if any value is, and finding it needs no mask.
        low = values.min()
        if np.isnan(low):
            missing = int(np.count_nonzero(np.isnan(values)))
            self.missing += missing
            if missing == len(values):
                return
            low = np.fmin.reduce(values)

        self.low = min(self.low, float(low))
        self.high = max(self.high, float(np.fmax.reduce(values)))
        if self.max_numbers:
            hashes = self._select_new_hashes(hash_numbers(values))
            self._add_hashes(hashes[~np.isnan(_recover_numbers(hashes))])

    def _select_new_hashes(self, hashes: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Drop most of the hashes that would not change the sketch, which is much faster than sorting them all."""
        sketch = self.kmv_sketch
        if len(sketch) == self.max_numbers:
            hashes = hashes[hashes < sketch[-1]]
        if len(hashes) < _LOOKUP_SLOTS:
            return hashes

        # In a column of few distinct values, nearly every hash is known. NaN is never added, so it counts as known.
        known = np.append(sketch, hash_numbers(np.full(1, np.nan, np.float32)))
        slots = np.full(_LOOKUP_SLOTS, known[0])
        slots[known >> _LOOKUP_SHIFT] = known
        is_new: NDArray[np.bool_] = slots.take(hashes >> _LOOKUP_SHIFT, mode="clip") != hashes
        return hashes[is_new]

    def _add_hashes(self, hashes: NDArray[np.uint32]) -> None:
        if len(hashes):
            ordered = np.sort(np.concatenate([self.kmv_sketch, hashes]))
            distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
            # A slice would keep the whole array in memory.
            self.kmv_sketch = distinct[: self.max_numbers].copy()
