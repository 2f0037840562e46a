"""Values as the numbers of their bins, which take a byte each and offer the same splits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskgbm.encoding.bins import Bins, Values, build_reference, get_cuts
from daskgbm.encoding.packing import Packing
from daskgbm.planning.memory import code_bytes

Codes = NDArray[np.unsignedinteger[Any]]
_CELLS = 2**11


class BinEncoder:
    """Make it outside the communicator. A category's code is its own."""

    def __init__(self, bins: Bins, packing: Packing) -> None:
        self.types, self.max_bin, self._counts = packing.feature_types, bins.max_bin, bins.counts(packing)
        self._cuts = get_cuts(bins.reference(packing))
        pairs = zip(self._cuts, self.types, strict=True)
        self._finders = [None if kind == "c" else _Finder(cuts[1:-1]) for cuts, kind in pairs]
        #: Gives each code a bin of its own.
        self.reference = build_reference([np.arange(n, dtype=np.float32) for n in self._counts], packing, bins.max_bin)

    def storage(self, dense: bool) -> tuple[np.dtype[Any], float]:
        """The type of a table's codes, and the one that stands for missing."""
        dtype = np.dtype(f"u{code_bytes(max(self._counts), dense)}")
        return dtype, np.nan if dense else float(min(np.iinfo(dtype).max, 2**24))

    def encode(self, values: NDArray[np.float32], dense: bool, each: Callable[..., Any] = map) -> Codes:
        """``each`` maps a function over the columns."""
        dtype, missing = self.storage(dense)
        codes: Codes = np.empty(values.shape[::-1], dtype)

        def fill(place: int) -> None:
            column, finder = np.ascontiguousarray(values[:, place]), self._finders[place]
            found = column if finder is None else finder(column)
            codes[place] = found if dense else np.where(np.isnan(column), int(missing), found)

        list(each(fill, range(len(codes))))
        return np.ascontiguousarray(codes.T)

    def cut(self, column: int, threshold: float) -> float:
        """The value at which a threshold on codes parts the rows."""
        return float(self._cuts[column][math.ceil(min(max(threshold, 0), self._counts[column]))])

    def threshold(self, column: int, cut: float) -> float:
        return float(np.searchsorted(self._cuts[column], np.float32(cut)))


class _Finder:
    """``np.searchsorted(cuts, values, "right")``, several times as fast: an even grid finds all but the last steps."""

    def __init__(self, cuts: Values) -> None:
        self._low, self._high = cuts[[0, -1]] if len(cuts) else np.zeros(2, np.float32)
        span = float(self._high) - float(self._low)
        self._scale = np.float32(min(_CELLS / span, 1e30) if span else 1)
        crowds = np.bincount(self._cells(cuts), minlength=1)
        self._before = (np.cumsum(crowds) - crowds).astype(np.int32)
        self._steps = [1 << bit for bit in reversed(range(int(crowds.max()).bit_length()))]
        self._cuts = np.append(cuts, np.float32(np.nan))

    def __call__(self, values: Values) -> NDArray[np.intp]:
        found: NDArray[np.intp] = self._before.take(self._cells(values), mode="clip").astype(np.intp)
        for step in self._steps:
            passed = self._cuts[step - 1 :].take(found, mode="clip") <= values
            found += passed if step == 1 else passed * step
        return found

    def _cells(self, values: Values) -> NDArray[np.intp]:
        """Rounding may be as coarse as it likes, since it keeps the order, and the cuts meet the same."""
        places: Values = np.fmin(np.fmax(values, self._low), self._high)
        places *= self._scale
        places -= self._low * self._scale
        return places.astype(np.intp)
