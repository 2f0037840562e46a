"""Lazy results with several columns, which XGBoost's estimators give as a Dask array and ours as a Dask DataFrame."""

from typing import Any

import dask.array as da
import dask.dataframe as dd


class IndexableFrame(dd.DataFrame):
    """A Dask DataFrame that also takes an array's index: ``frame[:, 1]`` is a Dask array of the second column."""

    #: The rows of each partition, if they are known without computing anything.
    _lengths: tuple[int, ...] | None = None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self.to_dask_array(lengths=self._lengths)[key]
        return super().__getitem__(key)

    def persist(self, *args: Any, **kwargs: Any) -> "IndexableFrame":
        return _wrap(super().persist(*args, **kwargs), self._lengths)


def make_indexable(frame: dd.DataFrame, rows: Any) -> IndexableFrame:
    """Return the results for ``rows``. If those are a Dask array, a column of the results has the same chunks."""
    same_chunks = isinstance(rows, da.Array) and rows.numblocks[0] == frame.npartitions
    return _wrap(frame, rows.chunks[0] if same_chunks else None)


def _wrap(frame: dd.DataFrame, lengths: tuple[int, ...] | None) -> IndexableFrame:
    wrapped = IndexableFrame(frame.expr)
    object.__setattr__(wrapped, "_lengths", lengths)  # Dask's own __setattr__ assigns columns.
    return wrapped
