"""A bounded sample of rows for the bin edges. A row's chance depends on its id alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.data.core.hashing import hash_uniform

SAMPLE_BYTES = 32 * 2**20
_ID_BYTES = 8
#: Enough to place the edges of a table that does not fit. Sketching more would only take longer.
_ROWS_A_BIN = 256


@dataclass
class Sample:
    """The rows whose draw is below `chance`; of those, the `capacity` lowest at most."""

    columns: tuple[str, ...]
    capacity: int
    chance: float
    #: Row ids, and their values a column to a row. Many small Arrow buffers would pin the batches' memory.
    parts: list[tuple[NDArray[np.uint64], NDArray[np.float32]]] = field(default_factory=list)
    _order: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))

    @classmethod
    def sized(cls, columns: Sequence[str], rows: int, max_bin: int, *, estimated: bool) -> "Sample":
        capacity = max(1, SAMPLE_BYTES // (4 * len(columns) + _ID_BYTES))
        # Allow for a high estimate, so that a table that fits is taken whole.
        slack = 2 if estimated else 1
        if rows > slack * capacity:
            capacity = min(capacity, _ROWS_A_BIN * max(max_bin, 256))
        return cls(tuple(columns), capacity, slack * capacity / rows if columns else 0.0)

    @property
    def rows(self) -> int:
        return sum(len(ids) for ids, _ in self.parts)

    def add(self, table: pa.Table, ids: NDArray[np.uint64]) -> None:
        chosen = np.flatnonzero(hash_uniform(ids) < self.chance)
        if len(chosen):
            values = np.empty((len(self.columns), len(chosen)), np.float32)
            for name, out in zip(self.columns, values, strict=True):
                out[:] = to_float_array(table[name])[chosen]
            self._append(ids[chosen], values)

    def merge(self, other: "Sample") -> None:
        for ids, values in other.parts:
            self._append(ids, values)

    def settle(self) -> None:
        """Make it the same sample however it was gathered: within its capacity, and in input order."""
        self._trim()
        # A batch may hold splits that do not adjoin, so it is not enough to sort the parts.
        self._order = np.argsort(np.concatenate([np.empty(0, np.uint64), *(ids for ids, _ in self.parts)]), stable=True)

    def column(self, name: str) -> NDArray[np.float32]:
        """Call `settle` first."""
        at = self.columns.index(name)
        return np.concatenate([np.empty(0, np.float32), *(values[at] for _, values in self.parts)])[self._order]

    def _append(self, ids: NDArray[np.uint64], values: NDArray[np.float32]) -> None:
        self.parts.append((ids, values))
        if self.rows > 1.25 * self.capacity:
            self._trim()

    def _trim(self) -> None:
        if self.rows <= self.capacity:
            return
        draws = [hash_uniform(ids) for ids, _ in self.parts]
        self.chance = float(np.partition(np.concatenate(draws), self.capacity)[self.capacity])
        for i, drawn in enumerate(draws):
            (ids, values), kept = self.parts[i], drawn < self.chance
            self.parts[i] = ids[kept], values[:, kept]
        self.parts = [part for part in self.parts if len(part[0])]
