"""The codes of sparse rows, which are stored as one list of (feature, code) pairs for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from daskgbm.data.core.sparse import arrow_to_csr
from daskgbm.encoding.bins import Values
from daskgbm.planning.matrix.cpu_matrix import code_bytes

_SIGN_BIT = np.uint32(2**31)


class SparseCodes:
    """Converts between SciPy matrices of values and Arrow columns of codes, for all features at once."""

    def __init__(self, code_values: Sequence[Values]) -> None:
        """Take the value that each code of each feature stands for, in rising order."""
        counts = np.array(list(map(len, code_values)))
        self._values = np.concatenate(code_values)
        self._first_positions = np.cumsum(counts) - counts
        self._keys = _make_sort_keys(np.repeat(np.arange(len(counts)), counts), self._values)
        self._code_type = np.dtype(f"u{code_bytes(int(counts.max()))}")
        self.arrow_type = pa.large_list(
            pa.struct({"feature": pa.int32(), "code": pa.from_numpy_dtype(self._code_type)})
        )

    def encode(self, matrix: Any) -> pa.Array:
        """Return the codes of a CSR matrix that has a column for each feature."""
        positions = np.searchsorted(self._keys, _make_sort_keys(matrix.indices, matrix.data), "right") - 1
        codes = np.maximum(positions - self._first_positions[matrix.indices], 0).astype(self._code_type)
        fields = [pa.array(matrix.indices.astype(np.int32)), pa.array(codes)]
        entries = pa.StructArray.from_arrays(fields, fields=list(self.arrow_type.value_type))
        return pa.LargeListArray.from_arrays(matrix.indptr.astype(np.int64), entries)

    def decode(self, column: pa.ChunkedArray) -> Any:
        """Return a CSR matrix of the values that the codes stand for."""
        row_starts, features, codes = arrow_to_csr(column)
        values = self._values[self._first_positions[features] + codes]
        return scipy.sparse.csr_matrix((values, features, row_starts), (len(column), len(self._first_positions)))


def _make_sort_keys(features: NDArray[Any], values: Values) -> NDArray[np.uint64]:
    """Return integers that sort by feature, and then by value."""
    bits = (values + np.float32(0)).view(np.uint32)  # Adding zero turns -0.0 into 0.0.
    ordered_bits = np.where(bits < _SIGN_BIT, bits | _SIGN_BIT, ~bits)
    keys: NDArray[np.uint64] = (features.astype(np.uint64) << np.uint64(32)) | ordered_bits
    return keys
