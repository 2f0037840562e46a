"""A batch's features in their smallest types, and widening them to the float32 matrix that XGBoost takes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

#: A function like ``np.empty``. Training on a GPU passes one that allocates pinned memory.
Allocate = Callable[[tuple[int, int], DTypeLike], NDArray[Any]]
#: The value that stands for missing in an integer block.
MISSING_CODE = -1


class Block(NamedTuple):
    """The columns of a batch that have the same type."""

    #: Each column's position in the matrix.
    positions: list[int]
    #: The shape is (columns, rows), so that each column is contiguous.
    values: NDArray[Any]


#: An encoded batch: blocks, or a SciPy CSR matrix for sparse rows.
Encoded = list[Block] | Any


def allocate_blocks(dtypes: Sequence[type], rows: int, allocate: Allocate) -> tuple[list[Block], list[NDArray[Any]]]:
    """Return an unfilled block for each distinct type, and for each column the view of a block to fill."""
    positions_by_type: dict[type, list[int]] = {}
    for position, dtype in enumerate(dtypes):
        positions_by_type.setdefault(dtype, []).append(position)

    blocks = []
    views_by_position: dict[int, NDArray[Any]] = {}
    for dtype, positions in positions_by_type.items():
        values = allocate((len(positions), rows), dtype)
        blocks.append(Block(positions, values))
        views_by_position.update(zip(positions, values, strict=True))
    return blocks, [views_by_position[position] for position in range(len(dtypes))]


def choose_code_type(category_count: int) -> type:
    """Return the smallest signed integer type that holds ``category_count`` category codes."""
    if category_count <= 2**7:
        return np.int8
    if category_count <= 2**15:
        return np.int16
    return np.int32


def widen(blocks: list[Block], arrays: Any = np) -> Any:
    """Return the blocks as a float32 matrix of rows by columns, with NaN for missing. ``arrays`` is NumPy or CuPy."""
    first_values = blocks[0].values
    if len(blocks) == 1 and first_values.dtype == np.float32:
        return first_values.T

    column_count = sum(len(block.positions) for block in blocks)
    columns = arrays.empty((column_count, first_values.shape[1]), np.float32)
    for positions, values in blocks:
        # Neighboring columns are copied as one slice.
        starts = [i for i, position in enumerate(positions) if i == 0 or position != positions[i - 1] + 1]
        for start, stop in itertools.pairwise([*starts, len(positions)]):
            source = values[start:stop]
            target = columns[positions[start] : positions[start] + stop - start]
            target[...] = source
            if values.dtype != np.float32:
                arrays.copyto(target, np.float32(np.nan), where=source == MISSING_CODE)
    return columns.T


def densify(matrix: Any, arrays: Any, order: str) -> Any:
    """Return a CSR matrix as float32 rows, with NaN for its absent entries. Only the entries are copied to a GPU."""
    entries = matrix.tocoo()
    dense = arrays.full(matrix.shape, np.nan, np.float32, order)
    dense[arrays.asarray(entries.row), arrays.asarray(entries.col)] = arrays.asarray(entries.data)
    return dense
