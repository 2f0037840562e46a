"""Helpers for code that runs on NumPy and CuPy arrays alike, and so takes its functions from its arguments' module."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A NumPy or CuPy array.
Array = Any


def array_module(values: Array) -> Any:
    """Return ``numpy`` or ``cupy``, whichever made ``values``."""
    return sys.modules[type(values).__module__.partition(".")[0]]


def to_host(values: Array) -> NDArray[Any]:
    """Return a NumPy array as it is, and a CuPy array as a copy in host memory."""
    return values if isinstance(values, np.ndarray) else values.get()


def sum_by_index(indices: Array, weights: Array | None, length: int) -> Array:
    """Return the sum of the weights at each index below ``length``, as float64. Without weights, count the indices."""
    arrays = array_module(indices)
    if weights is None and arrays is not np:
        # CuPy's unweighted count goes through CUB, whose temporary memory grows with the bins and is not planned for.
        weights = arrays.ones(len(indices), np.float32)
    return arrays.bincount(indices, weights, length).astype(np.float64, copy=False)
