"""The most frequent of very many levels, in bounded memory and whoever reads which rows.

One pass fills a count-min sketch, which never guesses too low. A second counts exactly the levels that it ranks
highest. Their rank is fixed before that pass, so none of them is ever dropped on the way.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.checksum import hash_categories

_DEPTH, _BITS = 3, 17
#: Beyond those that are wanted, for levels that rank too high because they share their cells with frequent ones.
_SPARE_FACTOR, _FEWEST_SPARE = 3, 10_000
_SCHEMA = pa.schema({"level": pa.string(), "guess": pa.int64(), "count": pa.int64()})


@dataclass
class CountMinSketch:
    cells: NDArray[np.int64] = field(default_factory=lambda: np.zeros((_DEPTH, 2**_BITS), np.int64))

    def add(self, column: pa.ChunkedArray) -> None:
        levels, counts = _counted(column)
        for row, places in zip(self.cells, _places(levels), strict=True):
            np.add.at(row, places, counts)

    def merge(self, other: "CountMinSketch") -> None:
        self.cells += other.cells

    def guess(self, levels: pa.Array) -> NDArray[np.int64]:
        return np.asarray(np.take_along_axis(self.cells, _places(levels), axis=1).min(axis=0))


@dataclass
class HeavyHitters:
    sketch: CountMinSketch
    wanted: int
    found: pa.Table = field(default_factory=_SCHEMA.empty_table)

    def add(self, column: pa.ChunkedArray) -> None:
        levels, counts = _counted(column)
        self._take(pa.table([levels, self.sketch.guess(levels), counts], _SCHEMA.names))

    def merge(self, other: "HeavyHitters") -> None:
        self._take(other.found)

    def counts(self) -> dict[str, int]:
        return dict(zip(self.found["level"].to_pylist(), self.found["count"].to_pylist(), strict=True))

    def _take(self, more: pa.Table) -> None:
        room = self.wanted + max(_SPARE_FACTOR * self.wanted, _FEWEST_SPARE)
        if len(self.found) == room:
            more = more.filter(pc.greater_equal(more["guess"], self.found["guess"][-1]))
        added = pa.concat_tables([self.found, more]).group_by(["level", "guess"]).aggregate([("count", "sum")])
        ranked = added.select(["level", "guess", "count_sum"]).rename_columns(_SCHEMA.names)
        self.found = ranked.take(pc.sort_indices(ranked, [("guess", "descending"), ("level", "ascending")])[:room])


def most_frequent(counts: dict[str, int], wanted: int) -> dict[str, int]:
    """Of equally frequent levels, those that sort first."""
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:wanted])


def _counted(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int64]]:
    found = pc.value_counts(column.cast(pa.string()).drop_null())
    return found.field("values"), found.field("counts").to_numpy()


def _places(levels: pa.Array) -> NDArray[np.intp]:
    shifts = np.arange(_DEPTH, dtype=np.uint64)[:, None] * np.uint64(_BITS)
    return np.asarray(hash_categories(levels) >> shifts & np.uint64(2**_BITS - 1), np.intp)
