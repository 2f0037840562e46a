"""Scoring a dataset as parts that each stream a run of splits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
import pyarrow as pa
import xgboost
from distributed import Client

from daskgbm.data.batches import batches
from daskgbm.data.dataset import Spec
from daskgbm.data.files import list_files
from daskgbm.data.kinds import Kind
from daskgbm.data.roles import feature_reading
from daskgbm.data.source import Source, inspect_files
from daskgbm.data.splits import Piece
from daskgbm.data.strangers import unknown_levels, warn_of
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.model.export import schema_of
from daskgbm.model.scorer import Scorer
from daskgbm.planning.shards import share_out
from daskgbm.prediction import kept
from daskgbm.streaming.device import Device, device_named, gpu_problem

T = TypeVar("T")
_BATCH_BYTES = 8 * 2**20
#: A part's result is held whole when it becomes a Dask partition.
_PART_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Part:
    source: Source
    reading: dict[str, Kind]
    keep: pa.Schema
    device: str

    def tables(self, model: bytes) -> Iterator[pa.Table]:
        """The kept columns and the predictions, in input order."""
        device = device_named(self.device)
        rows = max(1, _BATCH_BYTES // (4 * len(self.reading) + 16 * len(self.keep)))
        # Dask runs a part on each of its threads.
        with device.active(1):
            scorer = Scorer(model, device, 1)
            for batch in batches(map(self._typed, self.source.read(self.reading, self.keep.names)), rows):
                columns = batch.table.columns[len(self.reading) :]
                predictions = scorer.score(batch.table.select(range(len(self.reading))))
                yield pa.table(columns + predictions.columns, names=self.keep.names + predictions.column_names)

    def _typed(self, piece: Piece) -> Piece:
        rows = piece.rows
        for i, field in enumerate(self.keep, len(self.reading)):
            rows = rows.set_column(i, field.name, kept.as_type(rows.column(i), field.type, self.source.spec.text))
        return piece._replace(rows=rows)


@dataclass(frozen=True)
class Scoring:
    model: bytes
    schema: pa.Schema
    parts: tuple[Part, ...]


def prepare(client: Client | None, booster: xgboost.Booster, spec: Spec, keep: Sequence[str], device: str) -> Scoring:
    """Inspect the files, on the workers if there is a client, and refuse what cannot be scored."""
    schema, model = schema_of(booster), bytes(booster.save_raw("ubj"))
    spec = spec.read_like(schema.text)
    threads = max(1, sum(client.nthreads().values()) if client else dask.system.cpu_count())
    (files,) = _each(client, list_files, [spec])
    step = -(-len(files) // threads)
    inspected = _each(client, partial(inspect_files, spec), [files[i : i + step] for i in range(0, len(files), step)])
    source = Source.of(spec, [table for tables in inspected for table in tables])
    reading = feature_reading(source, schema.layout.kinds)
    predictions = Scorer(model, Device(), 1).schema()
    for name in keep:
        source.require(name, "--keep column")
        if name in predictions.names:
            raise InputError(f"Cannot keep column {name!r}: the predictions have that name.")

    (unknown,) = _each(client, partial(unknown_levels, layout=schema.layout), [source.share(source.splits[:1])])
    warn_of(unknown, source, schema.layout)

    count = max(threads, source.rows * (4 * len(predictions) + 16 * len(keep)) // _PART_BYTES + 1)
    shards = share_out({split.index: split.rows for split in source.splits}, [str(i) for i in range(count)])
    shares = [source.share(source.splits[i] for i in shard) for shard in shards.values() if shard]
    types = kept.common_schema(keep, _each(client, partial(kept.find_types, names=keep), shares) if keep else [])
    device = _choose_device(client, device)
    return Scoring(model, pa.schema([*types, *predictions]), tuple(Part(s, reading, types, device) for s in shares))


def _choose_device(client: Client | None, asked: str) -> str:
    if asked == "cpu":
        return asked
    problem = next(filter(None, client.run(gpu_problem).values() if client else [gpu_problem()]), None)
    if problem and asked == "cuda":
        raise InputError(f"The device is cuda, but a worker has no usable GPU: {problem}. Use --device cpu.")
    if asked == "auto":
        notice(f"Using device cpu, because a worker has no usable GPU: {problem}." if problem else "Using device cuda.")
    return "cpu" if problem else "cuda"


def _each(client: Client | None, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    if client is None:
        return [function(item) for item in items]
    return [
        outcome(result)
        for result in client.gather([client.submit(quietly, partial(function, item), pure=False) for item in items])
    ]


def quietly(task: Callable[..., T], *arguments: Any) -> T | InputError:
    """Returns the error, because a worker would log a raised one with its traceback."""
    try:
        return task(*arguments)
    except InputError as error:
        return InputError(str(error))


def outcome(result: T | InputError) -> T:
    if isinstance(result, InputError):
        raise result
    return result
