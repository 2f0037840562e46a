"""Finding the most frequent of very many categories, in bounded memory and however the rows are divided.

A first pass fills a count-min sketch, whose estimates are never too low. A second pass counts exactly the categories
with the highest estimates. The estimates are fixed before that pass, so none of those categories is ever dropped on
the way.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.checksum import hash_categories
from daskgbm.survey.long_text import LONG_CATEGORY_BYTES, MIN_LONG_TEXT_LIMIT

#: The sketch has this many rows of cells. Each row is indexed by its own bits of a category's hash.
_SKETCH_ROWS = 3
_INDEX_BITS = 17
#: More candidates are counted than are wanted, because a rare category ranks too high if it shares its cells with
#: frequent ones.
_SPARE_CANDIDATES_FACTOR = 3
_MIN_SPARE_CANDIDATES = 10_000
_CANDIDATE_SCHEMA = pa.schema({"category": pa.string(), "estimate": pa.int64(), "count": pa.int64()})


@dataclass
class CountMinSketch:
    """Estimated counts of a column's categories. Workers fill it in the first pass, and the driver merges it."""

    cells: NDArray[np.int64] = field(default_factory=lambda: np.zeros((_SKETCH_ROWS, 2**_INDEX_BITS), np.int64))

    def add(self, column: pa.ChunkedArray) -> None:
        categories, counts = _count_categories(column)
        for row, cell_indices in zip(self.cells, _compute_cell_indices(categories), strict=True):
            np.add.at(row, cell_indices, counts)

    def merge(self, other: "CountMinSketch") -> None:
        self.cells += other.cells

    def estimate_counts(self, categories: pa.Array) -> NDArray[np.int64]:
        """Return an upper bound on the count of each category."""
        return np.asarray(np.take_along_axis(self.cells, _compute_cell_indices(categories), axis=1).min(axis=0))


@dataclass
class HeavyHitters:
    """Exact counts of the categories that a finished sketch ranks highest.

    Workers fill it in the second pass, and the driver merges it.
    """

    sketch: CountMinSketch
    #: How many categories will be kept in the end.
    max_categories: int
    #: The most bytes that the long categories among the candidates may take.
    long_text_limit: int = MIN_LONG_TEXT_LIMIT
    #: The categories that are being counted, with the highest estimate first.
    candidates: pa.Table = field(default_factory=_CANDIDATE_SCHEMA.empty_table)

    def add(self, column: pa.ChunkedArray) -> None:
        categories, counts = _count_categories(column)
        estimates = self.sketch.estimate_counts(categories)
        self._add_candidates(pa.table([categories, estimates, counts], _CANDIDATE_SCHEMA.names))

    def merge(self, other: "HeavyHitters") -> None:
        self._add_candidates(other.candidates)

    def counts(self) -> dict[str, int]:
        """Return the exact count of each candidate."""
        return dict(zip(self.candidates["category"].to_pylist(), self.candidates["count"].to_pylist(), strict=True))

    def _add_candidates(self, new_candidates: pa.Table) -> None:
        capacity = self.max_categories + max(_SPARE_CANDIDATES_FACTOR * self.max_categories, _MIN_SPARE_CANDIDATES)
        if len(self.candidates) == capacity or _count_long_text(self.candidates).sum() > self.long_text_limit:
            lowest_estimate = self.candidates["estimate"][-1]
            new_candidates = new_candidates.filter(pc.greater_equal(new_candidates["estimate"], lowest_estimate))
        if not len(new_candidates):
            return

        totals = _add_up(self.candidates, new_candidates)
        ranking = pc.sort_indices(totals, [("estimate", "descending"), ("category", "ascending")])
        ranking = ranking.to_numpy()[:capacity]

        # The candidate that crosses the limit on long text stays, so that no lower candidate can ever take its place.
        long_text_bytes = np.cumsum(_count_long_text(totals)[ranking])
        self.candidates = totals.take(ranking[: np.searchsorted(long_text_bytes, self.long_text_limit, "right") + 1])


def most_frequent(counts: dict[str, int], limit: int) -> dict[str, int]:
    """Return the ``limit`` most frequent categories and their counts. A tie goes to the category that sorts first."""
    ranking = sorted(counts, key=lambda category: (-counts[category], category))
    return {category: counts[category] for category in ranking[:limit]}


def _add_up(known: pa.Table, new: pa.Table) -> pa.Table:
    """Return one row for each category of two tables of candidates, with the sum of its counts.

    Only the new text is hashed, because ``group_by`` would copy the text of all known candidates several times.
    """
    encoded = new["category"].combine_chunks().dictionary_encode()
    codes = encoded.indices.to_numpy()
    new_counts = np.zeros(len(encoded.dictionary) + 1, np.int64)  # The last count is for no match, and stays 0.
    np.add.at(new_counts, codes, new["count"].to_numpy())

    count_position = _CANDIDATE_SCHEMA.get_field_index("count")
    matches = pc.index_in(known["category"], encoded.dictionary).fill_null(-1).to_numpy()
    known = known.set_column(count_position, "count", pa.array(known["count"].to_numpy() + new_counts[matches]))

    first_rows = np.unique(codes, return_index=True)[1]
    added_codes = np.setdiff1d(codes, matches)
    added = new.take(first_rows[added_codes]).set_column(count_position, "count", pa.array(new_counts[added_codes]))
    return pa.concat_tables([known, added])


def _count_long_text(candidates: pa.Table) -> NDArray[np.int64]:
    """Return the bytes of each long category, and 0 for each other one."""
    sizes = pc.binary_length(candidates["category"]).to_numpy()
    return np.where(sizes > LONG_CATEGORY_BYTES, sizes, 0).astype(np.int64)


def _count_categories(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int64]]:
    """Return the distinct values and their counts. Codes are counted, because the rows' text could be far larger."""
    value_counts = pc.value_counts(column.drop_null())
    categories = value_counts.field("values").cast(pa.string())
    return categories.drop_null(), value_counts.field("counts").filter(categories.is_valid()).to_numpy()


def _compute_cell_indices(categories: pa.Array) -> NDArray[np.intp]:
    """Return the cell of each category in each row of the sketch."""
    shifts = np.arange(_SKETCH_ROWS, dtype=np.uint64)[:, None] * np.uint64(_INDEX_BITS)
    return np.asarray((hash_categories(categories) >> shifts) & np.uint64(2**_INDEX_BITS - 1), np.intp)
