"""Random numbers that are a function of an id, and so are the same on every worker. The ids may be on a GPU.

The constants decide which rows are held out or sampled, so changing one would change users' models.
"""

import numpy as np
from numpy.typing import NDArray

#: The bits of precision in a float64.
_MANTISSA_BITS = 53


def splitmix64(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble each number with one step of the SplitMix64 generator."""
    bits: NDArray[np.uint64] = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def hash_uniform(ids: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return a uniform number in [0, 1) for each row id."""
    return (splitmix64(ids) >> np.uint64(64 - _MANTISSA_BITS)).astype(np.float64) * 2.0**-_MANTISSA_BITS
