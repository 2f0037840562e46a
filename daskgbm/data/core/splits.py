"""The unit of work, and what every file format provides."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import pyarrow as pa

from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import Kind

#: About how much a reader decodes at once.
PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Split:
    """A stretch of one file. Splits depend on the data alone, never on the workers."""

    #: The place among the dataset's splits. With a row's offset in the split, it is that row's id.
    index: int
    file: int
    #: In the format's own unit: bytes for text, and else rows.
    start: int
    stop: int
    #: Estimated for text.
    rows: int


class Piece(NamedTuple):
    """Consecutive rows of one split."""

    split: int
    offset: int
    rows: pa.RecordBatch


#: Applied to each decoded batch before it is cut into pieces.
ConvertBatch = Callable[[pa.RecordBatch], pa.RecordBatch]


class TableFile(Protocol):
    """An inspected file of some format."""

    @property
    def file(self) -> File: ...

    @property
    def columns(self) -> Mapping[str, Kind]: ...

    @property
    def unnamed(self) -> frozenset[str]:
        """Columns that are a writer's by-product, such as a pandas index."""

    @property
    def declared_categories(self) -> frozenset[str]:
        """Columns that the file itself marks as categorical."""

    @property
    def rows(self) -> int: ...

    @property
    def is_text(self) -> bool:
        """Whether `rows` and `columns` are judged from the file's beginning, and decoding is slow."""

    @property
    def decoder_bytes(self) -> int:
        """The memory that reading takes for each column, besides the decoded rows."""

    @property
    def holder(self) -> str | None:
        """The address of the worker that has the rows, if not every worker can read them as cheaply."""

    def unit(self, split: Split) -> int:
        """The same for the splits that can only be fetched together."""

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        """The start, stop and rows of stretches that cover the file, each of about ``rows`` rows at most."""

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: ConvertBatch) -> Iterator[Piece]:
        """The rows of adjoining splits. The kinds are a hint of what ``finish`` will make of the columns."""


def group_adjacent(splits: Iterable[Split]) -> list[list[Split]]:
    """The runs of splits that can be read in one go."""
    runs: list[list[Split]] = []
    for split in splits:
        if not runs or (runs[-1][-1].file, runs[-1][-1].stop) != (split.file, split.start):
            runs.append([])
        runs[-1].append(split)
    return runs


def even_cuts(edges: Sequence[int], rows: int) -> Iterator[tuple[int, int, int]]:
    """As `TableFile.cut`, for a format that counts in rows. No stretch crosses an edge."""
    for first, last in itertools.pairwise(edges):
        if parts := -(-(last - first) // rows):
            marks = (first + (last - first) * part // parts for part in range(parts + 1))
            yield from ((start, stop, stop - start) for start, stop in itertools.pairwise(marks))


def iter_pieces(splits: Sequence[Split], batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
    """The rows of adjoining splits that count in rows, cut at their edges."""
    remaining = iter(splits)
    split = next(remaining)
    position = split.start
    for rows in batches:
        while rows.num_rows:
            if position == split.stop:
                split = next(remaining)
            taken = min(rows.num_rows, split.stop - position)
            yield Piece(split.index, position - split.start, rows.slice(0, taken))
            rows, position = rows.slice(taken), position + taken
