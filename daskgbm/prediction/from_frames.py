"""Scoring a collection, partition by partition."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from distributed import Client

from daskgbm.data.core.convert import convert_column
from daskgbm.data.core.kinds import number_like
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.frames.graphs import AlignedInputs, align_inputs
from daskgbm.data.frames.to_arrow import get_index, partition_to_arrow
from daskgbm.encoding.unseen_categories import find_unseen_in_batch, warn_of_unseen_categories
from daskgbm.errors import InputError
from daskgbm.model.schema import read_schema
from daskgbm.prediction.dask_frame import as_frame, frame_from_tasks
from daskgbm.prediction.request import PART_BYTES, BatchPredictor, PredictRequest
from daskgbm.text import did_you_mean


@dataclass(frozen=True)
class _Scoring:
    predictor: BatchPredictor
    names: Sequence[Sequence[str]]
    keep: Sequence[str]
    text: TextOptions
    title: str

    def __call__(self, parts: Sequence[Any], model: bytes, first: int = 0) -> pd.DataFrame:
        """The result has a pandas partition's own index, or else numbers the rows from ``first``."""
        table = partition_to_arrow(parts, self.names, self.title).table
        scored = (predictions for _, predictions in self.predictor.predict_batch(model, self._batches(table)))
        frame = as_frame(pa.concat_tables([self.predictor.predictions.empty_table(), *(scored if len(table) else ())]))
        index = get_index(parts[0])
        frame.index = pd.RangeIndex(first, first + len(frame)) if index is None else index
        for place, name in enumerate(self.keep):
            if index is not None and name in self.names[0]:
                frame.insert(place, name, parts[0].iloc[:, self.names[0].index(name)].array)
            else:
                frame.insert(place, name, as_frame(table.select([name]))[name].array)
        return frame

    def warn_of_strangers(self, parts: Sequence[Any]) -> None:
        for table in itertools.islice(self._batches(partition_to_arrow(parts, self.names, self.title).table), 1):
            warn_of_unseen_categories(
                find_unseen_in_batch(table.to_batches()[0], self.predictor.layout), self.title, self.predictor.layout
            )

    def _batches(self, table: pa.Table) -> Iterator[pa.Table]:
        reading = self.predictor.column_kinds
        for batch in filter(len, table.to_batches(self.predictor.batch_rows(0))):
            yield pa.table({n: convert_column(batch[n], kind, self.text, n, self.title) for n, kind in reading.items()})


def lazy_frame(client: Client | None, spec: DatasetSpec, asked: PredictRequest) -> dd.DataFrame:
    collection = spec.collection
    assert collection is not None
    if not spec.selection.is_whole:
        raise InputError("Predictions for a frame or an array line up with its rows, so select them in it, not here.")
    columns, table = collection.columns, collection.table
    dtypes = dict(zip(table.names, table.data.dtypes if table.is_frame else (), strict=False))
    predictor = asked.predictor(
        client, spec, columns, [name for name, dtype in dtypes.items() if dtype.name == "category"]
    )
    for name in (*predictor.column_kinds, *asked.keep):
        if name not in columns:
            raise InputError(f"The column {name!r} is not in {spec.display_name}.{did_you_mean(name, columns)}")
    strand, *others = align_inputs(collection.only({*predictor.column_kinds, *asked.keep}))
    if others:
        raise InputError(
            f"{others[0].names[0][0]!r} is not partitioned like {spec.display_name}. Make it a column of that."
        )
    text = spec.read_like(read_schema(asked.booster).text).text
    scoring, model = (
        _Scoring(predictor, strand.names, asked.keep, text, spec.display_name),
        dask.delayed(asked.model, traverse=False),
    )
    meta = scoring(strand.empty(), b"")
    if not strand.is_lazy:
        scoring.warn_of_strangers(strand.parts(*strand.bounds(1000)[0]))
    if strand.is_lazy_frame:
        worded = {own.name for own in predictor.layout.features if own.levels and not any(map(number_like, own.levels))}
        if coded := [name for name, dtype in dtypes.items() if name in worded and dtype.kind in "iu"]:
            raise InputError(
                f"{coded[0]!r} holds whole numbers, but the model's levels of it are text. Give that text."
            )
        # The size of a partition is unknown, but its slices' results are then no larger than itself.
        slices = -(-len(meta.columns) // max(64, 2 * len(columns)))
        frame: dd.DataFrame = strand.mapped(scoring, meta, model, slices=slices)
        return frame
    most_rows = max(1, PART_BYTES // predictor.row_bytes(len(asked.keep)))
    untyped = [name for name in asked.keep if meta[name].dtype == object]
    tasks = [
        dask.delayed(partial(_score_partition, scoring, first, untyped))(parts, model)
        for first, parts in _parts(strand, most_rows)
    ]
    return frame_from_tasks(tasks, meta)


def _score_partition(scoring: _Scoring, first: int, untyped: Sequence[str], parts: Any, model: bytes) -> pd.DataFrame:
    """Keep ``untyped`` columns as objects, because their values would give each partition a dtype of its own."""
    frame = scoring(parts, model, first)
    return frame.astype(dict.fromkeys(untyped, object)) if untyped else frame


def _parts(strand: AlignedInputs, most_rows: int) -> Iterator[tuple[int, Any]]:
    """Each partition's first row, or 0 if that is unknown, and its members' parts."""
    if not strand.is_lazy:
        for start, stop in strand.bounds(most_rows):
            yield start, dask.delayed(strand.parts(start, stop), traverse=False, pure=False)
        return
    arrays, first = strand.blocks(most_rows), 0
    for rows, *blocks in zip(arrays[0].chunks[0], *(array.to_delayed().ravel() for array in arrays), strict=True):
        yield first, blocks
        first += rows if isinstance(rows, int) else 0
