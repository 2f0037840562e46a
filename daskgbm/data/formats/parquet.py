"""Parquet files, split by rows within their row groups."""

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
from daskgbm.data.filtering.pruning import pruned_row_groups
from daskgbm.data.formats.parquet_empty_columns import judge_by_footer, judge_by_values
from daskgbm.data.formats.parquet_pandas_index import find_index_columns
from daskgbm.data.formats.probe import FileProbe
from daskgbm.errors import InputError

MAGIC = b"PAR1"
_BUFFER_BYTES = 2**16
_PAGE_BYTES = 2**20
#: How much of a remote row group is held at once. Requests are slow, so they should be few.
_FETCHED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ParquetFile:
    file: File
    columns: Mapping[str, Kind]
    unnamed: frozenset[str]
    declared_categories: frozenset[str]
    #: The first row of each row group, then the number of rows.
    edges: tuple[int, ...]
    decoder_bytes: int
    #: The row groups in which no row can be selected.
    skipped: frozenset[int]
    #: The columns that hold a pandas index, under any name.
    index_columns: frozenset[str] = frozenset()
    #: The columns with no value. pandas stores such a column as float, whatever it holds in other files.
    empty_columns: frozenset[str] = frozenset()
    #: For a remote file. It tells of a change before any row is fetched, and in a store without ETags too.
    footer_checksum: int | None = None
    is_text = False
    holder = None

    @staticmethod
    def recognizes(probe: FileProbe) -> bool:
        return probe.file.suffix in (".parquet", ".parq", ".pq") or probe.head.startswith(MAGIC)

    @classmethod
    def inspect(cls, file: File, spec: DatasetSpec, previous: "ParquetFile | None") -> "ParquetFile":
        with file.open(buffered=False) as stream:
            footer = None if file.local else _fetch_footer(file, stream)
            try:
                parquet = pq.ParquetFile(stream if footer is None else pa.BufferReader(footer))
            except pa.ArrowInvalid as error:
                raise InputError(f"{file.url} is truncated, or is not a Parquet file: {error}") from error
        schema, metadata = parquet.schema_arrow, parquet.metadata
        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise InputError(f"{file.url} has more than one column named {repeated[0]!r}.")
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        empty, doubtful = judge_by_footer(parquet)
        if doubtful:
            with file.open(buffered=False) as stream:
                empty += judge_by_values(pq.ParquetFile(stream, metadata=metadata, pre_buffer=True), doubtful)
        return cls(
            file,
            {field.name: kind_of_type(field.type) for field in schema},
            _pandas_index(schema),
            frozenset(field.name for field in schema if pa.types.is_dictionary(field.type)),
            tuple(itertools.accumulate((group.num_rows for group in groups), initial=0)),
            _decoder_bytes(max(groups, key=lambda group: group.num_rows), file.local) if groups else 0,
            pruned_row_groups(spec, parquet),
            find_index_columns(schema),
            frozenset(empty),
            None if footer is None else zlib.crc32(footer),
        )

    @property
    def rows(self) -> int:
        return self.edges[-1]

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        groups = (edges for group, edges in enumerate(itertools.pairwise(self.edges)) if group not in self.skipped)
        return itertools.chain.from_iterable(even_cuts(edges, rows) for edges in groups)

    def unit(self, split: Split) -> int:
        return bisect_right(self.edges, split.start)

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: ConvertBatch) -> Iterator[Piece]:
        return iter_pieces(splits, map(finish, self._batches(splits[0].start, splits[-1].stop, columns)))

    def _batches(self, start: int, stop: int, columns: Mapping[str, Kind]) -> Iterator[pa.RecordBatch]:
        as_levels = [name for name, kind in columns.items() if kind is self.columns[name] is Kind.CATEGORY]
        rows = max(256, int(PIECE_BYTES / max(row_bytes(self.columns[name] for name in columns), 8)))
        rows = min(rows, stop - self.edges[bisect_right(self.edges, start) - 1])
        with self.file.open_unchanged(buffered=False) as stream:
            metadata = self._read_metadata(stream)
            groups = range(bisect_right(self.edges, start) - 1, bisect_left(self.edges, stop))
            parquet = pq.ParquetFile(
                stream,
                metadata=metadata,
                **self._buffering(metadata, groups, len(columns)),
                read_dictionary=_without_deltas(as_levels, metadata, groups),
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",
            )
            for group in groups:
                position = self.edges[group]
                for batch in parquet.iter_batches(rows, [group], list(columns)):
                    first, last = max(start, position), min(stop, position + batch.num_rows)
                    if first < last:
                        yield batch.slice(first - position, last - first)
                    position += batch.num_rows
                    if position >= stop:
                        return
                if position != self.edges[group + 1]:
                    raise InputError(f"{self.file.url} is damaged: a row group lacks some of its rows.")

    def _read_metadata(self, stream: IO[bytes]) -> pq.FileMetaData:
        if self.file.local:
            return pq.read_metadata(stream)
        footer = _fetch_footer(self.file, stream)
        if zlib.crc32(footer) != self.footer_checksum:
            raise self.file.changed_error()
        return pq.read_metadata(pa.BufferReader(footer))

    def _buffering(self, metadata: pq.FileMetaData, groups: range, columns: int) -> dict[str, Any]:
        """Arrow's defaults would hold a whole row group's compressed bytes, however large it is."""
        if self.file.local:
            return {"pre_buffer": False, "buffer_size": _BUFFER_BYTES}
        if max(metadata.row_group(group).total_byte_size for group in groups) <= _FETCHED_BYTES:
            return {"pre_buffer": True}  # Neighbouring columns then come in one request.
        return {"pre_buffer": False, "buffer_size": max(_BUFFER_BYTES, _FETCHED_BYTES // max(columns, 1))}


def _fetch_footer(file: File, stream: IO[bytes]) -> bytes:
    """Fetch just the footer. Arrow would fetch the last 64 KiB, whatever columns lie there."""
    stream.seek(max(0, file.size - 8))
    end = stream.read(8)
    length = int.from_bytes(end[:4], "little") if end.endswith(MAGIC) else 0
    stream.seek(max(0, file.size - 8 - length))
    return stream.read(length) + end


def _without_deltas(names: list[str], metadata: pq.FileMetaData, groups: range) -> list[str]:
    """Arrow cannot decode delta-encoded text straight into a dictionary."""
    places = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)} if names else {}
    return [
        name
        for name in names
        if not any("DELTA" in "".join(metadata.row_group(group).column(places[name]).encodings) for group in groups)
    ]


def _pandas_index(schema: pa.Schema) -> frozenset[str]:
    return frozenset(name for name in schema.names if name.startswith(("__index_level_", "__null_dask_index")))


def _decoder_bytes(group: pq.RowGroupMetaData, local: bool) -> int:
    """For the average column: its read buffer, one page, and its dictionary both as read and as decoded."""
    total = 0 if local else min(group.total_byte_size, _FETCHED_BYTES)
    for i in range(group.num_columns):
        chunk = group.column(i)
        dictionary = chunk.data_page_offset - chunk.dictionary_page_offset if chunk.has_dictionary_page else 0
        total += min(chunk.total_uncompressed_size, _BUFFER_BYTES + _PAGE_BYTES) + 2 * max(dictionary, 0)
    return total // max(int(group.num_columns), 1)
