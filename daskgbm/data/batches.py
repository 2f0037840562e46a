"""Joining the pieces that readers yield into batches of one size, however the files were split."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.splits import Piece
from daskgbm.data.roles import Roles

#: A row id holds the row's offset in its split in this many low bits, and the split's index in the bits above.
OFFSET_BITS = 40


class RowRange(NamedTuple):
    """Consecutive rows of one split."""

    #: The split's index.
    split: int
    #: The position of the first row in the split.
    offset: int
    rows: int


@dataclass(frozen=True)
class Batch:
    """Rows of one or more splits as one table."""

    table: pa.Table
    #: Where the table's rows come from, in order.
    row_ranges: tuple[RowRange, ...]

    def row_ids(self) -> NDArray[np.uint64]:
        """Return each row's split and offset as one number. The ids increase in input order."""
        ids = []
        for split, offset, rows in self.row_ranges:
            first_id = (split << OFFSET_BITS) + offset
            ids.append(np.arange(first_id, first_id + rows, dtype=np.uint64))
        return np.concatenate(ids)


def iter_batches(pieces: Iterable[Piece], rows: int, *, release_memory: bool = True) -> Generator[Batch, None, None]:
    """Yield batches of exactly ``rows`` rows, and then a shorter batch if any rows are left.

    Arrow's allocator keeps memory that another thread has freed for a second, in which many batches are read. With
    ``release_memory``, that memory is given back after each batch.
    """
    pending: list[Piece] = []
    free_rows = rows
    for split, offset, remainder in pieces:
        while remainder.num_rows:
            count = min(free_rows, remainder.num_rows)
            pending.append(Piece(split, offset, remainder.slice(0, count)))
            remainder = remainder.slice(count)
            offset += count
            free_rows -= count
            if not free_rows:
                yield _drain_pieces(pending)
                free_rows = rows
                if release_memory:
                    pa.default_memory_pool().release_unused()
    if pending:
        yield _drain_pieces(pending)


def _drain_pieces(pieces: list[Piece]) -> Batch:
    """Join the pieces and empty the list, so that the list does not keep the batch's rows in memory."""
    table = pa.Table.from_batches(piece.rows for piece in pieces)
    row_ranges = tuple(RowRange(piece.split, piece.offset, piece.rows.num_rows) for piece in pieces)
    pieces.clear()
    return Batch(table, row_ranges)


def labeled_mask(table: pa.Table | pa.RecordBatch, roles: Roles) -> NDArray[np.bool_] | None:
    """Return a mask of the rows that have a label, or ``None`` if every row has one.

    A row with several targets needs all of them. A row with label bounds needs at least one bound.
    """
    is_missing = np.stack(
        [pc.is_null(table[name], nan_is_null=True).to_numpy(zero_copy_only=False) for name in roles.labels]
    )
    is_labeled: NDArray[np.bool_] = ~(is_missing.all(axis=0) if roles.bounded else is_missing.any(axis=0))
    return None if is_labeled.all() else is_labeled


def to_float_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return a float column as a NumPy array with NaN for null. A single chunk without nulls is not copied."""
    array = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return values
