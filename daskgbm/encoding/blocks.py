"""A batch's features in their smallest types, and widening them to the float32 that XGBoost takes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Allocate = Callable[[tuple[int, int], DTypeLike], NDArray[Any]]
#: Stands for missing in the integer blocks.
ABSENT = -1


class Block(NamedTuple):
    """Some columns of a batch, a column to a row of `values`."""

    positions: list[int]
    values: NDArray[Any]


#: Blocks, or a SciPy CSR matrix.
Encoded = list[Block] | Any


def densify(matrix: Any, arrays: Any, order: str) -> Any:
    """Return a CSR matrix as float32 rows, with NaN for its absent entries. Only the entries are copied to a GPU."""
    entries = matrix.tocoo()
    dense = arrays.full(matrix.shape, np.nan, np.float32, order)
    dense[arrays.asarray(entries.row), arrays.asarray(entries.col)] = arrays.asarray(entries.data)
    return dense


def allocate_blocks(dtypes: Sequence[type], rows: int, allocate: Allocate) -> tuple[list[Block], list[NDArray[Any]]]:
    """A block for each distinct type, and each column's place in them, to be filled."""
    groups: dict[type, list[int]] = {}
    for position, dtype in enumerate(dtypes):
        groups.setdefault(dtype, []).append(position)
    blocks = [Block(positions, allocate((len(positions), rows), dtype)) for dtype, positions in groups.items()]
    places = {position: out for block in blocks for position, out in zip(*block, strict=True)}
    return blocks, [places[position] for position in range(len(dtypes))]


def code_type(levels: int) -> type:
    return np.int8 if levels <= 2**7 else np.int16 if levels <= 2**15 else np.int32


def widen(blocks: list[Block], arrays: Any = np) -> Any:
    """A float32 matrix of rows by columns, with NaN for missing. ``arrays`` is NumPy or CuPy."""
    first = blocks[0].values
    if len(blocks) == 1 and first.dtype == np.float32:
        return first.T
    matrix = arrays.empty((sum(len(block.positions) for block in blocks), first.shape[1]), np.float32)
    for positions, values in blocks:
        # Neighbouring columns are copied as one slice.
        starts = [i for i, position in enumerate(positions) if i == 0 or position != positions[i - 1] + 1]
        for start, stop in zip(starts, [*starts[1:], len(positions)], strict=True):
            source, target = values[start:stop], matrix[positions[start] : positions[start] + stop - start]
            target[...] = source
            if values.dtype != np.float32:
                arrays.copyto(target, np.float32(np.nan), where=source == ABSENT)
    return matrix.T
