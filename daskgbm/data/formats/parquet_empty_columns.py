"""Finding the columns of a Parquet file that have no value, and whose type therefore says nothing."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from daskgbm.data.core.kinds import has_no_values

#: A column chunk of nothing but nulls or NaN compresses to a header and a few bytes for each page.
_HEADER_BYTES, _ROWS_PER_BYTE = 1024, 100


def judge_by_footer(parquet: pq.ParquetFile) -> tuple[list[str], list[str]]:
    """Return the columns that the footer shows to be empty, and the float columns that may be.

    The footer cannot tell if the writer left out the statistics, or stored NaN in place of null.
    """
    metadata, schema = parquet.metadata, parquet.schema_arrow
    groups = [group for group in map(metadata.row_group, range(metadata.num_row_groups)) if group.num_rows]
    fields = {field.name: field for field in schema}
    empty, doubtful = [], []
    for position in range(metadata.num_columns):
        if (field := fields.get(metadata.schema.column(position).path)) is None:  # It is part of a nested column.
            continue
        if all(_is_all_null(group.column(position)) for group in groups):
            empty.append(field.name)
        elif pa.types.is_floating(field.type) and all(_may_be_empty(group.column(position)) for group in groups):
            doubtful.append(field.name)
    return empty, doubtful


def judge_by_values(parquet: pq.ParquetFile, names: Sequence[str]) -> list[str]:
    """Return those of the columns that hold only nulls and NaN."""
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
    return bool(chunk.total_compressed_size <= _HEADER_BYTES + chunk.num_values // _ROWS_PER_BYTE)
