"""A worker's copies of splits that are costly to read again, such as those of CSV files and remote files.

The survey fills the spill. If the plan then gives a split to another worker, that worker fetches the copy.
"""

import itertools
import threading
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from daskgbm.cluster import peers
from daskgbm.data.core.splits import Piece
from daskgbm.data.source import ColumnKinds, Source
from daskgbm.streaming.spill_file import BatchLocation, BatchSpillFile

#: The name under which other workers reach a worker's spill.
_PEER_NAME = "spill"


class _StoredPiece(NamedTuple):
    """A piece of a split in the spill file."""

    #: The position of the piece's first row within its split.
    offset: int
    location: BatchLocation


class _SplitRequest(NamedTuple):
    """One worker's request for another worker's copy of a split."""

    dataset_key: int
    split_index: int
    column_kinds: ColumnKinds


class Spill:
    """A worker's copies of whole splits, for all datasets of a run. It lasts until the matrices are built."""

    def __init__(self, folder: Path, memory_budget: int, address: str = "") -> None:
        self._file = BatchSpillFile(folder, memory_budget)
        self._address = address
        #: The columns and kinds with which each dataset's splits were read, by dataset key.
        self._column_kinds: dict[int, ColumnKinds] = {}
        #: The pieces of each complete split, by dataset key and split index.
        self._splits: dict[tuple[int, int], list[_StoredPiece]] = {}
        #: The threads of a survey read different splits at the same time.
        self._lock = threading.Lock()
        peers.register(address, _PEER_NAME, self._serve_split)

    def read(
        self, dataset_key: int, source: Source, column_kinds: ColumnKinds, spill_owners: Mapping[int, str]
    ) -> Generator[Piece, None, None]:
        """Yield what `Source.read` would, and keep a copy of each split.

        A split is read from the source only if neither this worker nor the split's entry in ``spill_owners`` has it.
        """
        self._drop_stale_splits(dataset_key, column_kinds)

        def has_or_fetches(split_index: int) -> bool:
            if (dataset_key, split_index) not in self._splits and split_index in spill_owners:
                self._fetch_split(spill_owners[split_index], _SplitRequest(dataset_key, split_index, column_kinds))
            return (dataset_key, split_index) in self._splits

        for is_stored, splits in itertools.groupby(source.splits, lambda split: has_or_fetches(split.index)):
            if is_stored:
                for split in splits:
                    yield from self._read_stored(dataset_key, split.index)
            else:
                yield from self._read_and_store(dataset_key, source.share(splits), column_kinds)

    def close(self) -> None:
        peers.unregister(self._address, _PEER_NAME)
        self._splits.clear()
        self._file.close()

    def _drop_stale_splits(self, dataset_key: int, column_kinds: ColumnKinds) -> None:
        """Forget the dataset's splits if they were read with other columns or kinds."""
        with self._lock:
            if self._column_kinds.setdefault(dataset_key, column_kinds) != column_kinds:
                self._column_kinds[dataset_key] = column_kinds
                self._splits = {key: pieces for key, pieces in self._splits.items() if key[0] != dataset_key}

    def _read_stored(self, dataset_key: int, split_index: int) -> Iterator[Piece]:
        for offset, location in self._splits[dataset_key, split_index]:
            yield Piece(split_index, offset, _deserialize_batch(self._file.get(location)))

    def _read_and_store(self, dataset_key: int, source: Source, column_kinds: ColumnKinds) -> Iterator[Piece]:
        for split_index, pieces in itertools.groupby(source.read(column_kinds), lambda piece: piece.split):
            stored_pieces = []
            for piece in pieces:
                stored_pieces.append(_StoredPiece(piece.offset, self._file.put(piece.rows)))
                yield piece
            self._splits[dataset_key, split_index] = stored_pieces

    def _fetch_split(self, owner: str, request: _SplitRequest) -> None:
        """Copy a split from the worker at the address ``owner``, if that worker has it."""
        pieces = peers.fetch(owner, _PEER_NAME, request)
        if pieces is not None:
            self._splits[request.dataset_key, request.split_index] = [
                _StoredPiece(offset, self._file.put(_deserialize_batch(stream))) for offset, stream in pieces
            ]

    def _serve_split(self, request: _SplitRequest) -> list[tuple[int, pa.Buffer]] | None:
        """Return the offset and the serialized rows of each piece, or ``None`` if this worker has no such copy."""
        if self._column_kinds.get(request.dataset_key) != request.column_kinds:
            return None
        pieces = self._splits.get((request.dataset_key, request.split_index))
        if pieces is None:
            return None
        return [(offset, self._file.get(location)) for offset, location in pieces]


def _deserialize_batch(stream: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(stream).read_next_batch()
