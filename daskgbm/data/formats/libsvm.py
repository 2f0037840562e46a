"""LIBSVM files, plain or compressed, split by byte range."""

import itertools
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import PIECE_BYTES, ConvertBatch, Piece, Split
from daskgbm.data.formats import libsvm_parser
from daskgbm.data.formats.libsvm_parser import QID, BadLine
from daskgbm.data.formats.probe import HEAD_BYTES, FileProbe
from daskgbm.errors import InputError
from daskgbm.text import format_size

_LONGEST_LINE = 2**24
#: The text is parsed through several copies, each larger than itself.
_TEXT_BYTES = PIECE_BYTES // 4
_MOST_MARKS = 1024


def is_libsvm(head: bytes) -> bool:
    """By the first lines. The last may be cut short."""
    whole = head if len(head) < HEAD_BYTES else head[: max(head.rfind(b" "), head.rfind(b"\t"), head.rfind(b"\n"))]
    rows = [line for line in libsvm_parser.split_lines(whole).to_pylist() if len(line.split()) > 1 or "," in line][:3]
    return any(map(libsvm_parser.looks_like_libsvm, rows))


@dataclass(frozen=True)
class LibsvmFile:
    file: File
    #: What the text holds besides the entries.
    stored: tuple[str, ...]
    #: The bytes of text: estimated if the file is compressed.
    length: int
    rows: int
    #: With a query file: the row at which each query ends, and the row that begins at each of some offsets.
    query_ends: NDArray[np.int64] | None = field(default=None, compare=False)
    marks: Mapping[int, int] = field(default_factory=dict)
    is_text = True
    unnamed = declared_categories = frozenset[str]()
    holder = None

    @staticmethod
    def recognizes(probe: FileProbe) -> bool:
        return bool(probe.suffixes & {".libsvm", ".svm", ".svmlight"}) or is_libsvm(probe.head)

    @classmethod
    def inspect(cls, file: File, spec: DatasetSpec, previous: "LibsvmFile | None") -> "LibsvmFile | None":
        """``None`` for a file with no rows."""
        with file.open() as stream:
            content, read, rows = file.decompressed(stream), 0, []
            for _, text in _blocks(file, content, 0, [sys.maxsize], _step(file)):
                read += len(text)
                if rows := [line for line in libsvm_parser.split_lines(text).to_pylist() if line]:
                    break
            length = file.size * read // max(stream.tell(), 1) if file.compressed else file.size
        if not rows:
            return None
        found = cls(file, tuple(libsvm_parser.detect_columns(rows[0])), length, max(1, len(rows) * length // read))
        return found if file.queries is None or QID in found.stored else found._with_queries(file.queries)

    @property
    def columns(self) -> Mapping[str, Kind]:
        names = (*self.stored, *[QID] * (self.query_ends is not None))
        return {name: Kind.CATEGORY if name == QID else Kind.NUMBER for name in names} | {ENTRIES: Kind.SPARSE}

    @property
    def decoder_bytes(self) -> int:
        return min(self.length, _TEXT_BYTES) * 24 // len(self.columns)

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        parts = -(-self.rows // rows)
        starts = sorted({self.length * part // parts for part in range(parts)})
        if self.marks:
            starts = list(self.marks)[:: max(1, len(self.marks) // parts)]
        # The last stretch runs to the end, wherever that turns out to be.
        for start, stop in itertools.pairwise([*starts, sys.maxsize]):
            yield start, stop, max(1, self.rows // len(starts))

    def unit(self, split: Split) -> int:
        return 0 if self.file.compressed else split.start

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: ConvertBatch) -> Iterator[Piece]:
        remaining, row = iter(splits), self.marks.get(splits[0].start, 0)
        split, offset = next(remaining), 0
        with self.file.open_unchanged() as stream:
            content, stops = self.file.decompressed(stream), [split.stop for split in splits]
            for position, text in _blocks(self.file, content, split.start, stops, _TEXT_BYTES):
                while position >= split.stop:
                    split, offset = next(remaining), 0
                if (batch := self._parse(text, position, row)) is not None:
                    yield Piece(split.index, offset, finish(batch))
                    offset, row = offset + len(batch), row + len(batch)

    def _parse(self, text: bytes, position: int, row: int) -> pa.RecordBatch | None:
        try:
            batch = libsvm_parser.parse(text, list(self.stored))
        except BadLine as problem:
            line = self._lines_before(position) + problem.line + 1
            raise InputError(f"Line {line:,} of {self.file.url} {problem}.") from None
        if batch is None or self.query_ends is None:
            return batch
        queries = np.searchsorted(self.query_ends, np.arange(row, row + len(batch)), "right")
        # Each file numbers its own.
        return batch.append_column(QID, pa.array(queries + (zlib.crc32(self.file.relative.encode()) << 31)))

    def _lines_before(self, position: int) -> int:
        with self.file.open() as stream:
            blocks = _blocks(self.file, self.file.decompressed(stream), 0, [position], PIECE_BYTES)
            return sum(text.count(b"\n") for _, text in blocks)

    def _with_queries(self, queries: File) -> "LibsvmFile":
        """A byte range does not tell its rows' numbers, so they are counted first."""
        with queries.open() as stream:
            words = stream.read().decode("utf-8-sig", errors="replace").split()
        if odd := [word for word in words if not (word.isascii() and word.isdigit() and len(word) < 12)]:
            raise InputError(f"{queries.url} must hold the number of rows of each query, but holds {odd[0][:40]!r}.")
        ends, marks, rows = np.cumsum([0, *map(int, words)]), {}, 0
        with self.file.open() as stream:
            step = min(PIECE_BYTES, max(256, self.length // _MOST_MARKS))
            for position, text in _blocks(self.file, self.file.decompressed(stream), 0, [sys.maxsize], step):
                marks[position] = rows
                rows += pc.sum(pc.not_equal(libsvm_parser.split_lines(text), "")).as_py()
        if rows != ends[-1]:
            raise InputError(f"The queries of {queries.url} have {ends[-1]:,} rows, but {self.file.url} has {rows:,}.")
        return replace(self, rows=rows, query_ends=ends, marks=marks)


def _blocks(file: File, content: Any, start: int, stops: Sequence[int], step: int) -> Iterator[tuple[int, bytes]]:
    """The lines that begin from ``start`` to the last stop, in blocks that cross no stop, each with its offset."""
    position, buffer = max(0, start - 1), bytearray()
    _skip(file, content, position)

    def through_line_end(least: int) -> bytes:
        searched = least - 1
        while (end := buffer.find(b"\n", searched)) < 0:
            searched = max(searched, len(buffer))
            if searched > least + _LONGEST_LINE:
                raise InputError(f"{file.url} has a row longer than the limit of {format_size(_LONGEST_LINE)}.")
            if not (more := content.read(max(least - len(buffer), 0) + HEAD_BYTES)):
                end = len(buffer)
                break
            buffer.extend(more)
        text = bytes(buffer[: end + 1])
        del buffer[: end + 1]
        return text

    if start:
        position += len(through_line_end(1))
    for stop in stops:
        while position < stop and (text := through_line_end(min(step, stop - position))):
            yield position, text
            position += len(text)


def _step(file: File) -> int:
    """A decompressor reads far ahead, so it takes more text to tell the ratio."""
    return PIECE_BYTES if file.compressed else HEAD_BYTES


def _skip(file: File, content: IO[bytes], count: int) -> None:
    if not file.compressed:
        content.seek(count)
    while file.compressed and count and (skipped := len(content.read(min(count, PIECE_BYTES)))):
        count -= skipped
