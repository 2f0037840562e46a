"""Collections as one Dask graph. The only module that knows how Dask's optimiser treats them."""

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

#: About how many values of an in-memory table travel to a worker at once.
_SENT_VALUES = 2**23
#: The tasks that end the shuffle of a DataFrame, by each of Dask's methods.
_SHUFFLE = re.compile(r"(p2p|task|disk)shuffle|hashjoinp2p")


@dataclass(frozen=True)
class AlignedInputs:
    """Members whose partitions hold the same rows."""

    members: tuple[InputPart, ...]

    @property
    def names(self) -> list[tuple[str, ...]]:
        return [member.names for member in self.members]

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.members[0].data)

    @property
    def is_lazy_frame(self) -> bool:
        return self.is_lazy and self.members[0].is_frame

    def bounds(self, most_rows: int = 2**62) -> list[tuple[int, int]]:
        """The rows of each partition of in-memory members."""
        data, width = self.members[0].data, sum(map(len, self.names))
        rows, entries = count_rows(data), data.nnz if self.names[0] == (ENTRIES,) else 0
        step = max(1, min(most_rows, _SENT_VALUES * rows // max(1, entries + width * rows)))
        return list(itertools.pairwise([*range(0, rows, step), rows])) or [(0, 0)]

    def parts(self, start: int, stop: int) -> tuple[Any, ...]:
        return tuple(slice_rows(member.data, start, stop) for member in self.members)

    def empty(self) -> tuple[Any, ...]:
        """Parts with no rows."""
        if not self.is_lazy:
            return self.parts(0, 0)
        if self.is_lazy_frame:
            return tuple(member.data._meta for member in self.members)
        return tuple(
            member.data._meta if member.names == (ENTRIES,) else np.empty((0, len(member.names)), member.data.dtype)
            for member in self.members
        )

    def mapped(self, function: Callable[..., Any], meta: Any, *more: Any, slices: int = 1) -> Any:
        """A Dask DataFrame with the function's result for each partition of lazy frames, or each of its slices.

        They are joined before anything is optimised: apart, the reads of X and of y would be fused differently.
        """
        import dask.dataframe as dd

        frames = [_optimisable(member.data) for member in self.members]
        options = {"meta": meta, "align_dataframes": False, "enforce_metadata": False, "transform_divisions": False}
        metas = [frame._meta for frame in frames]
        if slices > 1:
            frames = [frame.clear_divisions().repartition(npartitions=slices * frame.npartitions) for frame in frames]
        return dd.map_partitions(partial(_apply, function, metas), *frames, *more, **options)

    def blocks(self, most_rows: int | None = None) -> list[Any]:
        """Lazy arrays with one block for each partition."""
        import dask.array as da

        first = self.members[0].data
        known = most_rows is not None and not np.isnan(first.shape[0]) and first.chunksize[0] > most_rows
        rows = first.rechunk({0: most_rows}).chunks[0] if known else first.chunks[0]
        arrays = (da.asarray(member.data) for member in self.members)
        return [array.rechunk((rows, *[-1] * (array.ndim - 1))) for array in arrays]


def align_inputs(collection: Collection) -> list[AlignedInputs]:
    """The first has the table. A column that is partitioned otherwise gets its own."""
    table, *sides = collection.parts
    for side in sides:
        _refuse_two_shuffles(table, side)
    alike = [side for side in sides if _alike(table, side)]
    return [AlignedInputs((table, *alike)), *(AlignedInputs((side,)) for side in sides if side not in alike)]


def build_graph(aligned_inputs: Sequence[AlignedInputs]) -> tuple[dict[Any, Any], list[list[Hashable]]]:
    """One graph for lazy strands, with what they share in it once. Each key gives a tuple of the members' parts."""
    graph: dict[Any, Any] = {}
    keys: dict[int, list[Hashable]] = {}
    if frames := {place: strand for place, strand in enumerate(aligned_inputs) if strand.is_lazy_frame}:
        whole = collections_to_expr([strand.mapped(tuple, pd.DataFrame()) for strand in frames.values()]).optimize()
        graph.update(whole.__dask_graph__())
        found = whole.__dask_keys__()
        keys.update(zip(frames, found if isinstance(found[0], list) else [found], strict=True))
    if arrays := {place: strand.blocks() for place, strand in enumerate(aligned_inputs) if place not in frames}:
        every = list(itertools.chain(*arrays.values()))
        # dask.optimize would take each on its own.
        merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in every))
        graph.update(every[0].__dask_optimize__(merged, [array.__dask_keys__() for array in every]))
        for place, own in arrays.items():
            name = f"daskgbm-join-{dask.base.tokenize([array.name for array in own])}"
            keys[place] = [(name, block) for block in range(own[0].numblocks[0])]
            for block, key in enumerate(keys[place]):
                graph[key] = (_together, *((array.name, block, *[0] * (array.ndim - 1)) for array in own))
    return graph, [keys[place] for place in range(len(aligned_inputs))]


def _alike(table: InputPart, side: InputPart) -> bool:
    if is_lazy(table.data) and table.is_frame:
        from dask.dataframe.dask_expr._expr import are_co_aligned

        return is_lazy(side.data) and side.is_frame and bool(are_co_aligned(table.data.expr, side.data.expr))
    if is_lazy(side.data) and (side.is_frame or not is_lazy(table.data)):
        return False
    if is_lazy(table.data) and not (is_lazy(side.data) or isinstance(side.data, np.ndarray)):
        return False
    ours, theirs = (
        member.data.shape[0] if is_lazy(member.data) else count_rows(member.data) for member in (table, side)
    )
    if np.isnan(ours + theirs):
        return False
    if ours != theirs:
        hint = " A query's weight is repeated for each of its rows." * (side.names[0] == "weight")
        raise InputError(f"{side.names[0]!r} has {theirs:,} rows, but the features have {ours:,}.{hint}")
    return True


def _refuse_two_shuffles(table: InputPart, side: InputPart) -> None:
    """An array has its own copy of the graph of the frame that it came from, and no index to check its order by."""
    if not (is_lazy(table.data) and is_lazy(side.data)) or (table.is_frame and side.is_frame):
        return
    ours, theirs = (
        set() if member.is_frame else {key for key in member.data.__dask_graph__() if _SHUFFLE.search(str(key))}
        for member in (table, side)
    )
    if ours != theirs:
        raise InputError(
            f"{side.names[0]!r} or the features are an array made from a shuffled, sorted or merged DataFrame. Dask "
            "would shuffle each on its own, and their rows would not correspond. Pass the frame, and a name."
        )


def _optimisable(frame: Any) -> Any:
    """Dask's optimiser fails on columns that were chosen with an Index, as by ``df.columns.difference``."""
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Projection

    expr = frame.expr
    while odd := [e for e in expr.find_operations(Projection) if isinstance(e.operand("columns"), pd.Index)]:
        expr = expr.substitute(odd[0], Projection(odd[0].frame, list(odd[0].operand("columns"))))
    return new_collection(expr)


def _apply(function: Callable[..., Any], metas: Sequence[Any], *arguments: Any) -> Any:
    return function(tuple(map(reorder_columns, arguments, metas)), *arguments[len(metas) :])


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts
