"""Sparse rows as one Arrow column of (index, value) lists, so that they take the same road as any table."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from daskgbm.data.core.kinds import ENTRY
from daskgbm.errors import InputError

#: XGBoost's predictor fills a dense row of the model's width.
MOST_WIDTH = 2**24
CsrArrays = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]


def csr_to_arrow(starts: NDArray[Any], indices: NDArray[Any], values: NDArray[Any]) -> pa.Array:
    fields = [pa.array(indices.astype(np.int32, copy=False)), pa.array(values.astype(np.float32, copy=False))]
    return pa.LargeListArray.from_arrays(
        starts.astype(np.int64), pa.StructArray.from_arrays(fields, fields=list(ENTRY))
    )


def arrow_to_csr(column: pa.Array | pa.ChunkedArray) -> CsrArrays:
    """Where each row starts, and the index and value of each entry."""
    rows = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    starts, (indices, values) = rows.offsets.to_numpy(), rows.flatten().flatten()
    return starts - starts[0], indices.to_numpy(), values.to_numpy()


def filter_entries(flat: CsrArrays, wanted: NDArray[np.bool_]) -> CsrArrays:
    starts, indices, values = flat
    return flat if wanted.all() else (np.append(0, np.cumsum(wanted))[starts], indices[wanted], values[wanted])


def scipy_to_arrow(matrix: Any) -> pa.Array:
    """From SciPy's CSR. A stored zero is a value, as in XGBoost."""
    if matrix.shape[1] > MOST_WIDTH:
        raise InputError(f"The matrix has {matrix.shape[1]:,} columns, and the limit is {MOST_WIDTH:,}.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    with np.errstate(over="ignore"):
        return csr_to_arrow(matrix.indptr, matrix.indices, matrix.data)


def arrow_to_scipy(column: pa.ChunkedArray, width: int) -> Any:
    """As CSR, without the entries past ``width``."""
    flat = arrow_to_csr(column)
    starts, indices, values = filter_entries(flat, flat[1] < width)
    return scipy.sparse.csr_matrix((values, indices, starts), (len(column), width))


def select_sparse_columns(column: pa.ChunkedArray, used: NDArray[np.int32]) -> Any:
    """As CSR with only these columns, whose indices rise."""
    starts, indices, values = arrow_to_csr(column)
    places = np.minimum(np.searchsorted(used, indices), len(used) - 1).astype(np.int32)
    starts, places, values = filter_entries((starts, places, values), used[places] == indices)
    return scipy.sparse.csr_matrix((values, places, starts), (len(column), len(used)))
