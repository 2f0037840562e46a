"""Code that runs on NumPy's and CuPy's arrays alike takes its functions from the module of its arguments."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An array of NumPy or of CuPy.
Array = Any


def array_module(values: Array) -> Any:
    """Return ``numpy`` or ``cupy``, whichever made ``values``."""
    return sys.modules[type(values).__module__.partition(".")[0]]


def to_host(values: Array) -> NDArray[Any]:
    return values if isinstance(values, np.ndarray) else values.get()


def sum_by_index(indices: Array, weights: Array | None, length: int) -> Array:
    """Return the sum of the weights at each index below ``length``, as float64. Without weights, count the indices."""
    arrays = array_module(indices)
    if weights is None and arrays is not np:
        # CuPy's unweighted count goes through CUB, whose scratch space grows with the bins and is in no plan.
        weights = arrays.ones(len(indices), np.float32)
    return arrays.bincount(indices, weights, length).astype(np.float64, copy=False)
