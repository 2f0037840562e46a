"""The types of the input columns that are copied next to the predictions.

A column gets one type in the output, although its files may store it in several. That type holds every value exactly.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.convert import BadValue, parse
from daskgbm.data.core.kinds import Kind
from daskgbm.data.core.spec import TextOptions
from daskgbm.data.source import Source
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.prediction.casting import can_cast_exactly, cast_exactly, is_text, list_candidates, plain_type

_UTC = pa.timestamp("us", "UTC")
_NAIVE_TIME = r"\d{4}-\d\d-\d\d([T ][\d:.]+)?"
#: What text may turn out to be, the narrowest first. Ids such as "007", "+49" or "1E5" stay text.
_SPELLINGS = {
    pa.int64(): r"0|-?[1-9]\d*",
    pa.float64(): r"-?((0|[1-9]\d{0,14})([.,]\d+([eE][+-]?\d+)?|e[+-]\d+)?|inf)",
    pa.bool_(): r"true|True|TRUE|false|False|FALSE",
    pa.date32(): r"\d{4}-\d\d-\d\d",
    pa.timestamp("us"): _NAIVE_TIME,
    pa.timestamp("ns"): _NAIVE_TIME,
    _UTC: r"[^:]*\d[-/. ][^:]*\d.*",
    pa.timestamp("ns", "UTC"): _NAIVE_TIME + r"(Z|[+-][\d:]+)",
    pa.string(): r"(?s).*",
}
#: The lenient parser of timestamps would drop these digits.
_NANOSECONDS = r":\d\d\.\d{6}0*[1-9]"

#: Calls a function on each share of the dataset, on the workers if there are any, and returns the results.
ForEachShare = Callable[[Callable[[Source], Any]], list[Any]]


@dataclass(frozen=True)
class KeptColumn:
    name: str
    dtype: pa.DataType
    #: What the column's cells spell in CSV files and folder names, if it occurs there.
    text_dtype: pa.DataType | None = None

    def convert(self, values: pa.Array, options: TextOptions) -> pa.Array:
        return cast_exactly(self._parse(values, options), self.dtype)

    def can_convert(self, values: pa.Array, options: TextOptions) -> bool:
        return can_cast_exactly(self._parse(values, options), self.dtype)

    def _parse(self, values: pa.Array, options: TextOptions) -> pa.Array:
        if self.text_dtype is None or values.type != pa.string() or is_text(self.dtype):
            return values
        return _parse_text(values, self.text_dtype, options)


@dataclass
class _Types:
    """What some of the files say about one column."""

    stored: set[pa.DataType] = field(default_factory=set)
    #: The types that all of the column's text could take, or ``None`` if there was no text.
    spelled: set[pa.DataType] | None = None


def choose_types(names: Sequence[str], for_each_share: ForEachShare) -> tuple[KeptColumn, ...]:
    """Choose each column's type. A column whose files disagree is read once more, to see which type holds its values.

    Raises:
        InputError: No type holds all of a column's values, not even text.
    """
    if not names:
        return ()
    findings: list[dict[str, _Types]] = for_each_share(partial(_find_types, names=names))
    types: dict[str, set[pa.DataType]] = {}
    candidates: dict[str, list[KeptColumn]] = {}
    for name in names:
        text_dtype = _choose_spelling([found[name] for found in findings])
        types[name] = {dtype for found in findings for dtype in found[name].stored}
        types[name] |= set() if text_dtype is None else {text_dtype}
        candidates[name] = [KeptColumn(name, dtype, text_dtype) for dtype in list_candidates(types[name])]

    undecided = {name: columns for name, columns in candidates.items() if len(columns) > 1}
    for exact in for_each_share(partial(_filter_exact, candidates=undecided)) if undecided else ():
        for name in undecided:
            candidates[name] = [column for column in candidates[name] if column in exact[name]]
    for name in undecided:
        found = " and ".join(sorted(map(str, types[name])))
        if not candidates[name]:
            raise InputError(
                f"Cannot keep column {name!r}: its files store it as {found}, and no one type holds all of its "
                "values. Give the column one type in all files, or predict for each kind of file separately."
            )
        if is_text(candidates[name][0].dtype) and not any(is_text(plain_type(dtype)) for dtype in types[name]):
            notice(f"Keeping column {name!r} as text: its files store it as {found}, and no other type holds it all.")
    return tuple(candidates[name][0] for name in names)


def _choose_spelling(findings: Sequence[_Types]) -> pa.DataType | None:
    """Return the narrowest type that all of a column's text spells, or ``None`` if the column has no text."""
    spellings = [found.spelled for found in findings if found.spelled is not None]
    if not spellings:
        return None
    if any(is_text(plain_type(dtype)) for found in findings for dtype in found.stored):
        return pa.string()  # A Parquet file has declared that this column is text.
    return next(dtype for dtype in _SPELLINGS if all(dtype in spelled for spelled in spellings))


def _find_types(source: Source, names: Sequence[str]) -> dict[str, _Types]:
    """Text has no types, and its beginning does not tell them, so all of it is read."""
    findings = {name: _Types() for name in names}
    for number, table in source.tables.items():
        for piece in source.share(split for split in source.splits if split.file == number).read({}, names):
            for name, found in findings.items():
                values = piece.rows.column(name)
                if name in table.columns and not (table.is_text and values.type == pa.string()):
                    found.stored.add(values.type)
                elif values.null_count < len(values):
                    found.spelled = set(_filter_spellings(values, found.spelled or _SPELLINGS, source.spec.text))
            if not table.is_text:
                break
    return findings


def _filter_exact(source: Source, candidates: Mapping[str, Sequence[KeptColumn]]) -> dict[str, Sequence[KeptColumn]]:
    """Return the candidates that hold every value of this share."""
    left = dict(candidates)
    for piece in source.read({}, list(candidates)):
        for name, columns in left.items():
            left[name] = [column for column in columns if column.can_convert(piece.rows[name], source.spec.text)]
    return left


def _filter_spellings(text: pa.Array, dtypes: Iterable[pa.DataType], options: TextOptions) -> Iterator[pa.DataType]:
    for dtype in dtypes:
        if not pc.all(pc.match_substring_regex(text, f"^(?:{_SPELLINGS[dtype]})$")).as_py():
            continue
        if dtype == _UTC and pc.any(pc.match_substring_regex(text, _NANOSECONDS)).as_py():
            continue
        try:
            _parse_text(text, dtype, options)
        except (pa.ArrowInvalid, BadValue):
            continue
        yield dtype


def _parse_text(text: pa.Array, dtype: pa.DataType, options: TextOptions) -> pa.Array:
    if dtype in (pa.float64(), _UTC):
        return parse(text, Kind.TIME if dtype == _UTC else Kind.NUMBER, options)
    return text.cast(dtype)
