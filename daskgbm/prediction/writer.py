"""Predictions as Parquet files, which appear only once all of them are complete."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, as_completed

from daskgbm.errors import InputError
from daskgbm.events import Listener
from daskgbm.prediction.from_files import PredictJob, PredictTask, raise_if_error, return_errors
from daskgbm.run_folder.lock import WriterLock
from daskgbm.run_folder.overlap import refuse_overlap
from daskgbm.storage.locations import Location
from daskgbm.storage.store import PARTIAL, Store

_PART = re.compile(r"predictions-\d+\.parquet")
_STAGING = re.compile(r"\.daskgbm-[0-9a-f]{8}")
#: This file exists while the parts move into place, which no store can do in one step. It is not valid Parquet, so
#: a reader fails on it instead of returning some of the rows.
_INCOMPLETE = "predictions-incomplete.parquet"


class _HiddenFiles(Store):
    """A view of a folder whose names start with a dot, so that Parquet readers skip the claim file."""

    def path(self, name: str) -> str:
        return super().path(f".{name}")


class PredictionWriter:
    """A folder of predictions, which has one writer at a time."""

    def __init__(
        self,
        location: Location,
        storage_options: Mapping[str, Any],
        *,
        overwrite: bool,
        inputs: Mapping[str, Iterable[Location]] | None = None,
    ) -> None:
        self._store, self._hidden = Store(location, storage_options), _HiddenFiles(location, storage_options)
        self._overwrite = overwrite
        self._claim: WriterLock | None = None
        self._store.require_writable()
        names = self._store.names()
        refuse_overlap(location, [*filter(_PART.fullmatch, names), _name_part(0)], inputs or {})
        self._require_replaceable(names)

    @contextmanager
    def claim(self) -> Iterator[WriterLock]:
        """Keep other writers out, and remove what a killed writer left. Blocks may be nested.

        Raises:
            InputError: Another process is writing to the folder, or has filled it since this object was made.
        """
        if self._claim is not None:
            yield self._claim
            return
        store, claim = self._store, WriterLock(self._hidden)
        is_new = store.local and not store.system.exists(store.root)
        claim.take()
        self._claim = claim
        try:
            names = store.names()
            for name in filter(_STAGING.fullmatch, names):
                self._remove_staging(name)
            self._require_replaceable(names)
            yield claim
        finally:
            self._claim = None
            claim.release()
            if is_new:
                with suppress(OSError):  # A folder that holds anything stays.
                    store.system.rmdir(store.root)

    def write(self, client: Client, scoring: PredictJob, listener: Listener) -> int:
        """Return the number of rows. The files' sorted names give the input's order."""
        store, staging = self._store, f".daskgbm-{uuid.uuid4().hex[:8]}"
        # Dask's reader looks into hidden folders, so a staged file must not end in .parquet.
        staged = [store.path(f"{staging}/{index}{PARTIAL}") for index in range(len(scoring.parts))]
        with self.claim() as claim:
            try:
                with store.writing():
                    store.make_folder(store.path(staging))
                rows = _write_parts(client, scoring, store, staged, listener)
                # A writer that took this one for dead has removed the staging folder.
                claim.check(lambda: len(store.names(staging)) >= len(staged))
                self._publish(staged)
            finally:
                self._remove_staging(staging)
        return rows

    def _require_replaceable(self, names: Sequence[str]) -> None:
        visible = [name for name in names if not name.startswith(".")]
        if others := [name for name in visible if name != _INCOMPLETE and not _PART.fullmatch(name)]:
            raise InputError(f"{self._store.url} holds other files, such as {others[0]}. Choose an empty folder.")
        if visible and _INCOMPLETE not in visible and not self._overwrite:
            raise InputError(f"{self._store.url} already holds predictions. Choose another folder, or use --overwrite.")

    def _publish(self, staged: Sequence[str]) -> None:
        store = self._store
        # The claim keeps the marker to one writer, and `create` leaves no temporary file if the process is killed.
        store.create(_INCOMPLETE, b"These predictions are incomplete. Run daskgbm predict again.\n")
        for name in filter(_PART.fullmatch, store.names()):
            store.remove(name)
        with store.writing():
            for index, path in enumerate(staged):
                store.tried(partial(store.system.mv, path, store.path(_name_part(index))))
        store.remove(_INCOMPLETE)

    def _remove_staging(self, name: str) -> None:
        with suppress(Exception):  # The cloud SDKs have their own errors, and the next writer tries again.
            self._store.system.rm(self._store.path(name), recursive=True)


def _name_part(index: int) -> str:
    return f"predictions-{index:06d}.parquet"


def _write_parts(client: Client, scoring: PredictJob, store: Store, paths: Sequence[str], listener: Listener) -> int:
    model, tasks, rows = client.submit(bytes, scoring.model, pure=False), [], 0
    try:
        for path, part in zip(paths, scoring.parts, strict=True):
            tasks.append(
                client.submit(return_errors, partial(_write, part, scoring.schema, store, path), model, pure=False)
            )
        listener.begin("Predicting", len(tasks))
        for task in as_completed(tasks, loop=client.loop):
            rows += raise_if_error(task.result())
            listener.advance(1)
    finally:
        client.cancel([model, *tasks])
    if not rows and not (spec := scoring.parts[0].source.spec).selection.is_whole:
        raise InputError(spec.selection.no_rows(spec.display_name))
    return rows


def _write(part: PredictTask, schema: pa.Schema, store: Store, path: str, model: bytes) -> int:
    def write() -> int:
        rows = 0
        with store.system.open(path, "wb") as stream, pq.ParquetWriter(stream, schema) as writer:
            for table in part.tables(model):
                writer.write_table(table)
                rows += table.num_rows
        return rows

    with store.writing():
        return store.tried(write)
