"""A partition of any library's frame or array as an Arrow table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskgbm.data.core.kinds import ENTRIES
from daskgbm.data.core.sparse import scipy_to_arrow
from daskgbm.errors import InputError

OTHER_ORDER = (
    "{} has the rows of {} in another order: their indexes say so. Rows correspond by position, so put "
    "them in one frame and name the column."
)


@dataclass(frozen=True)
class ConvertedPartition:
    table: pa.Table
    #: The columns that are categorical in their library. Those of integers are plain integers in the table.
    declared: frozenset[str]


def partition_to_arrow(parts: Sequence[Any], names: Sequence[Sequence[str]], title: str) -> ConvertedPartition:
    """The parts' columns side by side."""
    columns: dict[str, Any] = {}
    for part, own in zip(parts, names, strict=True):
        if (rows := count_rows(part)) != count_rows(parts[0]):
            raise InputError(f"{own[0]!r} has {rows:,} rows where {title} has {count_rows(parts[0]):,}.")
        if part is not parts[0] and _reordered(get_index(parts[0]), get_index(part)):
            raise InputError(OTHER_ORDER.format(repr(own[0]), title))
        found = _columns(part)
        if len(found) != len(own):
            raise InputError(f"A partition of {title} has {len(found):,} columns, but its meta has {len(own):,}.")
        for name, values in zip(own, found, strict=True):
            try:
                columns[name] = values if name == ENTRIES else _arrow(values)
            except (pa.ArrowException, TypeError, OverflowError) as error:
                reason = error.args[0]
                raise InputError(f"Column {name!r} of {title} has no one type: {reason}. Cast or exclude it.") from None
    declared = frozenset(name for name, values in columns.items() if pa.types.is_dictionary(values.type))
    for name in declared:
        if not _is_text(dtype := columns[name].type.value_type):
            columns[name] = columns[name].cast(dtype)
    return ConvertedPartition(pa.table(columns), declared)


def reorder_columns(part: Any, meta: Any) -> Any:
    """Dask does not check that a partition has its frame's columns in their order."""
    if getattr(meta, "ndim", 1) != 2 or not hasattr(part, "columns") or list(part.columns) == list(meta.columns):
        return part
    if lacking := [name for name in meta.columns if name not in part.columns]:
        raise InputError(f"A partition of the Dask DataFrame lacks the column {lacking[0]!r}, which its meta has.")
    return part[list(meta.columns)]


def count_rows(part: Any) -> int:
    return int(part.shape[0]) if hasattr(part, "shape") else len(part)


def slice_rows(part: Any, start: int, stop: int) -> Any:
    if isinstance(part, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):  # A slice would pickle whole.
        return part.take(np.arange(start, stop))
    return part.iloc[start:stop] if hasattr(type(part), "iloc") else part[start:stop]


def get_index(part: Any) -> pd.Index | None:
    return part.index if isinstance(part, pd.DataFrame | pd.Series) else None


def _reordered(index: pd.Index | None, other: pd.Index | None) -> bool:
    if index is None or other is None or index.equals(other):
        return False
    hashes = (pd.util.hash_pandas_object(own).to_numpy() for own in (index, other))
    return bool(np.array_equal(*map(np.sort, hashes)))


def _columns(part: Any) -> list[Any]:
    if hasattr(type(part), "tocsr"):
        return [scipy_to_arrow(part.tocsr())]
    if isinstance(part, pd.DataFrame):
        return [values for _, values in part.items()]
    if hasattr(type(part), "to_arrow"):  # Polars and cuDF.
        frame = hasattr(part, "columns")
        return [part[name].to_arrow() for name in part.columns] if frame else [part.to_arrow()]
    if isinstance(part, pa.Table | pa.RecordBatch):
        return list(part.columns)
    if isinstance(part, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | pa.Array | pa.ChunkedArray):
        return [part]
    values = np.asarray(part.get() if hasattr(part, "__cuda_array_interface__") else part)
    if isinstance(part, np.ma.MaskedArray):
        values = np.ma.filled(part.astype(float), np.nan)
    return list(np.ascontiguousarray(values.T)) if values.ndim == 2 else [values]


def _arrow(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    elif isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.categories.inferred_type in _NAMED:
        values = pd.Categorical(values).rename_categories(str)
    # NaN stays NaN among floats, so that they need no copy.
    return pa.array(values, from_pandas=not (isinstance(values.dtype, np.dtype) and values.dtype.kind == "f"))


#: Levels that Arrow has no plain type for, such as those of ``pandas.cut``.
_NAMED = ("interval", "period", "mixed", "mixed-integer")


def _is_text(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_string(dtype) or pa.types.is_large_string(dtype))
