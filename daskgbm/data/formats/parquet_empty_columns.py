"""Finding the columns of a Parquet file that have no value, and whose type therefore says nothing."""

from collections.abc import Collection, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from daskgbm.data.core.kinds import has_no_values

#: A column chunk of nothing but nulls or NaN compresses to a header and a few bytes for each page.
_EMPTY_CHUNK_HEADER_BYTES = 1024
_EMPTY_CHUNK_ROWS_PER_BYTE = 100


def find_empty_columns(stream: IO[bytes], metadata: pq.FileMetaData, names: Collection[str]) -> list[str]:
    """Return the named columns that hold only nulls and NaN. Values are read only where the footer cannot tell."""
    parquet = pq.ParquetFile(stream, metadata=metadata, pre_buffer=True)
    empty, undecided = _classify_by_footer(parquet, names)
    return empty + _find_empty_by_values(parquet, undecided) if undecided else empty


def _classify_by_footer(parquet: pq.ParquetFile, names: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the columns that the footer shows to be empty, and the float columns that may be empty.

    The footer cannot tell if the writer left out the statistics, or stored NaN in place of null.
    """
    metadata = parquet.metadata
    row_groups = [group for group in map(metadata.row_group, range(metadata.num_row_groups)) if group.num_rows]
    fields = {field.name: field for field in parquet.schema_arrow if field.name in names}

    empty = []
    undecided = []
    for index in range(metadata.num_columns):
        field = fields.get(metadata.schema.column(index).path)
        if field is None:  # The Parquet column was not asked for, or is part of a nested column.
            continue
        if all(_is_all_null(group.column(index)) for group in row_groups):
            empty.append(field.name)
        elif pa.types.is_floating(field.type) and all(_may_be_empty(group.column(index)) for group in row_groups):
            undecided.append(field.name)
    return empty, undecided


def _find_empty_by_values(parquet: pq.ParquetFile, names: Sequence[str]) -> list[str]:
    empty = list(names)
    for batch in parquet.iter_batches(columns=names):
        empty = [name for name in empty if has_no_values(batch[name])]
        if not empty:
            break
    return empty


def _is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.is_stats_set and bool(chunk.statistics.null_count == chunk.num_values)


def _may_be_empty(chunk: pq.ColumnChunkMetaData) -> bool:
    if chunk.is_stats_set and chunk.statistics.has_min_max:
        return False
    max_bytes = _EMPTY_CHUNK_HEADER_BYTES + chunk.num_values // _EMPTY_CHUNK_ROWS_PER_BYTE
    return bool(chunk.total_compressed_size <= max_bytes)
