"""Replacing values by the numbers of their bins. These bin codes mostly take one byte, and offer the same splits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskgbm.array_module import Array, array_module
from daskgbm.encoding.bins import Bins, Values, build_reference, get_cuts
from daskgbm.encoding.packing import Packing
from daskgbm.planning.matrix.cpu_matrix import code_bytes

Codes = NDArray[np.unsignedinteger[Any]]

_GRID_CELLS = 2**11
#: This keeps the grid's scale finite in float32 when the cuts are very close together.
_MAX_GRID_SCALE = 1e30
#: XGBoost takes the code for missing as a float32, which is exact only up to here.
_MAX_MISSING_CODE = 2**24


@dataclass(frozen=True)
class CodeFormat:
    """How the bin codes of one table are stored. In a column with missing values, the highest code means missing."""

    dtype: np.dtype[Any]
    #: Whether each column may have missing values.
    has_missing: NDArray[np.bool_]
    #: Whether the highest code means missing in some columns, and is an ordinary bin in others.
    is_ambiguous: bool

    @classmethod
    def for_columns(cls, bin_counts: Sequence[int], has_missing: Sequence[bool]) -> "CodeFormat":
        mask = np.array(has_missing, bool)
        dtype = np.dtype(f"u{code_bytes(int(np.max(bin_counts + mask)))}")
        return cls(dtype, mask, is_ambiguous=bool(mask.any() and max(bin_counts) > np.iinfo(dtype).max))

    @property
    def missing_code(self) -> int:
        return min(np.iinfo(self.dtype).max, _MAX_MISSING_CODE)

    @property
    def xgboost_missing(self) -> float:
        """The ``missing`` to pass to XGBoost together with the result of `to_xgboost`."""
        if not self.has_missing.any():
            return np.nan
        return self.missing_code + 1 if self.is_ambiguous else self.missing_code

    def to_xgboost(self, codes: Array) -> Array:
        """Return rows of codes, on any device, in which one number means missing in every column."""
        if not self.is_ambiguous:
            return codes
        wide_codes = codes.astype(f"u{2 * self.dtype.itemsize}")
        wide_codes += (codes == self.missing_code) & array_module(codes).asarray(self.has_missing)
        return wide_codes


class BinEncoder:
    """Converts values to bin codes, and converts thresholds between the two, for the sampled tier.

    Each rank has one for the length of an attempt. Create it outside the communicator, because it builds matrices.
    A category's bin code is its category code.
    """

    def __init__(self, bins: Bins, packing: Packing) -> None:
        self.types = packing.feature_types
        self.max_bin = bins.max_bin
        self._bin_counts = bins.counts(packing)
        self._cuts = get_cuts(bins.reference(packing))
        self._finders = [
            None if feature_type == "c" else BinFinder(cuts[1:-1])
            for cuts, feature_type in zip(self._cuts, self.types, strict=True)
        ]

        all_codes = [np.arange(count, dtype=np.float32) for count in self._bin_counts]
        #: The matrix to pass as ``ref=`` for rows of bin codes. It gives each code a bin of its own.
        self.reference = build_reference(all_codes, packing, bins.max_bin)

    def get_code_format(self, has_missing: Sequence[bool]) -> CodeFormat:
        """Return the format of a table's codes, given whether each of its columns may have missing values."""
        return CodeFormat.for_columns(self._bin_counts, has_missing)

    def encode(
        self, values: NDArray[np.float32], code_format: CodeFormat, map_columns: Callable[..., Any] = map
    ) -> Codes:
        """Return the bin codes of a matrix, in row-major order. ``map_columns`` is ``map``, or a thread pool's."""
        codes_by_column: Codes = np.empty(values.shape[::-1], code_format.dtype)

        def encode_column(index: int) -> None:
            codes_by_column[index] = self.encode_column(index, np.ascontiguousarray(values[:, index]), code_format)

        list(map_columns(encode_column, range(len(codes_by_column))))
        return np.ascontiguousarray(codes_by_column.T)

    def encode_column(self, index: int, values: Values, code_format: CodeFormat) -> NDArray[Any]:
        """Return the bin codes of one packed column's values, in any numeric type."""
        finder = self._finders[index]
        codes = values if finder is None else finder(values)
        return np.where(np.isnan(values), code_format.missing_code, codes) if code_format.has_missing[index] else codes

    def threshold_to_cut(self, column: int, threshold: float) -> float:
        """Return the value that divides a column's rows as a threshold on its bin codes does."""
        code = math.ceil(min(max(threshold, 0), self._bin_counts[column]))
        return float(self._cuts[column][code])

    def cut_to_threshold(self, column: int, cut: float) -> float:
        """Return the threshold on a column's bin codes that divides its rows as the value ``cut`` does."""
        return float(np.searchsorted(self._cuts[column], np.float32(cut)))


class BinFinder:
    """Computes ``np.searchsorted(cuts, values, "right")`` for one column, several times as fast as NumPy.

    An even grid over the range of the cuts gives each value the number of cuts in earlier cells. A vectorized binary
    search then takes only as many steps as the fullest cell needs.
    """

    def __init__(self, cuts: Values) -> None:
        self._low, self._high = cuts[[0, -1]] if len(cuts) else np.zeros(2, np.float32)
        span = float(self._high) - float(self._low)
        self._scale = np.float32(min(_GRID_CELLS / span, _MAX_GRID_SCALE) if span else 1)

        cuts_per_cell = np.bincount(self._find_cells(cuts), minlength=1)
        self._cuts_before_cell = (np.cumsum(cuts_per_cell) - cuts_per_cell).astype(np.int32)
        self._steps = [1 << bit for bit in reversed(range(int(cuts_per_cell.max()).bit_length()))]
        # A step past the last cut is clipped to this NaN, which no value passes.
        self._cuts = np.append(cuts, np.float32(np.nan))

    def __call__(self, values: Values) -> NDArray[np.intp]:
        codes: NDArray[np.intp] = self._cuts_before_cell.take(self._find_cells(values), mode="clip").astype(np.intp)
        for step in self._steps:
            passed = self._cuts[step - 1 :].take(codes, mode="clip") <= values
            codes += passed if step == 1 else passed * step
        return codes

    def _find_cells(self, values: Values) -> NDArray[np.intp]:
        """Return each value's grid cell. Rounding does no harm: it keeps the order, and affects the cuts alike."""
        positions: Values = np.fmin(np.fmax(values, self._low), self._high)
        positions *= self._scale
        positions -= self._low * self._scale
        return positions.astype(np.intp)
