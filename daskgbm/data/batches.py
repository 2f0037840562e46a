"""Joining the pieces that readers yield into batches of one size, however the files were split."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.splits import Piece, slice_rows
from daskgbm.data.pieces.sizes import SMALL_PIECE_ROWS, ByteCounter, join_rows, max_joined_pieces
from daskgbm.data.roles import Roles

#: A row id holds the row's offset in its split in this many low bits, and the split's index in the bits above.
OFFSET_BITS = 40
#: Counting, hashing or writing text copies it, so it counts this many times toward a batch's limit.
_TEXT_COPIES = 4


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


def iter_batches(
    pieces: Iterable[Piece], rows: int, *, max_bytes: float | None = None, release_memory: bool = True
) -> Generator[Batch, None, None]:
    """Yield batches of exactly ``rows`` rows, and then a shorter batch if any rows are left.

    With ``max_bytes``, a batch also ends with the piece that brings its measured size, text included, to that limit.

    Arrow's allocator keeps memory that another thread has freed for a second, in which many batches are read. With
    ``release_memory``, that memory is given back after each batch.
    """
    builder = _BatchBuilder()
    counter = ByteCounter(_TEXT_COPIES)
    batch_bytes = 0
    for split, offset, piece_rows in pieces:
        start = 0
        while start < piece_rows.num_rows:
            count = min(rows - builder.rows, piece_rows.num_rows - start)
            part = slice_rows(piece_rows, start, count)
            builder.add(RowRange(split, offset + start, count), part)
            start += count
            if max_bytes is not None:
                batch_bytes += counter.count(part)
            if builder.rows == rows or (max_bytes is not None and batch_bytes >= max_bytes):
                yield builder.take_batch()
                batch_bytes = 0
                if release_memory:
                    pa.default_memory_pool().release_unused()
    if builder.rows:
        yield builder.take_batch()


class _BatchBuilder:
    """Collects the rows of one batch at a time. Small pieces are joined as they come, because each has an overhead."""

    def __init__(self) -> None:
        self.rows = 0
        self._row_ranges: list[RowRange] = []
        self._chunks: list[pa.RecordBatch] = []
        #: The small pieces that follow the last chunk.
        self._small: list[pa.RecordBatch] = []

    def add(self, row_range: RowRange, rows: pa.RecordBatch) -> None:
        self.rows += row_range.rows
        self._row_ranges.append(row_range)
        if row_range.rows >= SMALL_PIECE_ROWS:
            self._join_small_pieces()
            self._chunks.append(rows)
            return

        self._small.append(rows)
        if len(self._small) >= max_joined_pieces(rows.num_columns):
            self._join_small_pieces()
            if self._chunks[-1].num_rows < SMALL_PIECE_ROWS:
                self._small.append(self._chunks.pop())

    def take_batch(self) -> Batch:
        """Return the batch and begin the next one, so that the builder does not keep the batch's rows in memory."""
        self._join_small_pieces()
        batch = Batch(pa.Table.from_batches(self._chunks), tuple(self._row_ranges))
        self.rows = 0
        self._row_ranges = []
        self._chunks = []
        return batch

    def _join_small_pieces(self) -> None:
        if self._small:
            joined = join_rows(self._small)
            self._chunks += self._small if joined is None else [joined]
            self._small = []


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
