"""A collection's partition that a worker has put on its shelf, read as if it were a file."""

import hashlib
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from daskgbm.cluster import peers
from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import Kind, common_kind
from daskgbm.data.core.splits import PIECE_BYTES, ConvertBatch, Piece, Split, even_cuts, iter_pieces
from daskgbm.data.frames.to_arrow import OTHER_ORDER
from daskgbm.errors import InputError


@dataclass(frozen=True)
class PartitionRef:
    """Where some rows are kept, and what they are."""

    address: str
    shelf: str
    key: Any
    #: The first row of each batch, then the number of rows.
    edges: tuple[int, ...]
    columns: Mapping[str, Kind]
    declared: frozenset[str]
    digest: int
    #: The sum of the hashes of its pandas index, and that sum with each weighted by its row number.
    index: tuple[int, int] | None

    @property
    def rows(self) -> int:
        return self.edges[-1]

    def batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for number in range(bisect_right(self.edges, start) - 1, bisect_left(self.edges, stop)):
            if (stored := peers.fetch(self.address, self.shelf, (self.key, number))) is None:
                raise peers.PeerLost(f"{self.address} no longer has its partitions")
            first = self.edges[number]
            yield pa.ipc.open_stream(stored).read_next_batch()[max(0, start - first) : stop - first]


#: Receipts that hold adjoining rows, each with the number of its first row in the partition, which may be negative.
RowRanges = tuple[tuple[int, PartitionRef], ...]


@dataclass(frozen=True)
class Partition:
    file: File
    rows: int
    #: The table's, then those of each column that was partitioned otherwise.
    aligned_inputs: tuple[RowRanges, ...]
    is_text = False
    unnamed = frozenset[str]()

    @cached_property
    def columns(self) -> Mapping[str, Kind]:
        return {
            name: common_kind(partition_ref.columns[name] for _, partition_ref in strand) or kind
            for strand in self.aligned_inputs
            for name, kind in strand[0][1].columns.items()
        }

    @property
    def declared_categories(self) -> frozenset[str]:
        return self.aligned_inputs[0][0][1].declared

    @property
    def holder(self) -> str:
        return self.aligned_inputs[0][0][1].address

    @property
    def decoder_bytes(self) -> int:
        return PIECE_BYTES * len(self.aligned_inputs) // len(self.columns)

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        return even_cuts((0, self.rows), rows)

    def unit(self, split: Split) -> int:
        return split.start

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: ConvertBatch) -> Iterator[Piece]:
        start, stop = splits[0].start, splits[-1].stop
        return iter_pieces(
            splits, map(finish, _side_by_side([_batches(own, start, stop) for own in self.aligned_inputs]))
        )


def build_partitions(aligned_inputs: Sequence[Sequence[PartitionRef]], title: str) -> list[Partition]:
    """Each partition of the first strand that has rows, with the same rows of the other strands."""
    table, *sides = filled = [
        [partition_ref for partition_ref in strand if partition_ref.rows] for strand in aligned_inputs
    ]
    edges = [
        list(itertools.accumulate((partition_ref.rows for partition_ref in strand), initial=0)) for strand in filled
    ]
    for side, own, partition_refs in zip(sides, edges[1:], aligned_inputs[1:], strict=True):
        name = repr(next(iter(partition_refs[0].columns)))
        if own[-1] != edges[0][-1]:
            raise InputError(f"{name} has {own[-1]:,} rows, but {title} has {edges[0][-1]:,}.")
        ours, theirs = _index(table, edges[0]), _index(side, own)
        if ours and theirs and ours[0] == theirs[0] and ours != theirs:
            raise InputError(OTHER_ORDER.format(name, title))
    found = []
    numbers = (number for number, partition_ref in enumerate(aligned_inputs[0]) if partition_ref.rows)
    for number, (start, stop) in zip(numbers, itertools.pairwise(edges[0]), strict=True):
        row_ranges = tuple(
            tuple((own[i] - start, strand[i]) for i in range(bisect_right(own, start) - 1, bisect_left(own, stop)))
            for strand, own in zip(filled, edges, strict=True)
        )
        digests = repr([partition_ref.digest for strand in row_ranges for _, partition_ref in strand])
        tag, name = hashlib.sha256(digests.encode()).hexdigest()[:32], f"partition {number}"
        found.append(Partition(File(f"{name} of {title}", stop - start, name, True, tag), stop - start, row_ranges))
    return found


def _index(strand: Sequence[PartitionRef], edges: Sequence[int]) -> tuple[int, int] | None:
    """As `PartitionRef.index`, of all rows."""
    sums = [
        (*partition_ref.index, first)
        for partition_ref, first in zip(strand, edges, strict=False)
        if partition_ref.index
    ]
    if len(sums) < len(strand):
        return None
    return sum(plain for plain, _, _ in sums) % 2**64, sum(own + first * plain for plain, own, first in sums) % 2**64


def _batches(strand: RowRanges, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    for first, partition_ref in strand:
        if (low := max(0, start - first)) < (high := min(partition_ref.rows, stop - first)):
            yield from partition_ref.batches(low, high)


def _side_by_side(streams: list[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    held = [next(stream) for stream in streams]
    while held[0] is not None:
        rows = min(map(len, held))
        heads = [batch[:rows] for batch in held]
        names = [name for head in heads for name in head.schema.names]
        yield pa.record_batch([column for head in heads for column in head.columns], names=names)
        held = [
            rest if len(rest := batch[rows:]) else next(own, None) for batch, own in zip(held, streams, strict=True)
        ]
