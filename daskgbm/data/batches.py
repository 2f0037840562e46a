"""Joining pieces into batches of one size, however the files were cut."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.splits import Piece
from daskgbm.data.roles import Roles

OFFSET_BITS = 40


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    #: The split, first offset and length of each stretch of the table.
    row_ranges: tuple[tuple[int, int, int], ...]

    def row_ids(self) -> NDArray[np.uint64]:
        """Each row's split and offset as one number. They rise in input order."""
        firsts = (((split << OFFSET_BITS) + offset, rows) for split, offset, rows in self.row_ranges)
        return np.concatenate([np.arange(first, first + rows, dtype=np.uint64) for first, rows in firsts])


def iter_batches(pieces: Iterable[Piece], rows: int) -> Iterator[Batch]:
    """Batches of exactly ``rows`` rows, and then the rest."""
    held: list[Piece] = []
    room = rows
    for split, offset, rest in pieces:
        while rest.num_rows:
            taken = min(room, rest.num_rows)
            held.append(Piece(split, offset, rest.slice(0, taken)))
            rest, offset, room = rest.slice(taken), offset + taken, room - taken
            if not room:
                yield _drain(held)
                room = rows
                # Arrow's allocator keeps freed memory for a second, in which many batches go by.
                pa.default_memory_pool().release_unused()
    if held:
        yield _drain(held)


def _drain(held: list[Piece]) -> Batch:
    table = pa.Table.from_batches(piece.rows for piece in held)
    row_ranges = tuple((piece.split, piece.offset, piece.rows.num_rows) for piece in held)
    held.clear()
    return Batch(table, row_ranges)


def labelled_mask(table: pa.Table | pa.RecordBatch, roles: Roles) -> NDArray[np.bool_] | None:
    """Which rows have all their targets, or either bound. ``None`` if all do."""
    absent = np.stack([pc.is_null(table[name], nan_is_null=True).to_numpy(False) for name in roles.labels])
    present: NDArray[np.bool_] = ~(absent.all(axis=0) if roles.bounded else absent.any(axis=0))
    return None if present.all() else present


def to_float_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """A float column with NaN for null. One chunk with no null is not copied."""
    values: NDArray[Any] = (column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)).to_numpy(
        False
    )
    return values
