"""Finding the columns in which pandas stored a frame's index."""

import pyarrow as pa

#: The names that pandas and Dask give to the column of an index that has no name.
_UNNAMED_INDEX_PREFIXES = ("__index_level_", "__null_dask_index")


def find_index_columns(schema: pa.Schema) -> frozenset[str]:
    """Return the columns that ``pandas.read_parquet`` would restore as the index, and not as data."""
    try:
        index_levels = schema.pandas_metadata["index_columns"]
        # A RangeIndex is described by a mapping, and has no column.
        return frozenset(name for name in index_levels if isinstance(name, str) and schema.get_field_index(name) >= 0)
    except (KeyError, TypeError, ValueError):  # The metadata is absent, or pandas did not write it.
        return frozenset()


def find_unnamed_index_columns(schema: pa.Schema) -> frozenset[str]:
    """Return the columns whose names show that they hold an unnamed index, with or without pandas metadata."""
    return frozenset(name for name in schema.names if name.startswith(_UNNAMED_INDEX_PREFIXES))
