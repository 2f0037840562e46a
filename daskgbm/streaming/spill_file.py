"""Storing Arrow batches in memory up to a budget, and beyond that in a scratch file."""

import errno
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from daskgbm.streaming.scratch_file import ScratchFile

#: Batches leave RAM only if the disk keeps this much free, because checkpoints and logs may go to the same disk.
SPARE_DISK_BYTES = 2**28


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
        self.memory_budget = memory_budget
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
            if self._ram_bytes + stream.size <= self.memory_budget:
                self._ram_bytes += stream.size
                return stream
            return self._append(stream)

    def move_to_disk(self, locations: Sequence[BatchLocation]) -> list[BatchLocation]:
        """Return the locations of these batches in the file, or raise OSError and leave the file as it was.

        Either way the caller must drop all locations in memory, and the whole memory budget is free again.
        """
        with self._lock:
            self._ram_bytes = 0
            moved_bytes = sum(location.size for location in locations if not isinstance(location, _Extent))
            if not moved_bytes:
                return list(locations)

            file = self._open_file()
            earlier_bytes = self._disk_bytes
            try:
                # The space is taken before the rest is measured, because other workers may be doing the same.
                file.reserve(earlier_bytes, moved_bytes)
                if shutil.disk_usage(self._folder).free < SPARE_DISK_BYTES:
                    raise OSError(errno.ENOSPC, "The scratch disk has no room to spare.")
                return [location if isinstance(location, _Extent) else self._append(location) for location in locations]
            except OSError:
                self._disk_bytes = earlier_bytes
                file.truncate(earlier_bytes)
                raise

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

    def _open_file(self) -> ScratchFile:
        if self._file is None:
            self._file = ScratchFile(self._folder)
        return self._file

    def _append(self, stream: pa.Buffer) -> _Extent:
        extent = _Extent(self._disk_bytes, stream.size)
        self._open_file().write(memoryview(stream), extent.position)
        self._disk_bytes += extent.length
        return extent
