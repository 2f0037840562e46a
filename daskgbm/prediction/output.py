"""Predictions as Parquet files, which appear only once all of them are complete."""

import re
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, as_completed

from daskgbm.data.dataset import Location
from daskgbm.errors import InputError
from daskgbm.events import Listener
from daskgbm.model.overlap import refuse_overlap
from daskgbm.model.store import Store
from daskgbm.prediction.scoring import Part, Scoring, outcome, quietly

_PART = re.compile(r"predictions-\d+\.parquet")


class Output:
    def __init__(
        self,
        location: Location,
        storage_options: Mapping[str, Any],
        *,
        overwrite: bool,
        inputs: Mapping[str, Iterable[Location]] | None = None,
    ) -> None:
        self._store = Store(location, storage_options)
        self._store.require_writable()
        names = [name for name in self._store.names() if not name.startswith(".")]
        refuse_overlap(location, [*filter(_PART.fullmatch, names), "predictions-000000.parquet"], inputs or {})
        if strangers := [name for name in names if not _PART.fullmatch(name)]:
            raise InputError(f"{self._store.url} holds other files, such as {strangers[0]}. Choose an empty folder.")
        if names and not overwrite:
            raise InputError(f"{self._store.url} already holds predictions. Choose another folder, or use --overwrite.")

    def write(self, client: Client, scoring: Scoring, listener: Listener) -> int:
        """Returns the number of rows. The files' sorted names give the input's order."""
        store, existed = self._store, not self._store.local or self._store.system.exists(self._store.root)
        staging = store.path(f".daskgbm-{uuid.uuid4().hex[:8]}")
        names = [f"predictions-{i:06d}.parquet" for i in range(len(scoring.parts))]
        model, tasks, rows = client.submit(bytes, scoring.model, pure=False), [], 0
        try:
            with store.writing():
                store.make_folder(staging)
            for name, part in zip(names, scoring.parts, strict=True):
                write = partial(_write, part, scoring.schema, store, f"{staging}/{name}")
                tasks.append(client.submit(quietly, write, model, pure=False))
            listener.begin("Predicting", len(tasks))
            for task in as_completed(tasks, loop=client.loop):
                rows += outcome(task.result())
                listener.advance(1)
            if not rows and not (spec := scoring.parts[0].source.spec).selection.is_whole:
                raise InputError(spec.selection.no_rows(spec.where))
            for name in filter(_PART.fullmatch, store.names()):
                store.remove(name)
            with store.writing():
                for name in names:
                    store.tried(partial(store.system.mv, f"{staging}/{name}", store.path(name)))
            existed = True
        finally:
            client.cancel([model, *tasks])
            with suppress(Exception):  # The cloud SDKs have their own errors.
                store.system.rm(staging, recursive=True)
                if not existed:
                    store.system.rmdir(store.root)
        return rows


def _write(part: Part, schema: pa.Schema, store: Store, path: str, model: bytes) -> int:
    def write() -> int:
        rows = 0
        with store.system.open(path, "wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            for table in part.tables(model):
                writer.write_table(table)
                rows += table.num_rows
        return rows

    with store.writing():
        return store.tried(write)
