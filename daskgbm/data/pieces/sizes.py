"""Measuring the bytes of pieces, and joining the pieces that are too small to be worth handling alone."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.types as types

#: A piece with fewer rows spends more time and memory on its columns than on their values.
SMALL_PIECE_ROWS = 1024
#: What Arrow needs for each column of a piece besides the values: some objects, and the padding of each buffer.
COLUMN_OVERHEAD_BYTES = 2048
_MAX_JOINED_OVERHEAD_BYTES = 8 * 2**20
_MIN_JOINED_PIECES = 2
_MAX_JOINED_PIECES = 128


class ByteCounter:
    """Measures record batches. Arrow takes microseconds to measure a column, so columns of fixed width are calculated.

    A counter remembers the latest schema, so each stream of batches should have a counter of its own.
    """

    def __init__(self, text_copies: int = 1) -> None:
        """Each byte of text counts ``text_copies`` times."""
        self._text_copies = text_copies
        self._schema = pa.schema([])
        self._fixed_bits = 0
        self._variable_positions: list[int] = []

    def count(self, rows: pa.RecordBatch) -> int:
        """Return the bytes of the rows' values, with the text and the dictionaries that the rows refer to."""
        if not rows.schema.equals(self._schema):
            self._schema = rows.schema
            dtypes = self._schema.types
            widths = [_get_bit_width(dtype) for dtype in dtypes]
            self._fixed_bits = sum(widths)
            self._variable_positions = [
                position for position, dtype in enumerate(dtypes) if not widths[position] or types.is_dictionary(dtype)
            ]

        total_bytes: int = self._fixed_bits * rows.num_rows // 8
        for values in map(rows.column, self._variable_positions):
            copies = 1 if types.is_nested(values.type) else self._text_copies
            total_bytes += copies * measure_array(values.dictionary if types.is_dictionary(values.type) else values)
        return total_bytes


def measure_array(values: pa.Array | pa.ChunkedArray) -> int:
    """Return the bytes that an array refers to."""
    try:
        return int(values.nbytes)
    except pa.ArrowException:  # Some versions of Arrow cannot measure a slice of a view type.
        return int(values.get_total_buffer_size())


def max_joined_pieces(num_columns: int) -> int:
    """Return how many small pieces may wait to be joined."""
    affordable_pieces = _MAX_JOINED_OVERHEAD_BYTES // (COLUMN_OVERHEAD_BYTES * max(num_columns, 1))
    return min(max(affordable_pieces, _MIN_JOINED_PIECES), _MAX_JOINED_PIECES)


def join_rows(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch | None:
    """Return batches of one schema as one batch, or ``None`` if Arrow cannot merge their dictionaries."""
    if len(batches) == 1:
        return batches[0]
    try:
        return pa.concat_batches(batches)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError):
        return None


def _get_bit_width(dtype: pa.DataType) -> int:
    """Return the bits of each value or of each dictionary code, or 0 if the type does not determine them."""
    try:
        return int(dtype.bit_width)
    except ValueError:
        return 0
