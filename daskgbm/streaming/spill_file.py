"""Batches put by: in memory up to a budget, then in a file on local disk."""

import os
import tempfile
import threading
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

import pyarrow as pa


class _Extent(NamedTuple):
    position: int
    length: int


BatchLocation: TypeAlias = pa.Buffer | _Extent


class BatchSpillFile:
    def __init__(self, folder: Path, memory_budget: int) -> None:
        self._folder, self._memory_budget = folder, memory_budget
        self._ram_bytes = self._disk_bytes = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, rows: pa.RecordBatch) -> BatchLocation:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        data = sink.getvalue()
        with self._lock:
            if self._ram_bytes + data.size <= self._memory_budget:
                self._ram_bytes += data.size
                return data
            if self._file is None:
                # It has no name, so even a killed worker leaves nothing behind.
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            position, written = self._disk_bytes, 0
            while written < data.size:
                written += os.pwrite(self._file.fileno(), data[written:], position + written)
            self._disk_bytes += written
        return _Extent(position, data.size)

    def get(self, place: BatchLocation) -> pa.Buffer:
        """The batch as an Arrow stream. It is read, not mapped: Dask counts mapped pages as the worker's memory."""
        if not isinstance(place, _Extent):
            return place
        assert self._file is not None
        return pa.py_buffer(os.pread(self._file.fileno(), place.length, place.position))

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()
