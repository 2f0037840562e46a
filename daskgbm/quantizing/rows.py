"""Encoding a worker's splits, and writing them as Arrow IPC streams. This runs on the workers."""

import itertools
import uuid
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from daskgbm.cluster.worker_context import WorkerContext
from daskgbm.data.batches import Batch, iter_batches, labeled_mask
from daskgbm.data.core.kinds import row_bytes
from daskgbm.data.core.splits import PIECE_BYTES, Piece, slice_rows
from daskgbm.devices.cpu import Device
from daskgbm.encoding.packing import DataChanged
from daskgbm.errors import InputError
from daskgbm.planning.batch_sizes import batch_bytes, cpu_batch_rows
from daskgbm.planning.inputs import WorkerResources
from daskgbm.quantized.codebook import Codebook
from daskgbm.quantized.source import StoredBatch
from daskgbm.storage.store import Store
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.prefetch import prefetch_one
from daskgbm.streaming.worker_spill import explain_full_scratch, get_spill

#: A file is built in memory, and is written once it has this size. A kill loses at most one file on each worker.
FILE_BYTES = 16 * 2**20
#: The marker with which an Arrow IPC stream ends.
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


@dataclass(frozen=True, kw_only=True)
class WriteJob:
    """The splits of one dataset that one worker is to write."""

    shard: DatasetShard
    #: The number of labeled rows that the survey found in each of the splits.
    split_rows: Mapping[int, int]
    codebook: Codebook
    schema: pa.Schema
    worker: WorkerResources
    location: str
    storage_options: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class SplitsWritten:
    """A worker's report to the driver: the files are stored, and hold all rows of these splits."""

    batches_by_split: Mapping[int, list[StoredBatch]]
    file_sizes: Mapping[str, int]


def write_shard(context: WorkerContext, job: WriteJob) -> None:
    """Write the job's splits. Send the driver `SplitsWritten` reports, and the number of rows of each batch."""
    writer = _FileWriter(job, context.send)
    changed_error = InputError(f"{job.shard.source.spec.display_name} changed while it was being read.")
    written_rows = dict.fromkeys(job.split_rows, 0)
    with (
        explain_full_scratch(context),
        ThreadPoolExecutor(job.worker.threads, "daskgbm-encode") as pool,
        closing(prefetch_one(_read_batches(context, job))) as batches,
    ):
        for batch in batches:
            try:
                encoded = _encode(job, batch.table, pool.map)
            except DataChanged:
                raise changed_error from None

            # Small splits are encoded together, but a stored batch does not cross the edge of a split.
            start = 0
            for split, row_ranges in itertools.groupby(batch.row_ranges, lambda row_range: row_range.split):
                rows = sum(row_range.rows for row_range in row_ranges)
                writer.add(split, slice_rows(encoded, start, rows))
                written_rows[split] += rows
                start += rows
            context.send(len(encoded))
    if written_rows != job.split_rows:
        raise changed_error
    writer.flush()
    Device().trim()


def _read_batches(context: WorkerContext, job: WriteJob) -> Generator[Batch, None, None]:
    """Yield the labeled rows, in batches that hold either whole splits or a part of one split."""
    roles = job.shard.roles

    def drop_unlabeled(pieces: Iterable[Piece]) -> Iterable[Piece]:
        for piece in pieces:
            is_labeled = labeled_mask(piece.rows, roles)
            yield piece if is_labeled is None else piece._replace(rows=piece.rows.filter(is_labeled))

    # Encoding takes a float32 for each column of codes, besides the row as it was read.
    bytes_per_row = row_bytes(roles.column_kinds.values()) + 4 * len(job.schema)
    batch_rows = cpu_batch_rows(bytes_per_row, job.worker.ram // 2)
    group_by_split = _group_small_splits(job, batch_rows)
    # The survey may have spilled the rows. If it has not, nothing is gained by spilling them now.
    shard = job.shard
    spill = get_spill(context, job.worker)
    with closing(spill.read_once(shard.key, shard.source, roles.column_kinds, shard.spill_owners)) as pieces:
        for _, group in itertools.groupby(drop_unlabeled(pieces), lambda piece: group_by_split[piece.split]):
            yield from iter_batches(group, batch_rows, max_bytes=batch_rows * bytes_per_row + PIECE_BYTES)


def _group_small_splits(job: WriteJob, batch_rows: int) -> dict[int, int]:
    """Return a group number for each split. Consecutive splits have the same number if they fit in one batch."""
    group_by_split = {}
    group = 0
    group_rows = 0
    for split in job.shard.source.splits:
        rows = job.split_rows[split.index]
        if group_rows + rows > batch_rows:
            group += 1
            group_rows = 0
        group_by_split[split.index] = group
        group_rows += rows
    return group_by_split


def _encode(job: WriteJob, table: pa.Table, map_columns: Callable[..., Any]) -> pa.RecordBatch:
    arrays = job.codebook.encode(table, map_columns)
    for row_field in list(job.schema)[len(arrays) :]:
        arrays.append(table[row_field.name].cast(row_field.type, safe=False).combine_chunks())
    return pa.record_batch(arrays, schema=job.schema)


class _FileWriter:
    """Collects batches into files, and reports each split once all its rows are stored. It lives for one job."""

    def __init__(self, job: WriteJob, report: Callable[[SplitsWritten], None]) -> None:
        self._job = job
        self._report = report
        self._store = Store(job.location, job.storage_options)
        self._file_bytes = min(FILE_BYTES, batch_bytes(job.worker.ram))

        self._file_name = ""
        self._content = bytearray()
        #: What has not been reported yet. A long split has batches in several files.
        self._batches_by_split: dict[int, list[StoredBatch]] = {}
        self._file_sizes: dict[str, int] = {}

    def add(self, split: int, rows: pa.RecordBatch) -> None:
        if len(self._content) >= self._file_bytes:
            self.flush()
        if not self._content:
            # The random part keeps a lost worker that is still writing from touching its successor's files.
            self._file_name = f"rows-{self._job.shard.key}-{split:06d}-{uuid.uuid4().hex[:8]}.arrows"
            self._content += memoryview(self._job.schema.serialize())

        message = memoryview(rows.serialize())
        batch = StoredBatch(self._file_name, len(self._content), len(message), len(rows), zlib.crc32(message))
        self._batches_by_split.setdefault(split, []).append(batch)
        self._content += message

    def flush(self) -> None:
        """Write the file under way, and report the splits that are now complete."""
        self._content += _END_OF_STREAM
        self._store.write(self._file_name, self._content)
        self._file_sizes[self._file_name] = len(self._content)
        self._content = bytearray()

        complete = {
            split: batches
            for split, batches in self._batches_by_split.items()
            if sum(batch.rows for batch in batches) == self._job.split_rows[split]
        }
        for split in complete:
            del self._batches_by_split[split]
        names = {batch.file_name for batches in complete.values() for batch in batches}
        self._report(SplitsWritten(complete, {name: self._file_sizes[name] for name in sorted(names)}))
