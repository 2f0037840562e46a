"""Building one Dask graph from collections. This is the only module that knows how Dask's optimizer treats them."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.base import collections_to_expr
from dask.highlevelgraph import HighLevelGraph

from daskgbm.data.core.collection import Collection, InputPart, is_lazy
from daskgbm.data.core.kinds import ENTRIES
from daskgbm.data.frames.to_arrow import count_rows, reorder_columns, slice_rows
from daskgbm.errors import InputError

#: About how many values of an in-memory table are sent to a worker at once.
_VALUES_PER_PARTITION = 2**23
_UNLIMITED_ROWS = 2**62
#: Matches the tasks that end the shuffle of a DataFrame, by each of Dask's methods.
_SHUFFLE_TASK = re.compile(r"(p2p|task|disk)shuffle|hashjoinp2p")

#: A Dask graph, and for each group of aligned inputs the keys of its partitions.
GraphAndKeys = tuple[dict[Any, Any], list[list[Hashable]]]


@dataclass(frozen=True)
class AlignedInputs:
    """Inputs, such as the features and the label, whose partitions hold the same rows. It exists on the driver.

    One partition of the group is a tuple of *parts*, with one part for each input. The first input decides whether the
    group is in memory, or consists of Dask DataFrames or of Dask Arrays.
    """

    inputs: tuple[InputPart, ...]

    @property
    def names(self) -> list[tuple[str, ...]]:
        """The column names of each input."""
        return [part.names for part in self.inputs]

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.inputs[0].data)

    @property
    def is_lazy_frame(self) -> bool:
        return self.is_lazy and self.inputs[0].is_frame

    def bounds(self, most_rows: int = _UNLIMITED_ROWS) -> list[tuple[int, int]]:
        """Cut in-memory inputs into partitions, and return each partition's start and stop. There is at least one."""
        data = self.inputs[0].data
        rows = count_rows(data)
        sparse_values = data.nnz if self.names[0] == (ENTRIES,) else 0
        total_values = sparse_values + sum(map(len, self.names)) * rows
        partition_rows = max(1, min(most_rows, _VALUES_PER_PARTITION * rows // max(1, total_values)))
        return list(itertools.pairwise([*range(0, rows, partition_rows), rows])) or [(0, 0)]

    def parts(self, start: int, stop: int) -> tuple[Any, ...]:
        """Return the rows from ``start`` to ``stop`` of each in-memory input."""
        return tuple(slice_rows(part.data, start, stop) for part in self.inputs)

    def empty(self) -> tuple[Any, ...]:
        """Return a partition that has the inputs' columns and no rows."""
        if not self.is_lazy:
            return self.parts(0, 0)
        if self.is_lazy_frame:
            return tuple(part.data._meta for part in self.inputs)
        return tuple(
            part.data._meta if part.names == (ENTRIES,) else np.empty((0, len(part.names)), part.data.dtype)
            for part in self.inputs
        )

    def mapped(self, function: Callable[..., Any], meta: Any, *arguments: Any, slices: int = 1) -> Any:
        """Return a Dask DataFrame of ``function(parts, *arguments)`` for each partition of Dask DataFrames.

        Each partition is first cut into ``slices`` partitions. The inputs are joined before anything is optimized,
        because Dask would fuse the reads of X and of y differently if it optimized each alone.
        """
        import dask.dataframe as dd

        frames = [_replace_index_projections(part.data) for part in self.inputs]
        input_metas = [frame._meta for frame in frames]
        if slices > 1:
            frames = [frame.clear_divisions().repartition(npartitions=slices * frame.npartitions) for frame in frames]
        return dd.map_partitions(
            partial(_apply_to_parts, function, input_metas),
            *frames,
            *arguments,
            meta=meta,
            align_dataframes=False,
            enforce_metadata=False,
            transform_divisions=False,
        )

    def blocks(self, most_rows: int | None = None) -> list[Any]:
        """Return each input as a Dask Array that has one block for each partition.

        The first input's chunks decide the partitions. If their sizes are known, they are limited to ``most_rows``.
        """
        import dask.array as da

        first = self.inputs[0].data
        if most_rows is not None and not np.isnan(first.shape[0]) and first.chunksize[0] > most_rows:
            first = first.rechunk({0: most_rows})
        row_chunks = first.chunks[0]

        arrays = [da.asarray(part.data) for part in self.inputs]
        # A chunk size of -1 puts all columns into one block.
        return [array.rechunk((row_chunks, *[-1] * (array.ndim - 1))) for array in arrays]


def align_inputs(collection: Collection) -> list[AlignedInputs]:
    """Group a collection's inputs by their partitioning.

    The first group has the table, and every extra input that is partitioned like the table. Each other input gets a
    group of its own.
    """
    table, *extras = collection.parts
    for extra in extras:
        _refuse_separate_shuffles(table, extra)
    aligned = [extra for extra in extras if _can_align(table, extra)]
    unaligned = [extra for extra in extras if extra not in aligned]
    return [AlignedInputs((table, *aligned)), *(AlignedInputs((extra,)) for extra in unaligned)]


def build_graph(groups: Sequence[AlignedInputs]) -> GraphAndKeys:
    """Return one graph for groups of lazy inputs, in which the tasks that the groups share appear once.

    Also return the keys of each group's partitions. Each key computes to a tuple with one part for each input.
    """
    frame_graph, frame_keys = _build_frame_graph([group for group in groups if group.is_lazy_frame])
    array_graph, array_keys = _build_array_graph([group for group in groups if not group.is_lazy_frame])
    keys = [frame_keys.pop(0) if group.is_lazy_frame else array_keys.pop(0) for group in groups]
    return frame_graph | array_graph, keys


def _build_frame_graph(groups: Sequence[AlignedInputs]) -> GraphAndKeys:
    if not groups:
        return {}, []
    expression = collections_to_expr([group.mapped(tuple, pd.DataFrame()) for group in groups]).optimize()
    graph = dict(expression.__dask_graph__())
    keys = expression.__dask_keys__()
    # The keys of a single collection may come without the outer list.
    return graph, list(keys) if isinstance(keys[0], list) else [keys]


def _build_array_graph(groups: Sequence[AlignedInputs]) -> GraphAndKeys:
    if not groups:
        return {}, []
    arrays_by_group = [group.blocks() for group in groups]
    all_arrays = list(itertools.chain(*arrays_by_group))
    # dask.optimize would optimize each array alone.
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in all_arrays))
    graph = dict(all_arrays[0].__dask_optimize__(merged, [array.__dask_keys__() for array in all_arrays]))

    keys_by_group = []
    for arrays in arrays_by_group:
        name = f"daskgbm-join-{dask.base.tokenize([array.name for array in arrays])}"
        keys: list[Hashable] = []
        for block in range(arrays[0].numblocks[0]):
            block_keys = [(array.name, block, *[0] * (array.ndim - 1)) for array in arrays]
            graph[name, block] = (_join_parts, *block_keys)
            keys.append((name, block))
        keys_by_group.append(keys)
    return graph, keys_by_group


def _can_align(table: InputPart, extra: InputPart) -> bool:
    """Return whether an extra input can be partitioned like the table without computing anything.

    Raise an error if both lengths are known and differ.
    """
    table_is_lazy = is_lazy(table.data)
    extra_is_lazy = is_lazy(extra.data)
    if table_is_lazy and table.is_frame:
        from dask.dataframe.dask_expr._expr import are_co_aligned

        return extra_is_lazy and extra.is_frame and bool(are_co_aligned(table.data.expr, extra.data.expr))

    # A Dask Array aligns with Dask Arrays and NumPy arrays, and an in-memory table aligns with in-memory inputs.
    if extra_is_lazy and (extra.is_frame or not table_is_lazy):
        return False
    if table_is_lazy and not (extra_is_lazy or isinstance(extra.data, np.ndarray)):
        return False

    table_rows = table.data.shape[0] if table_is_lazy else count_rows(table.data)
    extra_rows = extra.data.shape[0] if extra_is_lazy else count_rows(extra.data)
    if np.isnan(table_rows) or np.isnan(extra_rows):
        return False
    if table_rows != extra_rows:
        message = f"{extra.names[0]!r} has {extra_rows:,} rows, but the features have {table_rows:,}."
        if extra.names[0] == "weight":  # For ranking, XGBoost takes one weight for each query.
            message += " A query's weight is repeated for each of its rows."
        raise InputError(message)
    return True


def _refuse_separate_shuffles(table: InputPart, extra: InputPart) -> None:
    """Refuse two lazy inputs that Dask would shuffle separately, and so perhaps into different orders.

    An array has its own copy of the graph of the frame that it came from, and no index by which to check its order.
    """
    if not (is_lazy(table.data) and is_lazy(extra.data)) or (table.is_frame and extra.is_frame):
        return
    if _find_array_shuffles(table) != _find_array_shuffles(extra):
        raise InputError(
            f"{extra.names[0]!r} or the features are an array made from a shuffled, sorted or merged DataFrame. Dask "
            "would shuffle each on its own, and their rows would not correspond. Pass the frame, and a name."
        )


def _find_array_shuffles(part: InputPart) -> set[Hashable]:
    """Return the keys of the DataFrame shuffles in a Dask Array's graph. For a frame, return no keys."""
    if part.is_frame:
        return set()
    return {key for key in part.data.__dask_graph__() if _SHUFFLE_TASK.search(str(key))}


def _replace_index_projections(frame: Any) -> Any:
    """Return the same frame, with a list wherever its columns were selected with a pandas Index.

    Dask's optimizer fails on such a selection, as in ``df[df.columns.difference(["label"])]``.
    """
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Projection

    def selects_by_index(projection: Any) -> bool:
        return isinstance(projection.operand("columns"), pd.Index)

    expression = frame.expr
    while projections := list(filter(selects_by_index, expression.find_operations(Projection))):
        projection = projections[0]
        replacement = Projection(projection.frame, list(projection.operand("columns")))
        expression = expression.substitute(projection, replacement)
    return new_collection(expression)


def _apply_to_parts(function: Callable[..., Any], metas: Sequence[Any], *arguments: Any) -> Any:
    """Call the function on one partition. The arguments begin with one part for each of the inputs' ``metas``."""
    parts = tuple(map(reorder_columns, arguments[: len(metas)], metas))
    return function(parts, *arguments[len(metas) :])


def _join_parts(*parts: Any) -> tuple[Any, ...]:
    return parts
