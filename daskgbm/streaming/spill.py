"""A worker's copies of splits that are costly to read again, such as those of CSV files and remote files.

The survey fills the spill. If the plan then gives a split to another worker, that worker fetches the copy. After a
lost worker the others keep their spills, so only the lost worker's splits are read from their source again.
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


class _StoredPiece(NamedTuple):
    """A piece of a split in the spill file."""

    #: The position of the piece's first row within its split.
    offset: int
    location: BatchLocation

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.location, pa.Buffer)


class _PieceRequest(NamedTuple):
    """One worker's request for a piece of another worker's copy of a split."""

    dataset_key: int
    split_index: int
    column_kinds: ColumnKinds
    piece_number: int


class _ServedPiece(NamedTuple):
    """The answer to a `_PieceRequest`."""

    offset: int
    stream: pa.Buffer
    is_last: bool


class Spill:
    """A worker's copies of whole splits, for all datasets of a run."""

    def __init__(self, folder: Path, memory_budget: int, address: str = "", run_id: str = "") -> None:
        self._file = BatchSpillFile(folder, memory_budget)
        self._address = address
        #: The name under which the workers reach each other's spills. Another run's spill has other rows.
        self._peer_name = f"spill-{run_id}"
        #: The columns and kinds with which each dataset's splits were read, by dataset key.
        self._column_kinds: dict[int, ColumnKinds] = {}
        #: The pieces of each complete split, by dataset key and split index.
        self._splits: dict[tuple[int, int], list[_StoredPiece]] = {}
        #: The threads of a survey read different splits at the same time.
        self._lock = threading.Lock()
        peers.register(address, self._peer_name, self._serve_piece)

    def read(
        self, dataset_key: int, source: Source, column_kinds: ColumnKinds, spill_owners: Mapping[int, str]
    ) -> Generator[Piece, None, None]:
        """Yield what `Source.read` would, and keep a copy of each split.

        A split is read from the source only if neither this worker nor the split's entry in ``spill_owners`` has it.
        """
        self._drop_stale_splits(dataset_key, column_kinds)

        def has_or_fetches(split_index: int) -> bool:
            if (dataset_key, split_index) not in self._splits and split_index in spill_owners:
                pieces = self._fetch_split(spill_owners[split_index], dataset_key, split_index, column_kinds)
                if stored_pieces := [_StoredPiece(piece.offset, self._file.put(piece.rows)) for piece in pieces]:
                    self._splits[dataset_key, split_index] = stored_pieces
            return (dataset_key, split_index) in self._splits

        for is_stored, splits in itertools.groupby(source.splits, lambda split: has_or_fetches(split.index)):
            if is_stored:
                for split in splits:
                    yield from self._read_stored(dataset_key, split.index)
            else:
                yield from self._read_and_store(dataset_key, source.share(splits), column_kinds)

    def read_once(
        self, dataset_key: int, source: Source, column_kinds: ColumnKinds, spill_owners: Mapping[int, str]
    ) -> Generator[Piece, None, None]:
        """Yield what `read` would, but store nothing, because no later pass follows."""
        for is_spilled, splits in itertools.groupby(source.splits, lambda split: split.index in spill_owners):
            if not is_spilled:
                yield from source.share(splits).read(column_kinds)
                continue
            for split in splits:
                pieces = self._fetch_split(spill_owners[split.index], dataset_key, split.index, column_kinds)
                if (first_piece := next(pieces, None)) is None:
                    yield from source.share([split]).read(column_kinds)
                else:
                    yield from itertools.chain([first_piece], pieces)

    def list_splits(self) -> list[tuple[int, int]]:
        """Return the dataset key and the index of each stored split."""
        return list(self._splits)

    def set_memory_budget(self, memory_budget: int) -> None:
        self._file.memory_budget = memory_budget

    def move_to_disk(self) -> None:
        """Free the RAM that the splits take. If the disk has no room to spare, the splits in RAM are forgotten."""
        splits = self._splits.copy()
        in_memory = {key: pieces for key, pieces in splits.items() if any(piece.is_in_memory for piece in pieces)}
        try:
            locations = iter(self._file.move_to_disk([piece.location for row in in_memory.values() for piece in row]))
        except OSError:
            self._splits = {key: pieces for key, pieces in splits.items() if key not in in_memory}
            return
        for key, pieces in in_memory.items():
            self._splits[key] = [piece._replace(location=next(locations)) for piece in pieces]

    def close(self) -> None:
        peers.unregister(self._address, self._peer_name)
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
        for split in source.splits:  # A row filter may leave a split without any piece.
            self._splits.setdefault((dataset_key, split.index), [])

    def _fetch_split(
        self, owner: str, dataset_key: int, split_index: int, column_kinds: ColumnKinds
    ) -> Iterator[Piece]:
        """Yield a split from the worker at the address ``owner``, or nothing if that worker has no rows of it.

        The pieces come one at a time, because the plan leaves neither worker the memory for a whole split.
        """
        for piece_number in itertools.count():
            request = _PieceRequest(dataset_key, split_index, column_kinds, piece_number)
            served: _ServedPiece | None = peers.fetch(owner, self._peer_name, request)
            if served is None:
                if piece_number:
                    raise peers.PeerLost(f"{owner} no longer has its spill")
                return
            yield Piece(split_index, served.offset, _deserialize_batch(served.stream))
            if served.is_last:
                return

    def _serve_piece(self, request: _PieceRequest) -> _ServedPiece | None:
        """Return the piece, or ``None`` if this worker has no such copy."""
        pieces = self._splits.get((request.dataset_key, request.split_index), [])
        if self._column_kinds.get(request.dataset_key) != request.column_kinds or request.piece_number >= len(pieces):
            return None
        offset, location = pieces[request.piece_number]
        return _ServedPiece(offset, self._file.get(location), is_last=request.piece_number == len(pieces) - 1)


def _deserialize_batch(stream: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(stream).read_next_batch()
