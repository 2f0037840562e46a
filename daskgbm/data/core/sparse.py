"""Sparse rows as one Arrow column, so that they are split, filtered and spilled by the same code as any table.

Each value of the column is a row: a list of (index, value) pairs, which are called entries.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from daskgbm.data.core.kinds import SPARSE_ENTRY_TYPE
from daskgbm.errors import InputError

#: The width is limited because XGBoost's predictor fills a dense row as wide as the model.
MOST_WIDTH = 2**24


class CsrArrays(NamedTuple):
    """The three arrays of a matrix in compressed sparse row format."""

    #: The position of each row's first entry, followed by the number of entries. SciPy calls this ``indptr``.
    row_starts: NDArray[np.int64]
    indices: NDArray[np.int32]
    values: NDArray[np.float32]


def csr_to_arrow(starts: NDArray[Any], indices: NDArray[Any], values: NDArray[Any]) -> pa.Array:
    fields = [pa.array(indices.astype(np.int32, copy=False)), pa.array(values.astype(np.float32, copy=False))]
    entries = pa.StructArray.from_arrays(fields, fields=list(SPARSE_ENTRY_TYPE))
    return pa.LargeListArray.from_arrays(starts.astype(np.int64), entries)


def arrow_to_csr(column: pa.Array | pa.ChunkedArray) -> CsrArrays:
    rows = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    offsets = rows.offsets.to_numpy()  # The offsets of a slice do not start at 0.
    indices, values = rows.flatten().flatten()
    return CsrArrays(offsets - offsets[0], indices.to_numpy(), values.to_numpy())


def filter_entries(csr: CsrArrays, mask: NDArray[np.bool_]) -> CsrArrays:
    """Return the same rows with only the entries for which ``mask`` is true."""
    if mask.all():
        return csr
    num_kept_before = np.append(0, np.cumsum(mask))
    return CsrArrays(num_kept_before[csr.row_starts], csr.indices[mask], csr.values[mask])


def scipy_to_arrow(matrix: Any) -> pa.Array:
    """Convert a SciPy CSR matrix. A stored zero is a value and not missing, as in XGBoost."""
    if matrix.shape[1] > MOST_WIDTH:
        raise InputError(f"The matrix has {matrix.shape[1]:,} columns, and the limit is {MOST_WIDTH:,}.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    with np.errstate(over="ignore"):  # A value beyond float32 is reported when the column is converted.
        return csr_to_arrow(matrix.indptr, matrix.indices, matrix.data)


def arrow_to_scipy(column: pa.ChunkedArray, width: int) -> Any:
    """Return a SciPy CSR matrix of ``width`` columns. Entries beyond that width are dropped."""
    csr = arrow_to_csr(column)
    return _build_matrix(filter_entries(csr, csr.indices < width), width)


def select_sparse_columns(column: pa.ChunkedArray, selected: NDArray[np.int32]) -> Any:
    """Return a SciPy CSR matrix of only the ``selected`` columns, whose indices must be in rising order."""
    csr = arrow_to_csr(column)
    new_indices = np.minimum(np.searchsorted(selected, csr.indices), len(selected) - 1).astype(np.int32)
    is_selected = selected[new_indices] == csr.indices
    return _build_matrix(filter_entries(csr._replace(indices=new_indices), is_selected), len(selected))


def _build_matrix(csr: CsrArrays, width: int) -> Any:
    return scipy.sparse.csr_matrix((csr.values, csr.indices, csr.row_starts), (len(csr.row_starts) - 1, width))
