"""Finding groups of one-hot columns, which can be trained as one bundle.

A flag is a column that holds only true and false, or 1 and 0, and has no missing value. Two flags are exclusive if no
row sets both. A one-hot group is a set of exclusive flags of which every row sets one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array

#: A flag with one bit for each row of a batch, in 64-bit words. Several flags are stacked to (flags, words).
Bits = NDArray[np.uint64]
#: A symmetric matrix that says whether each pair of flags is exclusive. Its diagonal is false.
ExclusivePairs = NDArray[np.bool_]

#: The number of possible flags that are compared with each other. Later ones are not, because each pair takes a byte.
MAX_COMPARED_FLAGS = 4096
#: The lengths, in words, of the prefixes in which the first batch is compared. A few rows rule out most pairs.
_PREFIX_WORDS = (4, 32, 256)


def pack_bits(column: pa.ChunkedArray) -> Bits | None:
    """Return a column as bits, or ``None`` if it has a null or any value but 0 and 1."""
    if column.null_count:
        return None
    rows = len(column)
    words = np.zeros((rows + 63) // 64, np.uint64)
    used_bytes = words.view(np.uint8)[: (rows + 7) // 8]

    if pa.types.is_boolean(column.type):
        # Arrow already stores booleans as bits, but the bits after the last row are undefined.
        used_bytes[:] = np.frombuffer(pa.concat_arrays(column.chunks).buffers()[1], np.uint8, len(used_bytes))
        used_bytes[-1:] &= 0xFF >> (-rows % 8)
        return words

    values = to_float_array(column)
    is_one = values == 1
    if np.count_nonzero(is_one) != np.count_nonzero(values != 0):
        return None
    used_bytes[:] = np.packbits(is_one, bitorder="little")
    return words


def count_bits(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


def unpack_bits(bits: Bits, rows: int) -> NDArray[np.uint8]:
    return np.unpackbits(bits.view(np.uint8), count=rows, bitorder="little")


def has_overlap(stacked_flags: Bits) -> bool:
    """Return whether any row sets more than one of the flags."""
    return count_bits(stacked_flags) != count_bits(np.bitwise_or.reduce(stacked_flags))


@dataclass
class OneHotDetector:
    """Tracks which columns are flags, and which pairs of flags are exclusive.

    It is part of a `Survey`, so it is filled on the workers and merged on the driver. The order of the batches and
    of the merges does not change the result.
    """

    #: For each column that has been a flag so far, the number of rows that set it.
    trues: dict[str, int]
    #: The flags that are compared with each other.
    compared: list[str]
    #: Which pairs of `compared` have been exclusive so far. It is ``None`` before the first row.
    _exclusive_pairs: ExclusivePairs | None = None
    #: A cached partition of `compared` into sets of exclusive flags. It is emptied when the pairs change.
    _cliques: list[NDArray[np.intp]] = field(default_factory=list)

    @classmethod
    def among(cls, names: Sequence[str], compared: Sequence[str] | None = None) -> "OneHotDetector":
        """Return a detector for columns that may be flags. By default, it compares as many of them as it can."""
        if compared is None:
            compared = names[:MAX_COMPARED_FLAGS]
        return cls(dict.fromkeys(names, 0), list(compared))

    def add(self, flags: Mapping[str, Bits]) -> None:
        """Add the flags of one batch. A column that is not among them is not a flag, and is no longer tracked."""
        self.trues = {name: count + count_bits(flags[name]) for name, count in self.trues.items() if name in flags}
        self._drop_non_flags()
        if len(self.compared) < 2:
            return

        bits = np.stack([flags[name] for name in self.compared])
        if self._exclusive_pairs is None:
            self._exclusive_pairs = ~np.eye(len(bits), dtype=bool)
            for words in _PREFIX_WORDS:
                self._rule_out_pairs(bits[:, :words], self._exclusive_pairs)
        self._rule_out_pairs(bits, self._exclusive_pairs)

    def merge(self, other: "OneHotDetector") -> None:
        self.trues = {name: count + other.trues[name] for name, count in self.trues.items() if name in other.trues}
        self._drop_non_flags()
        if other._exclusive_pairs is not None:
            self._exclusive_pairs = self.get_exclusive_pairs(self.compared) & other.get_exclusive_pairs(self.compared)

    def get_exclusive_pairs(self, names: Sequence[str]) -> ExclusivePairs:
        """Return which pairs of these compared flags are exclusive."""
        if self._exclusive_pairs is None:
            return ~np.eye(len(names), dtype=bool)
        index_by_name = {name: index for index, name in enumerate(self.compared)}
        indices = np.array([index_by_name[name] for name in names], np.intp)
        return self._exclusive_pairs[np.ix_(indices, indices)]

    def exclusive(self, names: Sequence[str]) -> bool:
        """Return whether these columns are compared flags, and no row sets two of them."""
        if not set(names) <= set(self.compared):
            return False
        return bool(self.get_exclusive_pairs(names).sum() == len(names) * (len(names) - 1))

    def groups(self, rows: int, names: Sequence[str]) -> list[list[str]]:
        """Return the one-hot groups among ``names``, in column order, for a table of ``rows`` rows."""
        allowed_names = set(names)
        flags = [name for name in self.compared if name in allowed_names and 0 < self.trues[name] < rows]
        exclusive_pairs = self.get_exclusive_pairs(flags)
        true_counts = np.array([self.trues[name] for name in flags], np.int64)

        # Encoders write a variable's columns side by side. Failing that, the frequent flags are the surest guide.
        column_order = np.arange(len(flags))
        frequency_order = np.argsort(-true_counts, kind="stable")

        groups = []
        is_ungrouped = np.ones(len(flags), bool)
        for order in (column_order, frequency_order):
            remaining = order[is_ungrouped[order]]
            for group in _iter_one_hot_groups(
                exclusive_pairs[np.ix_(remaining, remaining)], true_counts[remaining], rows
            ):
                is_ungrouped[remaining[group]] = False
                groups.append(sorted(remaining[group]))
        return [[flags[index] for index in group] for group in sorted(groups)]

    def _drop_non_flags(self) -> None:
        """Stop comparing the columns that have turned out not to be flags."""
        flags = [name for name in self.compared if name in self.trues]
        if len(flags) == len(self.compared):
            return
        if self._exclusive_pairs is not None:
            self._exclusive_pairs = self.get_exclusive_pairs(flags)
        self.compared = flags
        self._cliques = []

    def _rule_out_pairs(self, bits: Bits, exclusive_pairs: ExclusivePairs) -> None:
        """Clear the entries of ``exclusive_pairs`` for the flags that some row of ``bits`` sets together."""
        if not self._cliques:
            self._cliques = list(_iter_cliques(exclusive_pairs))

        # One sweep confirms a whole clique. Only the other pairs have to be checked one by one.
        unchecked = np.triu(exclusive_pairs)
        for clique in self._cliques:
            if not has_overlap(bits[clique]):
                unchecked[np.ix_(clique, clique)] = False

        for flag in np.flatnonzero(unchecked.any(axis=1)):
            partners = np.flatnonzero(unchecked[flag])
            set_words = np.flatnonzero(bits[flag])
            overlapping = partners[(bits[np.ix_(partners, set_words)] & bits[flag, set_words]).any(axis=1)]
            if len(overlapping):
                exclusive_pairs[flag, overlapping] = False
                exclusive_pairs[overlapping, flag] = False
                self._cliques = []


def _iter_cliques(exclusive_pairs: ExclusivePairs) -> Iterator[NDArray[np.intp]]:
    """Partition the flags greedily into sets whose members are all exclusive of each other."""
    is_unassigned = np.ones(len(exclusive_pairs), bool)
    while is_unassigned.any():
        clique = []
        can_join = is_unassigned.copy()
        while can_join.any():
            flag = int(can_join.argmax())
            clique.append(flag)
            can_join &= exclusive_pairs[flag]
        is_unassigned[clique] = False
        yield np.array(clique)


def _iter_one_hot_groups(
    exclusive_pairs: ExclusivePairs, true_counts: NDArray[np.int64], rows: int
) -> Iterator[list[int]]:
    """Yield sets of exclusive flags whose counts add up to ``rows``.

    Each flag in turn starts a set, which grows greedily by the flags after it.
    """
    is_available = np.ones(len(exclusive_pairs), bool)
    for first in range(len(exclusive_pairs)):
        group = []
        can_join = is_available.copy()
        uncovered_rows = rows
        while is_available[first] and uncovered_rows and true_counts @ can_join >= uncovered_rows:
            flag = int(can_join.argmax())
            group.append(flag)
            can_join &= exclusive_pairs[flag]
            uncovered_rows -= true_counts[flag]

        is_available[first] = False
        if not uncovered_rows:
            is_available[group] = False
            yield group
