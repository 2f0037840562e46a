"""How a CSV file is written, judged from its beginning: separator, header, and the kinds of its columns."""

import csv
import io
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.kinds import Kind, kind_of_text, marks_missing
from daskgbm.data.core.spec import TextOptions
from daskgbm.errors import InputError

_BOM = b"\xef\xbb\xbf"
#: How far down a header may stand.
_MOST_TITLE_ROWS = 50
_JUDGED_CELLS = 100_000
_TYPED = (Kind.NUMBER, Kind.TIME, Kind.BOOLEAN)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    #: Set where a backslash, and not a second quote, escapes a quote.
    escape: str | None
    #: Everything before the first row of data.
    preamble: bytes
    has_header: bool
    columns: Mapping[str, Kind]
    unnamed: frozenset[str]


class _Row(NamedTuple):
    cells: list[str]
    #: Byte offsets in the file.
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def sniff(url: str, head: bytes, options: TextOptions) -> Dialect | None:
    """The dialect of a file whose first whole lines are ``head``. ``None`` if these hold no cell at all."""
    origin = len(_BOM) if head.startswith(_BOM) else 0
    try:
        text = head[origin:].decode()
    except UnicodeDecodeError as error:
        raise not_utf8(url) from error
    if "\0" in text:
        raise not_utf8(url)
    if not text.strip():
        return None
    delimiter, escape = _separator(url, text, options)
    rows = _rows(url, text, origin, delimiter, escape)
    if not rows:
        return None
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    at = _header_row(rows, width, options)
    if at is None:
        first = next(i for i, row in enumerate(rows) if len(row.cells) > 1 or width == 1)
        names, body, data_start = [str(i) for i in range(width)], rows[first:], rows[first].start
    else:
        names, body, data_start = rows[at].cells, rows[at + 1 :], rows[at].end
    kinds = _kinds(body, width, options)
    if len(names) == width - 1 and kinds[-1] is Kind.EMPTY:
        names = [*names, ""]  # Each row ends in a separator, and the header does not.
    if len(names) != width:
        raise InputError(f"{url} has {len(names)} names in its header, but {width} cells in most rows.")
    unnamed = {i: f"Unnamed: {i}" for i, name in enumerate(names) if not name}
    names = [unnamed.get(i, name) for i, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{url} has more than one column named {repeated[0]!r}. "
            "It needs one header row of distinct names; if it has no header, use --no-header."
        )
    columns = dict(zip(names, kinds, strict=True))
    return Dialect(delimiter, escape, head[:data_start], at is not None, columns, frozenset(unnamed.values()))


def not_utf8(url: str) -> InputError:
    return InputError(f"{url} is neither Parquet nor UTF-8 text. If it is CSV, save it with the UTF-8 encoding.")


def _separator(url: str, text: str, options: TextOptions) -> tuple[str, str | None]:
    """The delimiter and the escape character, from DuckDB's sniffer."""
    import duckdb

    query = "SELECT Delimiter, Escape, len(Columns) FROM sniff_csv(?, quote='\"', comment='', all_varchar=true, {})"
    found = []
    with (
        tempfile.NamedTemporaryFile(suffix=".csv") as sample,
        duckdb.connect(config={"threads": 1}) as database,
    ):
        sample.write(re.sub(r"\r\n?", "\n", text).encode())
        sample.flush()
        # A strict reading sees past a title; only a lenient one sees past a ragged row.
        for leniency in ("ignore_errors=false", "ignore_errors=true", "null_padding=true"):
            try:
                found += database.execute(query.format(leniency), [sample.name]).fetchall()
            except duckdb.Error:
                continue
            if found[-1][2] > 1:
                break
    if not found and options.delimiter is None:
        raise InputError(f"Cannot tell how {url} separates its cells. Name the separator with --delimiter.")
    delimiter, escape, _ = found[-1] if found else (None, None, 0)
    return options.delimiter or str(delimiter), "\\" if escape == "\\" else None


def _rows(url: str, text: str, origin: int, delimiter: str, escape: str | None) -> list[_Row]:
    """The first rows that have any content."""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escape)
    rows: list[_Row] = []
    start, consumed = origin, 0
    try:
        for cells in reader:
            end = start + sum(len(line.encode()) for line in lines[consumed : reader.line_num])
            row = _Row([cell.strip() for cell in cells], start, end)
            start, consumed = end, reader.line_num
            if row.filled:
                rows.append(row)
            if len(rows) > 2 * _MOST_TITLE_ROWS and len(rows) * len(cells) > _JUDGED_CELLS:
                break
    except csv.Error as error:
        raise InputError(f"Cannot read {url} at line {consumed + 1}: {error}. Is a quote left open?") from error
    return rows


def _kinds(rows: Sequence[_Row], width: int, options: TextOptions) -> list[Kind]:
    whole = [row.cells for row in rows if len(row.cells) == width]
    missing = set(options.na_values)
    columns = (Counter(cells[i] for cells in whole if cells[i] not in missing) for i in range(width))
    return [Kind.TIME if _are_dates(counts, options.date_format) else kind_of_text(counts) for counts in columns]


def _are_dates(counts: Counter[str], date_format: str | None) -> bool:
    if date_format is None or kind_of_text(counts) is not Kind.CATEGORY:
        return False
    return bool(pc.strptime(pa.array(list(counts)), date_format, "s", error_is_null=True).null_count <= len(counts) / 2)


def _header_row(rows: Sequence[_Row], width: int, options: TextOptions) -> int | None:
    """Which row names the columns: the first full one, if it has words where the rows below have values."""
    if options.header is False:
        return None
    top = rows[:_MOST_TITLE_ROWS]
    fullest = max(row.filled for row in top)
    # Spreadsheets pad a title, or a line such as "Exported,2024-01-31", to the table's width.
    at = next(
        (
            i
            for i, row in enumerate(top)
            if len(row.cells) >= max(width - 1, min(width, 2)) and row.filled > min(fullest // 2, 2)
        ),
        0,
    )
    cells = rows[at].cells
    if options.header or _counts_up(cells):
        return at
    if cells[0].startswith("#") and at + 2 < len(rows) and _names_values(rows[at + 1 :], width, options):
        return at + 1  # A comment that happens to have separators in it.
    return None if _names_values(rows[at:], width, options) is False else at


def _names_values(rows: Sequence[_Row], width: int, options: TextOptions) -> bool | None:
    """Whether the first row has words where the others have values. ``None`` if all is text, and so cannot tell."""
    cells = rows[0].cells
    below = _kinds(rows[1:200] or rows, width, options)
    typed = [(cell, kind) for cell, kind in zip(cells, below, strict=False) if kind in _TYPED]
    if not typed:
        return None
    values = [cell for cell, kind in typed if kind_of_text({cell: 1}) is kind]
    words = [cell for cell, _ in typed if cell not in (*values, *options.na_values) and not marks_missing(cell)]
    # Years and counts can be names. A row of mostly fractions is data, with a stray word in it.
    return any(map(str.isalpha, "".join(words))) and sum("." in value for value in values) <= len(words)


def _counts_up(cells: list[str]) -> bool:
    """Whether these are the names 0, 1, 2... that pandas writes for an array, after its index or not."""
    names = cells[1:] if cells[0] == "" else cells
    return len(names) > 2 and names == [str(i) for i in range(len(names))]
