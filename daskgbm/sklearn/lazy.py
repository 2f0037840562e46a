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

    # Dask rebuilds a plain frame when it optimizes, persists or pickles one, so each result is wrapped again.
    def optimize(self, fuse: bool = True) -> "IndexableFrame":
        return _wrap(super().optimize(fuse), self._lengths)

    def __dask_postpersist__(self) -> Any:
        rebuild, arguments = super().__dask_postpersist__()
        return _rebuild, (rebuild, arguments, self._lengths)

    def __reduce__(self) -> Any:
        return _wrap, (dd.DataFrame(self.expr), self._lengths)


def make_indexable(frame: dd.DataFrame, rows: Any) -> IndexableFrame:
    """Return the results for ``rows``. If those are a Dask array, a column of the results has the same chunks."""
    same_chunks = isinstance(rows, da.Array) and rows.numblocks[0] == frame.npartitions
    return _wrap(frame, rows.chunks[0] if same_chunks else None)


def _rebuild(graph: Any, rebuild: Any, arguments: Any, lengths: tuple[int, ...] | None) -> IndexableFrame:
    return _wrap(rebuild(graph, *arguments), lengths)


def _wrap(frame: dd.DataFrame, lengths: tuple[int, ...] | None) -> IndexableFrame:
    wrapped = IndexableFrame(frame.expr)
    object.__setattr__(wrapped, "_lengths", lengths)  # Dask's own __setattr__ assigns columns.
    return wrapped
