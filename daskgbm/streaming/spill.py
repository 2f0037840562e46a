"""Keeping rows that are costly to read again: in memory up to a budget, then on local disk."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from daskgbm.data.source import Reading, Source
from daskgbm.data.splits import Piece


class _Extent(NamedTuple):
    position: int
    length: int


class Spill:
    """A worker's copies of whole splits. Each dataset of a run has its own key."""

    def __init__(self, folder: Path, memory_budget: int) -> None:
        self._folder, self._memory_budget = folder, memory_budget
        self._ram_bytes = self._disk_bytes = 0
        self._file: IO[bytes] | None = None
        self._readings: dict[int, Reading] = {}
        self._splits: dict[tuple[int, int], list[tuple[int, pa.Buffer | _Extent]]] = {}

    def read(self, key: int, source: Source, reading: Reading) -> Iterator[Piece]:
        """As `Source.read`, but each split comes from the source once at most."""
        if self._readings.setdefault(key, reading) != reading:
            self._readings[key] = reading
            self._splits = {place: pieces for place, pieces in self._splits.items() if place[0] != key}
        for kept, run in itertools.groupby(source.splits, lambda split: (key, split.index) in self._splits):
            splits = list(run)
            if kept:
                for split in splits:
                    for offset, place in self._splits[key, split.index]:
                        yield Piece(split.index, offset, self._load(place))
                continue
            for index, pieces in itertools.groupby(source.share(splits).read(reading), lambda piece: piece.split):
                stored = []
                for piece in pieces:
                    stored.append((piece.offset, self._store(piece.rows)))
                    yield piece
                self._splits[key, index] = stored

    def close(self) -> None:
        self._splits.clear()
        if self._file is not None:
            self._file.close()
            self._file = None

    def _store(self, rows: pa.RecordBatch) -> pa.Buffer | _Extent:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        data = sink.getvalue()
        if self._ram_bytes + data.size <= self._memory_budget:
            self._ram_bytes += data.size
            return data
        if self._file is None:
            # It has no name, so even a killed worker leaves nothing behind.
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        position, written = self._disk_bytes, 0
        while written < data.size:
            written += self._file.write(data[written:])
        self._disk_bytes += written
        return _Extent(position, data.size)

    def _load(self, place: pa.Buffer | _Extent) -> pa.RecordBatch:
        if isinstance(place, _Extent):
            assert self._file is not None
            place = pa.py_buffer(os.pread(self._file.fileno(), place.length, place.position))
        return pa.ipc.open_stream(place).read_next_batch()
