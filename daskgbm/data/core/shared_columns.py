"""Keeping one copy of a schema in each process, however many files have that schema."""

import threading
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from daskgbm.data.core.kinds import Kind

_ColumnItems = tuple[tuple[str, Kind], ...]


class _SharedColumns(dict[str, Kind]):
    """The kind of each of a file's columns. Many files refer to one instance, so it must never be changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The files that different workers have inspected thereby share one instance on the driver too.
        return share_columns, (dict(self),)


_instances: WeakValueDictionary[_ColumnItems, _SharedColumns] = WeakValueDictionary()
_lock = threading.Lock()


def share_columns(columns: Mapping[str, Kind]) -> Mapping[str, Kind]:
    """Return this process's one mapping with these columns in this order. Unpickling the mapping shares it again."""
    if isinstance(columns, _SharedColumns):
        return columns
    with _lock:
        return _instances.setdefault(tuple(columns.items()), _SharedColumns(columns))


def share_names(names: Iterable[str]) -> frozenset[str]:
    """Return the names as a set, which is the same object as a recent equal result. Even an empty set takes 216 B."""
    return _get_first_equal(frozenset(names))


@lru_cache(maxsize=256)
def _get_first_equal(names: frozenset[str]) -> frozenset[str]:
    return names
