"""Where a worker keeps the partitions of a run's collections. It outlasts an attempt, so that after a lost worker
only that worker's partitions are computed again."""

import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskgbm.cluster import peers
from daskgbm.data.core.checksum import checksum_batch
from daskgbm.data.core.kinds import Kind, kind_of_type
from daskgbm.data.core.splits import PIECE_BYTES
from daskgbm.data.frames.partition import PartitionRef
from daskgbm.data.frames.to_arrow import get_index, partition_to_arrow
from daskgbm.errors import DaskGBMError, InputError, is_full_disk, scratch_full_error
from daskgbm.streaming.spill_file import BatchLocation, BatchSpillFile

#: A shelf that no attempt holds and nobody reads is removed after this long.
_IDLE_SECONDS = 600.0
_shelves: dict[tuple[str, str], "PartitionCache"] = {}
_lock = threading.Lock()


class PartitionCache:
    def __init__(self, worker: Any, name: str, scratch: str | None) -> None:
        self.address, self.name, self.held = worker.address, name, False
        self.partition_refs: dict[Hashable, PartitionRef] = {}
        self.folder = Path(scratch or worker.local_directory)
        self._stash, self._used = BatchSpillFile(self.folder, 0), time.monotonic()
        self._places: dict[Hashable, list[BatchLocation]] = {}
        self._removed = threading.Event()
        peers.install_handler(worker)
        peers.register(self.address, name, self._lent)
        threading.Thread(target=self._expire, name="daskgbm-shelf", daemon=True).start()

    @classmethod
    def of(cls, worker: Any, name: str, scratch: str | None) -> "PartitionCache":
        with _lock:
            if (worker.address, name) not in _shelves:
                _shelves[worker.address, name] = cls(worker, name, scratch)
            return _shelves[worker.address, name]

    def put(self, key: Hashable, batches: Sequence[pa.RecordBatch]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._places[key], self._used = [self._stash.put(batch) for batch in batches], time.monotonic()

    def remove(self) -> None:
        with _lock:
            _shelves.pop((self.address, self.name), None)
            peers.unregister(self.address, self.name)
        self._stash.close()
        self._removed.set()

    def _lent(self, request: tuple[Hashable, int]) -> pa.Buffer | None:
        key, number = request
        self._used = time.monotonic()
        return self._stash.get(self._places[key][number]) if key in self._places else None

    def _expire(self) -> None:
        while not self._removed.wait(_IDLE_SECONDS / 10):
            if self.held:
                self._used = time.monotonic()
            elif time.monotonic() - self._used > _IDLE_SECONDS:
                self.remove()


@dataclass(frozen=True)
class StorePartitionTask:
    """The task in which a collection's graph ends. It returns a receipt, so Dask holds no rows."""

    shelf: str
    scratch: str | None
    names: Sequence[Sequence[str]]
    title: str
    #: Whether the order of the rows matters to the model, and whether their index is to be compared with another's.
    ordered: bool
    indexed: bool

    def __call__(self, worker: Any, key: Hashable, parts: Sequence[Any]) -> PartitionRef | DaskGBMError:
        """Returns an error, because a worker would log a raised one with its traceback."""
        shelf = PartitionCache.of(worker, self.shelf, self.scratch)
        try:
            shelf.partition_refs[key] = partition_ref = self._shelve(shelf, key, parts)
        except InputError as error:
            return InputError(str(error))
        except OSError as error:
            if not is_full_disk(error):
                raise
            return scratch_full_error(worker.name, str(shelf.folder))
        return partition_ref

    def _shelve(self, shelf: PartitionCache, key: Hashable, parts: Sequence[Any]) -> PartitionRef:
        found = partition_to_arrow(parts, self.names, self.title)
        table = found.table
        step = max(256, PIECE_BYTES * len(table) // max(1, table.nbytes))
        # An Arrow table may come in many small chunks.
        batches = [
            batch for at in range(0, len(table), step) for batch in table[at : at + step].combine_chunks().to_batches()
        ]
        shelf.put(key, batches)
        edges = tuple(np.cumsum([0, *map(len, batches)]).tolist())
        firsts = edges if self.ordered else [None] * len(edges)
        whole = sum(map(checksum_batch, batches, firsts)) % 2**64
        kinds = {name: _kind(values) for name, values in zip(table.column_names, table.columns, strict=True)}
        index = _index_sums(get_index(parts[0])) if self.indexed else None
        return PartitionRef(shelf.address, shelf.name, key, edges, kinds, found.declared, whole, index)


def _kind(values: pa.ChunkedArray) -> Kind:
    """pandas makes floats of a text column that has no value."""
    floats = pa.types.is_floating(values.type) and len(values) and not np.isfinite(values[0].as_py() or 0)
    empty = values.null_count == len(values) or (floats and np.isnan(values.to_numpy()).all())
    return Kind.EMPTY if empty else kind_of_type(values.type)


def _index_sums(index: pd.Index | None) -> tuple[int, int] | None:
    if index is None:
        return None
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    return int(hashes.sum()), int((hashes * np.arange(len(hashes), dtype=np.uint64)).sum())
