"""A bounded sample of rows for the bin edges. A row's chance depends on its id alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SAMPLE_BYTES = 32 * 2**20
_ID_BYTES = 8


def draw(ids: NDArray[np.uint64]) -> NDArray[np.float64]:
    """A uniform number in [0, 1) for each row id, from the SplitMix64 finaliser."""
    bits = ids + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


@dataclass
class Sample:
    """The rows whose draw is below `chance`; of those, the `capacity` lowest at most."""

    columns: tuple[str, ...]
    capacity: int
    chance: float
    parts: list[tuple[NDArray[np.uint64], pa.Table]] = field(default_factory=list)

    @classmethod
    def sized(cls, columns: Sequence[str], rows: int, *, estimated: bool) -> "Sample":
        capacity = max(1, SAMPLE_BYTES // (4 * len(columns) + _ID_BYTES))
        # Allow for a high estimate, so that a table that fits is taken whole.
        return cls(tuple(columns), capacity, (2 if estimated else 1) * capacity / rows if columns else 0.0)

    @property
    def rows(self) -> int:
        return sum(len(ids) for ids, _ in self.parts)

    def add(self, table: pa.Table, ids: NDArray[np.uint64]) -> None:
        chosen = np.flatnonzero(draw(ids) < self.chance)
        if len(chosen):
            self._append(ids[chosen], table.select(self.columns).take(chosen))

    def merge(self, other: "Sample") -> None:
        for ids, table in other.parts:
            self._append(ids, table)

    def table(self) -> pa.Table | None:
        """The sampled rows in input order."""
        self._trim()
        self.parts.sort(key=lambda part: part[0][0])
        return pa.concat_tables(table for _, table in self.parts) if self.parts else None

    def _append(self, ids: NDArray[np.uint64], table: pa.Table) -> None:
        self.parts.append((ids, table))
        if self.rows > 1.25 * self.capacity:
            self._trim()

    def _trim(self) -> None:
        if self.rows <= self.capacity:
            return
        draws = [draw(ids) for ids, _ in self.parts]
        self.chance = float(np.partition(np.concatenate(draws), self.capacity)[self.capacity])
        for i, drawn in enumerate(draws):
            (ids, table), kept = self.parts[i], drawn < self.chance
            self.parts[i] = ids[kept], table.filter(kept)
        self.parts = [part for part in self.parts if len(part[0])]
