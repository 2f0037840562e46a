"""Reading Parquet files, which are split by rows within their row groups."""

import itertools
import zlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import Kind, kind_of_type, row_bytes
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import PIECE_BYTES, ConvertBatch, Piece, Split, even_cuts, iter_pieces
from daskgbm.data.filtering.pruning import find_pruned_row_groups
from daskgbm.data.formats.parquet_empty_columns import find_empty_columns
from daskgbm.data.formats.parquet_pandas_index import find_index_columns, find_unnamed_index_columns
from daskgbm.data.formats.probe import FileProbe
from daskgbm.errors import InputError

_SUFFIXES = (".parquet", ".parq", ".pq")
_MAGIC = b"PAR1"
#: A file ends with the length of its footer, in four bytes, and the magic bytes.
_TRAILER_BYTES = 8
_BUFFER_BYTES = 2**16
_PAGE_BYTES = 2**20
#: How much of a remote row group is held at once. Requests are slow, so there should be few of them.
_REMOTE_FETCH_BYTES = 32 * 2**20
_MIN_BATCH_ROWS = 256
_MIN_ROW_BYTES = 8


@dataclass(frozen=True)
class ParquetFile:
    """A Parquet file whose footer has been read. It implements `TableFile`, and its splits count in rows."""

    file: File
    columns: Mapping[str, Kind]
    unnamed: frozenset[str]
    declared_categories: frozenset[str]
    #: The first row of each row group, then the number of rows.
    row_group_edges: tuple[int, ...]
    decoder_bytes: int
    #: The row groups in which no row can match the dataset's condition.
    pruned_row_groups: frozenset[int]
    #: The columns that hold a pandas index, under any name.
    index_columns: frozenset[str]
    #: The columns with no value. pandas stores such a column as float, whatever the column holds in other files.
    empty_columns: frozenset[str]
    #: For a remote file, this reveals a change before any row is fetched, even in a store without ETags.
    footer_checksum: int | None
    #: Whether Arrow decodes the columns in its own threads. That only costs time if every core has a reader already.
    use_threads: bool = True
    is_text = False
    holder = None

    @staticmethod
    def recognizes(probe: FileProbe) -> bool:
        return probe.file.suffix in _SUFFIXES or probe.head.startswith(_MAGIC)

    @classmethod
    def inspect(cls, file: File, spec: DatasetSpec, previous: "ParquetFile | None") -> "ParquetFile":
        """Read a file's footer. Every Parquet file describes itself, so ``previous`` is not used."""
        with file.open(buffered=False) as stream:
            footer = None if file.local else _fetch_footer(file, stream)
            try:
                parquet = pq.ParquetFile(stream if footer is None else pa.BufferReader(footer))
            except pa.ArrowInvalid as error:
                raise InputError(f"{file.url} is truncated, or is not a Parquet file: {error}") from error

        schema = parquet.schema_arrow
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise InputError(f"{file.url} has more than one column named {repeated[0]!r}.")

        row_groups = [parquet.metadata.row_group(index) for index in range(parquet.metadata.num_row_groups)]
        return cls(
            file=file,
            columns={field.name: kind_of_type(field.type) for field in schema},
            unnamed=find_unnamed_index_columns(schema),
            declared_categories=frozenset(field.name for field in schema if pa.types.is_dictionary(field.type)),
            row_group_edges=tuple(itertools.accumulate((group.num_rows for group in row_groups), initial=0)),
            decoder_bytes=_estimate_decoder_bytes(row_groups, is_local=file.local),
            empty_columns=find_empty_columns(file, parquet),
            pruned_row_groups=find_pruned_row_groups(spec, parquet),
            index_columns=find_index_columns(schema),
            footer_checksum=None if footer is None else zlib.crc32(footer),
        )

    @property
    def rows(self) -> int:
        return self.row_group_edges[-1]

    def cut(self, max_rows: int) -> Iterator[tuple[int, int, int]]:
        """Cut each row group that was not pruned. No split crosses the edge of a row group."""
        for row_group, edges in enumerate(itertools.pairwise(self.row_group_edges)):
            if row_group not in self.pruned_row_groups:
                yield from even_cuts(edges, max_rows)

    def fetch_group(self, split: Split) -> int:
        """Identify the split's row group, which can only be decoded from its beginning."""
        return bisect_right(self.row_group_edges, split.start)

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], convert: ConvertBatch) -> Iterator[Piece]:
        batches = self._read_rows(splits[0].start, splits[-1].stop, columns)
        return iter_pieces(splits, map(convert, batches))

    def _read_rows(self, start: int, stop: int, columns: Mapping[str, Kind]) -> Iterator[pa.RecordBatch]:
        """Yield the rows from ``start`` to ``stop``. Earlier rows of the first row group are decoded and dropped."""
        edges = self.row_group_edges
        row_groups = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        bytes_per_row = max(row_bytes(self.columns[name] for name in columns), _MIN_ROW_BYTES)
        batch_rows = max(_MIN_BATCH_ROWS, int(PIECE_BYTES / bytes_per_row))
        batch_rows = min(batch_rows, stop - edges[row_groups.start])

        with self.file.open_unchanged(buffered=False) as stream:
            parquet = self._open_reader(stream, row_groups, columns)
            for row_group in row_groups:
                position = edges[row_group]
                for batch in parquet.iter_batches(batch_rows, [row_group], list(columns), self.use_threads):
                    overlap_start = max(start, position)
                    overlap_stop = min(stop, position + batch.num_rows)
                    if overlap_start < overlap_stop:
                        yield batch.slice(overlap_start - position, overlap_stop - overlap_start)
                    position += batch.num_rows
                    if position >= stop:
                        return
                if position != edges[row_group + 1]:
                    raise InputError(f"{self.file.url} is damaged: a row group lacks some of its rows.")

    def _open_reader(self, stream: IO[bytes], row_groups: range, columns: Mapping[str, Kind]) -> pq.ParquetFile:
        metadata = self._read_metadata(stream)
        categorical = [name for name, kind in columns.items() if kind is self.columns[name] is Kind.CATEGORY]
        return pq.ParquetFile(
            stream,
            metadata=metadata,
            **self._choose_buffering(metadata, row_groups, len(columns)),
            read_dictionary=_drop_delta_encoded(categorical, metadata, row_groups),
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )

    def _read_metadata(self, stream: IO[bytes]) -> pq.FileMetaData:
        """Read the footer again. Raise an error if a remote file's footer changed after the file was inspected."""
        if self.file.local:
            return pq.read_metadata(stream)
        footer = _fetch_footer(self.file, stream)
        if zlib.crc32(footer) != self.footer_checksum:
            raise self.file.changed_error()
        return pq.read_metadata(pa.BufferReader(footer))

    def _choose_buffering(self, metadata: pq.FileMetaData, row_groups: range, num_columns: int) -> dict[str, Any]:
        """Return the reader's buffer options. Arrow's defaults would hold a whole compressed row group of any size."""
        if self.file.local:
            return {"pre_buffer": False, "buffer_size": _BUFFER_BYTES}
        if max(metadata.row_group(index).total_byte_size for index in row_groups) <= _REMOTE_FETCH_BYTES:
            return {"pre_buffer": True}  # Neighboring columns then arrive in one request.
        return {"pre_buffer": False, "buffer_size": max(_BUFFER_BYTES, _REMOTE_FETCH_BYTES // max(num_columns, 1))}


def _fetch_footer(file: File, stream: IO[bytes]) -> bytes:
    """Fetch only the footer and the trailer. Arrow would fetch the last 64 KiB, whatever columns lie there."""
    stream.seek(max(0, file.size - _TRAILER_BYTES))
    trailer = stream.read(_TRAILER_BYTES)
    footer_bytes = int.from_bytes(trailer[:4], "little") if trailer.endswith(_MAGIC) else 0
    stream.seek(max(0, file.size - _TRAILER_BYTES - footer_bytes))
    return stream.read(footer_bytes) + trailer


def _drop_delta_encoded(names: list[str], metadata: pq.FileMetaData, row_groups: range) -> list[str]:
    """Return the columns that are not delta-encoded. Arrow cannot decode such text straight into a dictionary."""
    if not names:
        return []
    column_indices = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}

    def is_delta_encoded(name: str) -> bool:
        chunks = (metadata.row_group(row_group).column(column_indices[name]) for row_group in row_groups)
        return any("DELTA" in encoding for chunk in chunks for encoding in chunk.encodings)

    return [name for name in names if not is_delta_encoded(name)]


def _estimate_decoder_bytes(row_groups: Sequence[pq.RowGroupMetaData], *, is_local: bool) -> int:
    """Estimate the memory for decoding the average column of the longest row group.

    A column needs its read buffer, one page, and its dictionary both as it is read and as it is decoded.
    """
    if not row_groups:
        return 0
    longest = max(row_groups, key=lambda group: group.num_rows)
    total_bytes = 0 if is_local else min(longest.total_byte_size, _REMOTE_FETCH_BYTES)
    for index in range(longest.num_columns):
        chunk = longest.column(index)
        dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
        total_bytes += min(chunk.total_uncompressed_size, _BUFFER_BYTES + _PAGE_BYTES) + 2 * max(dictionary_bytes, 0)
    return total_bytes // max(int(longest.num_columns), 1)
