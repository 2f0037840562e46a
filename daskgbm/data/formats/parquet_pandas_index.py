"""Finding the columns in which pandas stored a frame's index."""

import pyarrow as pa


def find_index_columns(schema: pa.Schema) -> frozenset[str]:
    """Return the columns that ``pandas.read_parquet`` would restore as the index, and not as data."""
    try:
        listed = schema.pandas_metadata["index_columns"]
        # A RangeIndex is described by a mapping, and has no column.
        return frozenset(name for name in listed if isinstance(name, str)) & frozenset(schema.names)
    except (KeyError, TypeError, ValueError):  # The metadata is absent, or pandas did not write it.
        return frozenset()
