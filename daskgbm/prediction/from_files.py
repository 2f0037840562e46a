"""Scoring files as parts that each stream a run of splits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
import pyarrow as pa
from distributed import Client

from daskgbm.data.batches import iter_batches
from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import Piece
from daskgbm.data.roles import feature_column_kinds
from daskgbm.data.source import Source, find_spec_files, inspect_files
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.unseen_categories import find_unseen_categories, warn_of_unseen_categories
from daskgbm.errors import DaskGBMError
from daskgbm.model.schema import read_schema
from daskgbm.planning.shards import assign_splits
from daskgbm.prediction import passthrough
from daskgbm.prediction.request import PART_BYTES, BatchPredictor, PredictRequest

T = TypeVar("T")


@dataclass(frozen=True)
class PredictTask:
    source: Source
    reading: dict[str, Kind]
    keep: tuple[passthrough.KeptColumn, ...]
    predictor: BatchPredictor

    def tables(self, model: bytes) -> Iterator[pa.Table]:
        """The kept columns and the predictions, in input order."""
        names = [column.name for column in self.keep]
        pieces = map(self._typed, self.source.read(self.reading, names))
        tables = (batch.table for batch in iter_batches(pieces, self.predictor.batch_rows(len(self.keep))))
        for table, predictions in self.predictor.predict_batch(model, tables):
            columns = table.columns[len(self.reading) :]
            yield pa.table(columns + predictions.columns, names=names + predictions.column_names)

    def _typed(self, piece: Piece) -> Piece:
        rows = piece.rows
        for i, column in enumerate(self.keep, len(self.reading)):
            rows = rows.set_column(i, column.name, column.convert(rows.column(i), self.source.spec.text))
        return piece._replace(rows=rows)


@dataclass(frozen=True)
class PredictJob:
    model: bytes
    schema: pa.Schema
    parts: tuple[PredictTask, ...]


def plan_prediction(client: Client | None, spec: DatasetSpec, asked: PredictRequest) -> PredictJob:
    """Inspect the files, on the workers if there is a client, and refuse what cannot be scored."""
    schema, keep = read_schema(asked.booster), asked.keep
    spec = schema.select_features(spec.read_like(schema.text))
    threads = max(1, sum(client.nthreads().values()) if client else dask.system.cpu_count())
    (files,) = _each(client, find_spec_files, [spec])
    step = -(-len(files) // threads)
    inspected = _each(client, partial(inspect_files, spec), [files[i : i + step] for i in range(0, len(files), step)])
    tables = [table for own in inspected for table in own]
    source = Source.from_tables(spec, tables)
    predictor, reading = match_source(client, source, asked)
    (unknown,) = _each(client, partial(_unknown_levels, predictor.layout), [source.share(source.splits[:1])])
    warn_of_unseen_categories(unknown, source.spec.display_name, predictor.layout)

    most_rows = max(1, PART_BYTES // predictor.row_bytes(len(keep)))
    source = Source.from_tables(spec, tables, most_rows)
    units, count = source.units(most_rows), max(threads, source.rows // most_rows + 1)
    rows = {place: sum(split.rows for split in unit) for place, unit in enumerate(units)}
    shards = assign_splits(rows, [str(i) for i in range(count)]).values()
    shares = [source.share(split for place in shard for split in units[place]) for shard in shards if shard]
    columns = passthrough.choose_types(keep, partial(_each, client, items=shares))
    parts = tuple(PredictTask(share, reading, columns, predictor) for share in shares)
    fields = [pa.field(column.name, column.dtype) for column in columns]
    return PredictJob(asked.model, pa.schema([*fields, *predictor.predictions]), parts)


def match_source(
    client: Client | None, source: Source, asked: PredictRequest
) -> tuple[BatchPredictor, dict[str, Kind]]:
    """How to score a source's rows, and how to read them."""
    tables = source.tables.values()
    unnamed = {name for table in tables for name in table.unnamed} - set(source.spec.features or ())
    columns = [name for name in source.stored_columns + source.partition_keys if name not in unnamed]
    predictor = asked.predictor(
        client, source.spec, columns, {name for own in tables for name in own.declared_categories}
    )
    reading = predictor.column_kinds | feature_column_kinds(source, predictor.layout.kinds)
    for role, names in (("column", predictor.column_kinds), ("--keep column", asked.keep)):
        for name in names:
            source.require(name, role)
    return predictor, reading


def _unknown_levels(layout: Layout, source: Source) -> dict[str, list[str]]:
    return find_unseen_categories(
        source.read({n: kind for n, kind in layout.kinds.items() if kind is Kind.CATEGORY}), layout
    )


def _each(client: Client | None, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    if client is None:
        return [function(item) for item in items]
    return [
        raise_if_error(result)
        for result in client.gather(
            [client.submit(return_errors, partial(function, item), pure=False) for item in items]
        )
    ]


def return_errors(task: Callable[..., T], *arguments: Any) -> T | DaskGBMError:
    """Returns the error, because a worker would log a raised one with its traceback."""
    try:
        return task(*arguments)
    except DaskGBMError as error:
        return type(error)(str(error))


def raise_if_error(result: T | DaskGBMError) -> T:
    if isinstance(result, DaskGBMError):
        raise result
    return result
