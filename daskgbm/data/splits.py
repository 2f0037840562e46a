"""The unit of work, and what every file format provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import pyarrow as pa

from daskgbm.data.files import File
from daskgbm.data.kinds import Kind

#: About how much a reader decodes at once.
PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Split:
    """A stretch of one file. Splits depend on the data alone, never on the workers."""

    #: The place among the dataset's splits. With a row's offset in the split, it is that row's id.
    index: int
    file: int
    #: In the format's own unit: rows for Parquet, bytes of text for CSV.
    start: int
    stop: int
    #: Exact for Parquet, estimated for CSV.
    rows: int


class Piece(NamedTuple):
    """Consecutive rows of one split."""

    split: int
    offset: int
    rows: pa.RecordBatch


#: Applied to each decoded batch before it is cut into pieces.
Finish = Callable[[pa.RecordBatch], pa.RecordBatch]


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

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        """The start, stop and rows of stretches that cover the file, each of about ``rows`` rows at most."""

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: Finish) -> Iterator[Piece]:
        """The rows of adjoining splits. The kinds are a hint of what ``finish`` will make of the columns."""
