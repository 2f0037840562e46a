"""Frames and arrays as a dataset: which of them hold which columns. Nothing here computes or copies."""

from collections import Counter
from collections.abc import Collection as Names
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskgbm.data.core.kinds import ENTRIES
from daskgbm.errors import InputError


def is_lazy(data: object) -> bool:
    return hasattr(data, "__dask_graph__")


def is_collection(data: object) -> bool:
    return is_lazy(data) or any(hasattr(data, name) for name in ("shape", "__arrow_c_stream__", "__arrow_c_array__"))


@dataclass(frozen=True, eq=False)
class InputPart:
    """One frame, series or array, and daskgbm's name for each of its columns."""

    data: Any
    names: tuple[str, ...]

    @property
    def is_frame(self) -> bool:
        """Whether it is of pandas, cuDF or Dask DataFrame."""
        return hasattr(self.data, "index") and hasattr(self.data, "iloc" if not is_lazy(self.data) else "npartitions")

    def only(self, wanted: Names[str]) -> "InputPart":
        kept = [place for place, name in enumerate(self.names) if name in wanted]
        if len(kept) == len(self.names) or _own_names(self.data) is None:
            return self
        own = [_own_names(self.data)[place] for place in kept]  # type: ignore[index]
        data = self.data[own] if self.is_frame else self.data.select(own)
        return InputPart(data, tuple(self.names[place] for place in kept))


@dataclass(frozen=True, eq=False)
class Collection:
    #: The table, then the columns that were given beside it. Their rows correspond by position.
    parts: tuple[InputPart, ...]
    #: Whether the columns have names of their own.
    named: bool

    @classmethod
    def from_inputs(cls, data: Any, feature_names: Sequence[str] | None) -> "Collection":
        if type(data).__name__.startswith("Delayed"):
            raise InputError("Make a DataFrame of delayed partitions first, with dask.dataframe.from_delayed.")
        if hasattr(type(data), "collect"):  # Of its type: pandas takes any column for an attribute.
            raise InputError(f"A Dataset cannot stream a {type(data).__name__}. Collect it, or write it to Parquet.")
        if not hasattr(data, "shape") and hasattr(data, "__arrow_c_stream__"):
            import pyarrow as pa

            data = pa.table(data)
        own = _own_names(data)
        if own is None and getattr(data, "ndim", 1) != 2:
            raise InputError(f"The data must have rows and columns, but this {type(data).__name__} does not.")
        if _is_sparse(data):
            if feature_names is not None:
                raise InputError("The columns of a sparse matrix are known by their indices, and take no names.")
            return cls((InputPart(data if is_lazy(data) else data.tocsr(), (ENTRIES,)),), False)
        width = _width(data)
        names = tuple(map(_name, feature_names or own or range(width)))
        if len(names) != width:
            raise InputError(f"There are {len(names):,} feature_names for {width:,} columns.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The data has more than one column named {repeated[0]!r}.")
        return cls((InputPart(data, names),), own is not None or feature_names is not None)

    @property
    def table(self) -> InputPart:
        return self.parts[0]

    @property
    def columns(self) -> list[str]:
        return [name for member in self.parts for name in member.names]

    @property
    def sparse_width(self) -> int:
        return _width(self.table.data) if self.table.names == (ENTRIES,) else 0

    @property
    def title(self) -> str:
        data = self.table.data
        return f"the {'Dask ' * is_lazy(data)}{'array' if isinstance(data, np.ndarray) else type(data).__name__}"

    def takes_as_values(self, given: object) -> bool:
        """Whether an argument such as ``label`` is a column's values, as opposed to names of columns."""
        if not isinstance(given, list | tuple):
            return is_collection(given)
        if len(given) > len(self.table.names) or len(set(map(str, given))) < len(given):
            return True
        if all(isinstance(name, str) and name in self.table.names for name in given):
            return False
        return not is_lazy(self.table.data) and len(given) == self.table.data.shape[0]

    def beside(self, values: Any, role: str) -> tuple["Collection", tuple[str, ...]]:
        """With further columns, and their names."""
        values = np.asarray(values) if isinstance(values, list | tuple) else values
        if _is_sparse(values) or getattr(values, "ndim", 1) not in (1, 2):
            raise InputError(f"{role} must be a series, a frame, or a dense array of one or two dimensions.")
        own = _own_names(values)
        if own is None and getattr(values, "ndim", 1) == 2 and _width(values) > 1:
            own = [f"{role}_{place}" for place in range(_width(values))] if role != "label" else range(_width(values))
        name = None if hasattr(type(values), "chunksize") else getattr(values, "name", None)  # A Dask array's is a key.
        wanted = map(str, own or [name if isinstance(name, str) and name else role])
        taken = set(self.columns)
        names = tuple(f"{name} ({role})" if name in taken else name for name in wanted)
        return replace(self, parts=(*self.parts, InputPart(values, names))), names

    def only(self, wanted: Names[str]) -> "Collection":
        """Without what is not wanted, as far as leaving it out saves any work."""
        sides = (member for member in self.parts[1:] if any(name in wanted for name in member.names))
        return replace(self, parts=(self.table.only(wanted), *sides))


def _own_names(data: Any) -> Sequence[Any] | None:
    if hasattr(type(data), "column_names"):  # An Arrow table's columns are its arrays.
        return list(data.column_names)
    return list(data.columns) if hasattr(data, "columns") and getattr(data, "ndim", 2) == 2 else None


def _name(column: object) -> str:
    """XGBoost joins the levels of a MultiIndex so."""
    return " ".join(map(str, column)) if isinstance(column, tuple) else str(column)


def _width(data: Any) -> int:
    own = _own_names(data)
    if own is None and np.isnan(data.shape[1]):
        raise InputError("The array's number of columns is unknown. Call compute_chunk_sizes() on it.")
    return int(data.shape[1]) if own is None else len(own)


def _is_sparse(data: Any) -> bool:
    return hasattr(type(data._meta if is_lazy(data) else data), "tocsr")
