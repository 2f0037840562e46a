"""Lazy predictions that have several columns.

XGBoost's estimators return these as a Dask array, and daskgbm's as a Dask DataFrame. The frame in this module also
takes an array's index, so that code written for XGBoost keeps working.
"""

from typing import Any

import dask.array as da
import dask.dataframe as dd


class IndexableFrame(dd.DataFrame):
    """A Dask DataFrame that also takes an array's index: ``frame[:, 1]`` is a Dask array of the second column."""

    #: The number of rows in each partition, if the numbers are known without computing anything.
    _partition_lengths: tuple[int, ...] | None = None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self.to_dask_array(lengths=self._partition_lengths)[key]
        return super().__getitem__(key)

    # Dask builds a plain frame when it optimizes, persists or pickles a frame, so these methods wrap the result again.
    def optimize(self, fuse: bool = True) -> "IndexableFrame":
        return _wrap(super().optimize(fuse), self._partition_lengths)

    def __dask_postpersist__(self) -> Any:
        rebuild, arguments = super().__dask_postpersist__()
        return _rebuild_and_wrap, (rebuild, arguments, self._partition_lengths)

    def __reduce__(self) -> Any:
        return _wrap, (dd.DataFrame(self.expr), self._partition_lengths)


def make_indexable(frame: dd.DataFrame, rows: Any) -> IndexableFrame:
    """Wrap the predictions for ``rows``. If the rows are a Dask array, a column of the result has the same chunks."""
    has_same_chunks = isinstance(rows, da.Array) and rows.numblocks[0] == frame.npartitions
    return _wrap(frame, rows.chunks[0] if has_same_chunks else None)


def _rebuild_and_wrap(
    graph: Any, rebuild: Any, arguments: Any, partition_lengths: tuple[int, ...] | None
) -> IndexableFrame:
    return _wrap(rebuild(graph, *arguments), partition_lengths)


def _wrap(frame: dd.DataFrame, partition_lengths: tuple[int, ...] | None) -> IndexableFrame:
    wrapped = IndexableFrame(frame.expr)
    object.__setattr__(wrapped, "_partition_lengths", partition_lengths)  # Dask's own __setattr__ assigns columns.
    return wrapped
