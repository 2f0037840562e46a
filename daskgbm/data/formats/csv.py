"""CSV and TSV files, plain or compressed, split by byte range."""

import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daskgbm.data.core.convert import clean_text
from daskgbm.data.core.files import File
from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.core.splits import PIECE_BYTES, ConvertBatch, Piece, Split
from daskgbm.data.formats.csv_dialect import Dialect, not_utf8, sniff
from daskgbm.data.formats.csv_records import LOOKAHEAD, QUOTE_REACH, RecordReader, RecordTooLong, UnclearQuotes
from daskgbm.data.formats.probe import FileProbe
from daskgbm.errors import InputError
from daskgbm.text import excerpt, format_size

_HEAD_BYTES = 2 * LOOKAHEAD
_SNIFFED_BYTES = 2**17
#: Among the last three rows.
_TOTAL_ROW = re.compile(rb'[\r\n]\W*((?:grand )?totals?|sum)"?[:,;|\t][^\r\n]*(?=(?:[\r\n]+[^\r\n]+){0,2}\s*\Z)', re.I)


@dataclass(frozen=True)
class CsvFile:
    file: File
    dialect: Dialect
    options: TextOptions
    #: The bytes of text: estimated if the file is compressed.
    length: int
    rows: int
    is_text = True
    declared_categories = frozenset[str]()
    holder = None

    @staticmethod
    def recognizes(probe: FileProbe) -> bool:
        options = probe.text_options
        return bool(probe.suffixes & {".csv", ".tsv"} or options.delimiter or options.header is not None)

    @classmethod
    def inspect(cls, file: File, spec: DatasetSpec, previous: "CsvFile | None") -> "CsvFile | None":
        """``None`` for a file with no rows. A file that begins as ``previous`` does is not sniffed again."""
        options = spec.text
        like = previous.dialect if previous else None
        with file.open() as stream:
            content = file.decompressed(stream)
            head = content.read(_HEAD_BYTES)
            whole = len(head) < _HEAD_BYTES
            length = len(head) if whole else file.size * len(head) // stream.tell()
        if (
            like
            and like.has_header
            and like.preamble.endswith((b"\n", b"\r"))
            and head.startswith(like.preamble)
            and b'\\"' not in head
        ):
            dialect: Dialect | None = like
        else:
            dialect = sniff(file.url, _first_lines(file, head, whole), options)
        if dialect is None or not (body := head[len(dialect.preamble) :]).strip():
            return None
        lines = max(body.count(b"\n"), body.count(b"\r"), 1)
        return cls(file, dialect, options, length, max(1, lines * (length - len(dialect.preamble)) // len(body)))

    @property
    def columns(self) -> Mapping[str, Kind]:
        return self.dialect.columns

    @property
    def unnamed(self) -> frozenset[str]:
        return self.dialect.unnamed

    @property
    def decoder_bytes(self) -> int:
        return min(self.length, PIECE_BYTES) * 8 // len(self.columns)

    def cut(self, rows: int) -> Iterator[tuple[int, int, int]]:
        first, parts = len(self.dialect.preamble), -(-self.rows // rows)
        marks = [first + (self.length - first) * part // parts for part in range(parts)]
        # The last stretch runs to the end, wherever that turns out to be.
        for start, stop in itertools.pairwise([*marks, sys.maxsize]):
            yield start, stop, max(1, self.rows // parts)

    def unit(self, split: Split) -> int:
        return 0 if self.file.compressed else split.start

    def read(self, splits: Sequence[Split], columns: Mapping[str, Kind], finish: ConvertBatch) -> Iterator[Piece]:
        try:
            with self.file.open_unchanged() as stream:
                content = self.file.decompressed(stream)
                records = RecordReader(content, self.dialect, splits[0].start, seekable=not self.file.compressed)
                for split in splits:
                    offset = 0
                    for start in range(split.start, split.stop, PIECE_BYTES):
                        if text := records.until(min(start + PIECE_BYTES, split.stop)):
                            if records.exhausted:
                                self._refuse_total_row(text)
                            if (batch := self._decode(text, columns)) is not None:
                                yield Piece(split.index, offset, finish(batch))
                                offset += batch.num_rows
                        if records.exhausted:
                            return
        except RecordTooLong:
            raise _too_long(self.file) from None
        except UnclearQuotes:
            raise self._open_quote() from None

    def _decode(self, text: bytearray, columns: Mapping[str, Kind]) -> pa.RecordBatch | None:
        """Numbers as float64 where all of them parse, and the rest as trimmed text with nulls."""
        # One cell too many, as a last row: it goes missing if the text ends inside quotes.
        marker = self.dialect.delimiter * len(self.columns) + "end"
        text += f"\n{marker}\n".encode()
        as_text = dict.fromkeys(columns or [next(iter(self.columns))], pa.string())
        numbers = {
            name: pa.float64() for name, kind in columns.items() if kind in (Kind.NUMBER, Kind.PRECISE, Kind.BOUND)
        }
        try:
            table = self._parse(text, as_text | numbers, marker)
        except pa.ArrowInvalid:
            # As text, the cell at fault is either trimmed into shape or named by the conversion.
            try:
                table = self._parse(text, as_text, marker)
            except pa.ArrowInvalid as error:
                raise not_utf8(self.file.url) if "UTF8" in str(error) else self._open_quote() from error
        if not table.num_rows:
            return None
        cells = [self._clean(name, table[name].combine_chunks()) for name in as_text]
        return pa.record_batch(cells, names=list(as_text))

    def _parse(self, text: bytearray, types: Mapping[str, pa.DataType], marker: str) -> pa.Table:
        ragged = []

        def note(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{self.dialect.delimiter}"):
                ragged.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=list(self.columns), block_size=LOOKAHEAD),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                escape_char=self.dialect.escape or False,
                newlines_in_values=b'"' in text,
                invalid_row_handler=note,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=list(self.options.na_values),
                decimal_point=self.options.decimal,
            ),
        )
        if not any(row.text == marker for row in ragged):
            raise self._open_quote()
        if row := next((row for row in ragged if row.text != marker), None):
            raise InputError(
                f"{self.file.url} has {len(self.columns)} columns, but a row has {row.actual_columns}: "
                f"{excerpt(row.text)}. Mend or remove that row; the file may be truncated."
            )
        return table

    def _clean(self, name: str, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        known = dict(self.options.known_categories).get(name, ())
        cleaned = clean_text(cells, set(self.options.na_values) - {category.strip() for category in known})
        return pc.if_else(pc.is_in(cells, pa.array(known)), cells, cleaned) if known else cleaned

    def _open_quote(self) -> InputError:
        return InputError(
            f"{self.file.url} has a quote that is never closed, "
            f"or a quoted cell with line breaks that is longer than {format_size(QUOTE_REACH)}."
        )

    def _refuse_total_row(self, text: bytearray) -> None:
        """A spreadsheet's last row of sums would be learned from as one huge example."""
        text = bytearray(b"\n") + text
        total = _TOTAL_ROW.search(text, max(0, len(text) - QUOTE_REACH))
        if total and text.count(total[1]) == 1:
            row = total[0].decode(errors="replace").strip()
            raise InputError(f"{self.file.url} ends in a row of totals: {excerpt(row)}. Remove that row.")


def _first_lines(file: File, head: bytes, whole: bool) -> bytes:
    """Enough whole lines to judge a file by, even if they are very long."""
    lines = head.splitlines(keepends=True)
    if not whole:
        lines.pop()
        if len(lines) < 2:
            raise not_utf8(file.url) if b"\0" in head else _too_long(file)
    ends = itertools.accumulate(map(len, lines))
    count = max(100, sum(end <= _SNIFFED_BYTES for end in ends))
    text = b"".join(lines[:count])
    # Stop between records, not at a line break inside a cell.
    for line in lines[count : count + 1000]:
        if text.count(b'"') % 2 == 0:
            break
        text += line
    return text


def _too_long(file: File) -> InputError:
    return InputError(f"{file.url} has a row longer than the limit of {format_size(LOOKAHEAD)}.")
