"""Keeping rows that are costly to read again, and lending them to the worker that is to train on them."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from daskgbm.cluster import peers
from daskgbm.data.core.splits import Piece
from daskgbm.data.source import ColumnKinds, Source
from daskgbm.streaming.spill_file import BatchLocation, BatchSpillFile

_NAME = "spill"


class Spill:
    """A worker's copies of whole splits. Each dataset of a run has its own key."""

    def __init__(self, folder: Path, memory_budget: int, address: str = "") -> None:
        self._stash, self._address = BatchSpillFile(folder, memory_budget), address
        self._readings: dict[int, ColumnKinds] = {}
        self._splits: dict[tuple[int, int], list[tuple[int, BatchLocation]]] = {}
        peers.register(address, _NAME, self._lent)

    def read(
        self, key: int, source: Source, reading: ColumnKinds, spill_owners: Mapping[int, str]
    ) -> Generator[Piece, None, None]:
        """As `Source.read`, but a split comes from the source only if neither this worker nor its lender has it."""
        if self._readings.setdefault(key, reading) != reading:
            self._readings[key] = reading
            self._splits = {place: pieces for place, pieces in self._splits.items() if place[0] != key}

        def at_hand(index: int) -> bool:
            wanted = (key, index) not in self._splits and index in spill_owners
            if wanted and (lent := peers.fetch(spill_owners[index], _NAME, (key, index, reading))) is not None:
                self._splits[key, index] = [(offset, self._stash.put(_rows(data))) for offset, data in lent]
            return (key, index) in self._splits

        for kept, run in itertools.groupby(source.splits, lambda split: at_hand(split.index)):
            if not kept:
                yield from self._cache_ref(key, source.share(run), reading)
                continue
            for split in run:
                for offset, place in self._splits[key, split.index]:
                    yield Piece(split.index, offset, _rows(self._stash.get(place)))

    def close(self) -> None:
        peers.unregister(self._address, _NAME)
        self._splits.clear()
        self._stash.close()

    def _cache_ref(self, key: int, source: Source, reading: ColumnKinds) -> Iterator[Piece]:
        for index, pieces in itertools.groupby(source.read(reading), lambda piece: piece.split):
            stored = []
            for piece in pieces:
                stored.append((piece.offset, self._stash.put(piece.rows)))
                yield piece
            self._splits[key, index] = stored

    def _lent(self, request: tuple[int, int, ColumnKinds]) -> list[tuple[int, pa.Buffer]] | None:
        key, index, reading = request
        if self._readings.get(key) != reading or (key, index) not in self._splits:
            return None
        return [(offset, self._stash.get(place)) for offset, place in self._splits[key, index]]


def _rows(data: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
