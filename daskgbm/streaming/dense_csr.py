"""Giving dense batches to XGBoost as CSR matrices, which it bins about a quarter faster on the CPU."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray


class DenseToCsr:
    """Converts the batches of one matrix. They share their index arrays, so only the values are copied.

    Every value is stored, including those that mean missing, which XGBoost skips just as it does in an array.
    """

    def __init__(self) -> None:
        self._column_indices: NDArray[np.int32] = np.empty(0, np.int32)

    def convert(self, values: NDArray[Any]) -> Any:
        rows, width = values.shape
        if len(self._column_indices) < values.size:
            self._column_indices = np.tile(np.arange(width, dtype=np.int32), rows)
        row_starts = np.arange(rows + 1, dtype=np.int32) * width
        arrays = (values.ravel(order="C"), self._column_indices[: values.size], row_starts)
        return scipy.sparse.csr_matrix(arrays, shape=values.shape, copy=False)
