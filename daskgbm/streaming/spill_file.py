"""Storing Arrow batches in memory up to a budget, and beyond that in a scratch file."""

import threading
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from daskgbm.streaming.scratch_file import ScratchFile


class _Extent(NamedTuple):
    """The bytes of one batch in the file."""

    position: int
    length: int


#: Where a stored batch is. For a batch in memory, this is the serialized batch itself.
BatchLocation: TypeAlias = pa.Buffer | _Extent


class BatchSpillFile:
    """Stores batches on a worker until it is closed. It is thread-safe, and the caller keeps the batches' locations."""

    def __init__(self, folder: Path, memory_budget: int) -> None:
        self._folder = folder
        self._memory_budget = memory_budget
        self._ram_bytes = 0
        self._disk_bytes = 0
        #: The file is created for the first batch that does not fit in memory.
        self._file: ScratchFile | None = None
        self._lock = threading.Lock()

    def put(self, rows: pa.RecordBatch) -> BatchLocation:
        """Store a batch, and return the location to pass to `get`."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        stream = sink.getvalue()

        with self._lock:
            if self._ram_bytes + stream.size <= self._memory_budget:
                self._ram_bytes += stream.size
                return stream

            if self._file is None:
                self._file = ScratchFile(self._folder)
            extent = _Extent(self._disk_bytes, stream.size)
            self._file.write(memoryview(stream), extent.position)
            self._disk_bytes += extent.length
            return extent

    def get(self, location: BatchLocation) -> pa.Buffer:
        """Return a stored batch as an Arrow IPC stream."""
        if not isinstance(location, _Extent):
            return location

        assert self._file is not None
        stream = np.empty(location.length, np.uint8)
        self._file.read_into(stream.data, location.position)
        return pa.py_buffer(stream)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()
