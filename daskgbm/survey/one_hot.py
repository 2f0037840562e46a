"""Columns that hold nothing but true and false, or 1 and 0, and which of them are never set in the same row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array

#: A bit for each row of a batch, or such a row of words for each of several columns.
Bits = NDArray[np.uint64]
Pairs = NDArray[np.bool_]
#: Exclusive columns are looked for among so many, the first that could be flags. It takes a byte for each pair.
MOST_COMPARED = 4096
#: A few rows settle most pairs, and more rows most of the rest.
_FIRST_WORDS = (4, 32, 256)


def pack_bits(column: pa.ChunkedArray) -> Bits | None:
    """``None`` if the column has a null, or any value but 0 and 1."""
    rows = len(column)
    if column.null_count:
        return None
    octets = np.zeros(-(-rows // 64) * 8, np.uint8)
    used = octets[: -(-rows // 8)]
    if pa.types.is_boolean(column.type):
        used[:] = np.frombuffer(pa.concat_arrays(column.chunks).buffers()[1], np.uint8, len(used))
        used[-1:] &= 0xFF >> (-rows % 8)
    else:
        values = to_float_array(column)
        ones = values == 1
        if np.count_nonzero(ones) != np.count_nonzero(values != 0):
            return None
        used[:] = np.packbits(ones, bitorder="little")
    return octets.view(np.uint64)


def count_bits(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


def unpack_bits(bits: Bits, rows: int) -> NDArray[np.uint8]:
    return np.unpackbits(bits.view(np.uint8), count=rows, bitorder="little")


@dataclass
class OneHotDetector:
    """Merges to the same result in any order."""

    #: For each column that has been a flag so far, the rows in which it is set.
    trues: dict[str, int]
    compared: list[str]
    #: For each pair of `compared`, whether no row has set both. ``None`` before the first row.
    _apart: Pairs | None = None
    _cliques: list[NDArray[np.intp]] = field(default_factory=list)

    @classmethod
    def among(cls, names: Sequence[str], compared: Sequence[str] | None = None) -> "OneHotDetector":
        return cls(dict.fromkeys(names, 0), list(names[:MOST_COMPARED] if compared is None else compared))

    def add(self, found: Mapping[str, Bits]) -> None:
        """Take a batch's flags. The columns that are not among them are no flags."""
        self.trues = {name: count + count_bits(found[name]) for name, count in self.trues.items() if name in found}
        self._narrow()
        if len(self.compared) < 2:
            return
        bits = np.stack([found[name] for name in self.compared])
        if self._apart is None:
            self._apart = ~np.eye(len(bits), dtype=bool)
            for words in _FIRST_WORDS:
                self._compare(bits[:, :words], self._apart)
        self._compare(bits, self._apart)

    def merge(self, other: "OneHotDetector") -> None:
        self.trues = {name: count + other.trues[name] for name, count in self.trues.items() if name in other.trues}
        self._narrow()
        if other._apart is not None:
            self._apart = self.mutually_exclusive(self.compared) & other.mutually_exclusive(self.compared)

    def mutually_exclusive(self, names: Sequence[str]) -> Pairs:
        if self._apart is None:
            return ~np.eye(len(names), dtype=bool)
        places = {name: place for place, name in enumerate(self.compared)}
        chosen = np.array([places[name] for name in names], np.intp)
        return self._apart[np.ix_(chosen, chosen)]

    def exclusive(self, names: Sequence[str]) -> bool:
        """Whether these are flags, and no row sets two of them."""
        return set(names) <= set(self.compared) and self.mutually_exclusive(names).sum() == len(names) * (
            len(names) - 1
        )

    def groups(self, rows: int, names: Sequence[str]) -> list[list[str]]:
        """Groups of ``names`` of which each of the table's ``rows`` sets exactly one, in the table's order."""
        wanted = set(names)
        names = [name for name in self.compared if name in wanted and 0 < self.trues[name] < rows]
        apart, trues = self.mutually_exclusive(names), np.array([self.trues[name] for name in names], np.int64)
        free, groups = np.ones(len(names), bool), []
        # Encoders write a variable's columns side by side. Failing that, the frequent ones are the surest guide.
        for order in (np.arange(len(names)), np.argsort(-trues, kind="stable")):
            order = order[free[order]]
            for group in _covers(apart[np.ix_(order, order)], trues[order], rows):
                free[order[group]] = False
                groups.append(sorted(order[group]))
        return [[names[place] for place in group] for group in sorted(groups)]

    def _narrow(self) -> None:
        kept = [name for name in self.compared if name in self.trues]
        if len(kept) < len(self.compared):
            self._apart = None if self._apart is None else self.mutually_exclusive(kept)
            self.compared, self._cliques = kept, []

    def _compare(self, bits: Bits, apart: Pairs) -> None:
        # One sweep clears a whole set of columns that are still exclusive. Only the other pairs cost one by one.
        self._cliques = self._cliques or list(_cliques(apart))
        suspect = np.triu(apart)
        for clique in self._cliques:
            if count_bits(bits[clique]) == count_bits(np.bitwise_or.reduce(bits[clique])):
                suspect[np.ix_(clique, clique)] = False
        for one in np.flatnonzero(suspect.any(axis=1)):
            others, words = np.flatnonzero(suspect[one]), np.flatnonzero(bits[one])
            met = others[(bits[np.ix_(others, words)] & bits[one, words]).any(axis=1)]
            if len(met):
                apart[one, met] = apart[met, one] = False
                self._cliques = []


def _cliques(apart: Pairs) -> Iterator[NDArray[np.intp]]:
    """Any partition of the columns into sets that are exclusive so far."""
    free = np.ones(len(apart), bool)
    while free.any():
        allowed, members = free.copy(), []
        while allowed.any():
            members.append(int(allowed.argmax()))
            allowed &= apart[members[-1]]
        free[members] = False
        yield np.array(members)


def _covers(apart: Pairs, trues: NDArray[np.int64], rows: int) -> Iterator[list[int]]:
    """Exclusive columns whose trues add up to the rows, grown from each column in turn by those after it."""
    free = np.ones(len(apart), bool)
    for first in range(len(apart)):
        allowed, members, lacking = free.copy(), [], rows
        while free[first] and lacking and trues @ allowed >= lacking:
            members.append(int(allowed.argmax()))
            allowed &= apart[members[-1]]
            lacking -= trues[members[-1]]
        free[first] = False
        if not lacking:
            free[members] = False
            yield members
