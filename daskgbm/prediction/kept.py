"""The types of the input columns that are copied next to the predictions."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.convert import BadValue, parse
from daskgbm.data.kinds import Kind
from daskgbm.data.source import Source
from daskgbm.data.spec import TextOptions
from daskgbm.errors import InputError

_UTC = pa.timestamp("us", "UTC")
#: What text may turn out to be, the narrowest first. Ids such as "007", "+49" or "1E5" stay text.
_SPELLINGS = {
    pa.int64(): r"0|-?[1-9]\d*",
    pa.float64(): r"-?((0|[1-9]\d{0,14})([.,]\d+([eE][+-]?\d+)?|e[+-]\d+)?|inf)",
    pa.bool_(): r"true|True|TRUE|false|False|FALSE",
    pa.date32(): r"\d{4}-\d\d-\d\d",
    pa.timestamp("us"): r"\d{4}-\d\d-\d\d([T ][\d:.]+)?",
    _UTC: r"[^:]*\d[-/. ][^:]*\d.*",
    pa.string(): r"(?s).*",
}

#: For each column, the types that its Parquet files have, and those that all of its text could take.
Findings = dict[str, tuple[set[pa.DataType], set[pa.DataType] | None]]


def find_types(source: Source, names: Sequence[str]) -> Findings:
    """Text has no types, and its beginning does not tell them, so all of it is read."""
    stored: dict[str, set[pa.DataType]] = {name: set() for name in names}
    possible: dict[str, set[pa.DataType]] = {}
    for number, table in source.tables.items():
        for piece in source.share(split for split in source.splits if split.file == number).read({}, names):
            for name in names:
                values = piece.rows.column(name)
                if name in table.columns and not (table.is_text and values.type == pa.string()):
                    stored[name].add(values.type)
                elif values.null_count < len(values):
                    left = possible.get(name, _SPELLINGS)
                    possible[name] = {dtype for dtype in left if _fits(values, dtype, source.spec.text)}
            if not table.is_text:
                break
    return {name: (stored[name], possible.get(name)) for name in names}


def common_schema(names: Sequence[str], findings: Iterable[Findings]) -> pa.Schema:
    findings, fields = list(findings), []
    for name in names:
        types = set().union(*(found[name][0] for found in findings))
        if texts := [text for found in findings if (text := found[name][1]) is not None]:
            types.add(next(dtype for dtype in _SPELLINGS if all(dtype in text for text in texts)))
        if len(types) > 1:
            types = {dtype.value_type if pa.types.is_dictionary(dtype) else dtype for dtype in types}
        try:
            schemas = [pa.schema({name: dtype}) for dtype in types or [pa.string()]]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
        except pa.ArrowException:
            found = " and ".join(sorted(map(str, types)))
            raise InputError(f"Cannot keep column {name!r}: its files store it as {found}.") from None
    return pa.schema(fields)


def as_type(values: pa.Array, dtype: pa.DataType, options: TextOptions) -> pa.Array:
    if values.type == pa.string() and dtype in (pa.float64(), _UTC):
        return parse(values, Kind.TIME if dtype == _UTC else Kind.NUMBER, options)
    return values.cast(dtype)


def _fits(text: pa.Array, dtype: pa.DataType, options: TextOptions) -> bool:
    if not pc.all(pc.match_substring_regex(text, f"^(?:{_SPELLINGS[dtype]})$")).as_py():
        return False
    try:
        as_type(text, dtype, options)
    except (pa.ArrowInvalid, BadValue):
        return False
    return True
