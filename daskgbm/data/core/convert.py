"""Bringing a column, however it was stored, to the one Arrow type of its kind."""

from bisect import bisect_left
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types

from daskgbm.data.core.kinds import FALSE, TRUE, Kind, kind_of_type
from daskgbm.data.core.sparse import arrow_to_csr, csr_to_arrow, filter_entries
from daskgbm.data.core.spec import TextOptions
from daskgbm.errors import InputError
from daskgbm.text import excerpt

LEVELS = pa.dictionary(pa.int32(), pa.string())
ARROW_TYPES = {
    Kind.NUMBER: pa.float32(),
    Kind.PRECISE: pa.float64(),
    Kind.BOUND: pa.float32(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.TIME: pa.float32(),
    Kind.CATEGORY: LEVELS,
    Kind.EMPTY: LEVELS,
}
_TICKS_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


class BadValue(Exception):
    """A column holds a value that cannot be converted. The message continues a sentence that names the column.

    The advice is about the options of a `Dataset`. It is kept apart from the problem, because `Model.predict` has no
    such options and reports the problem alone.
    """

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(problem, advice)
        self.problem = problem
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}" if self.advice else self.problem


def convert_column(values: pa.Array, kind: Kind, options: TextOptions, name: str, where: str) -> pa.Array:
    """Call `convert_values`, and report a bad value as an `InputError` about the column ``name`` of ``where``."""
    try:
        return convert_values(values, kind, options)
    except BadValue as error:
        raise InputError(f"Column {name!r} of {where} {error}") from None


def convert_values(values: pa.Array, kind: Kind, options: TextOptions) -> pa.Array:
    """Return the values in the Arrow type of ``kind``, or raise `BadValue`. Times become days since 1970."""
    if kind is Kind.BOOLEAN and isinstance(values, pa.BooleanArray):  # One-hot tables have thousands.
        return (
            pc.if_else(pc.equal(values, bool(options.missing)), None, values) if options.missing in (0, 1) else values
        )
    if kind is Kind.SPARSE:
        return _entries(values, options)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if values.null_count == len(values):
        return pa.nulls(len(values), ARROW_TYPES[kind])
    stored = kind_of_type(values.type)
    if stored is Kind.NESTED:
        example = excerpt(values.drop_null()[0].as_py())
        raise BadValue(f"is nested, as in {example}.", "Flatten it, or use `exclude=`.")
    if kind in (Kind.CATEGORY, Kind.EMPTY):
        return _levels(values)
    if stored is Kind.CATEGORY:
        values = _parse_cells(clean_text(_text(values), options.na_values), kind, options)
    elif (stored is Kind.TIME) != (kind is Kind.TIME):
        if pc.all(values.is_null(nan_is_null=True)).as_py():  # As pandas reads an empty column.
            return pa.nulls(len(values), ARROW_TYPES[kind])
        wanted = "dates" if kind is Kind.TIME else "numbers"
        raise BadValue(f"is of type {values.type}, where {wanted} are expected.")
    if kind is Kind.TIME:
        values = _days(values)
    elif types.is_decimal(values.type):
        values = values.cast(pa.float64(), safe=False)
    if kind is Kind.BOOLEAN:
        if types.is_floating(values.type):  # A cast would make NaN true.
            values = pc.if_else(values.is_null(nan_is_null=True), None, values.cast(pa.float64()))
        return convert_values(values.cast(pa.bool_()), kind, options)
    if kind is Kind.NUMBER and options.missing is not None:
        marked = pc.equal(values.cast(pa.float32(), safe=False), pa.scalar(options.missing, pa.float32()))
        values = pc.if_else(marked, None, values.cast(pa.float32()) if types.is_float16(values.type) else values)
    if kind is not Kind.TIME and options.na_numbers and not types.is_boolean(values.type):
        # In a float column's own width, where -999.9 is not what it is in float64.
        exact = values if types.is_float32(values.type) else values.cast(pa.float64(), safe=False)
        values = pc.if_else(pc.is_in(exact, pa.array(options.na_numbers, exact.type)), None, exact)
    return values.cast(pa.float32(), safe=False) if kind is Kind.BOUND else _finite(values, ARROW_TYPES[kind])


def _parse_cells(text: pa.Array, kind: Kind, options: TextOptions) -> pa.Array:
    """As `parse`, but a column of nothing but true and false may stand in for numbers."""
    first = text.drop_null()[:1].to_pylist() if kind is Kind.NUMBER else []
    is_boolean = bool(first) and first[0] in (*TRUE, *FALSE)
    if is_boolean and set(text.drop_null().unique().to_pylist()) <= {*TRUE, *FALSE}:
        kind = Kind.BOOLEAN
    return parse(text, kind, options)


def _entries(rows: pa.Array, options: TextOptions) -> pa.Array:
    """Without those that stand for missing."""
    flat = arrow_to_csr(rows)
    marks = np.array([*options.na_numbers, *[options.missing] * (options.missing is not None)], np.float32)
    starts, indices, values = filter_entries(flat, ~(np.isnan(flat[2]) | np.isin(flat[2], marks)))
    _finite(pa.array(values), pa.float32())
    return csr_to_arrow(starts, indices, values)


def clean_text(text: pa.Array, markers: Iterable[str]) -> pa.Array:
    """Trim the text, and replace the null markers in it with nulls."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(list(markers), pa.string())), None, text)


def parse(text: pa.Array, kind: Kind, options: TextOptions) -> pa.Array:
    """Text as booleans, timestamps or float64. The first value that is none is named in a `BadValue`."""
    advice = "If that means missing, add it with `na_values=`. For categories use `categorical=`."
    if kind is Kind.BOOLEAN:
        parser = _booleans
        problem = "is neither true nor false."
    elif kind is Kind.TIME:
        parser = _timestamps
        other_format = "" if options.date_format is None else f" or in the format {options.date_format!r}"
        problem = f"is not a date in ISO 8601{other_format}."
        advice = f"Give its format with `date_format=`, such as '%d/%m/%Y'. {advice}"
    else:
        parser = _numbers
        problem = "is not a plain number."
        advice = f'{advice} For decimal commas use `decimal=","`.'
    try:
        return parser(text, options)
    except pa.ArrowInvalid:
        culprit = _first_failure(text, lambda part: parser(part, options))
        raise BadValue(f"holds {excerpt(culprit)}, which {problem}", advice) from None


def _first_failure(values: pa.Array, convert: Callable[[pa.Array], object]) -> object:
    """Return the first value that ``convert`` refuses. Arrow's error does not give the value's position."""

    def fails_up_to(last: int) -> bool:
        try:
            convert(values[: last + 1])
        except pa.ArrowInvalid:
            return True
        return False

    # The whole column is known to fail, so the last position needs no test.
    return values[bisect_left(range(len(values) - 1), True, key=fails_up_to)].as_py()


def _numbers(text: pa.Array, options: TextOptions) -> pa.Array:
    if options.decimal == ",":
        # A point is then a thousands separator or a mistake, and must not parse.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text.cast(pa.float64())


def _booleans(text: pa.Array, options: TextOptions) -> pa.Array:
    if not set(text.drop_null().unique().to_pylist()) <= {*TRUE, *FALSE, "0", "1"}:
        raise pa.ArrowInvalid
    return text.cast(pa.bool_())


def _timestamps(text: pa.Array, options: TextOptions) -> pa.Array:
    encoded = text.dictionary_encode()
    iso = encoded.dictionary
    # Arrow parses one spelling at a time: microseconds at most, and a zone on all values or on none.
    for pattern, replacement in (
        (r"^(\d\d:)", r"1970-01-01T\1"),
        (r"^(\d{4})/(\d\d)/(\d\d)", r"\1-\2-\3"),
        (r"^(\d{4}-\d\d-\d\d)$", r"\1T00:00"),
        (r"(\.\d{6})\d+", r"\1"),
        (r"([T ][\d:.]+)( UTC)?$", r"\1Z"),
        (r" ([+-][\d:]+)$", r"\1"),
    ):
        iso = pc.replace_substring_regex(iso, pattern, replacement)
    utc = pa.timestamp("us", "UTC")
    if options.date_format is None:
        return iso.cast(utc).take(encoded.indices)
    given = pc.strptime(encoded.dictionary, options.date_format, "us", error_is_null=True).cast(utc)
    return pc.coalesce(given, pc.if_else(given.is_null(), iso, None).cast(utc)).take(encoded.indices)


def _days(values: pa.Array) -> pa.Array:
    dtype = values.type
    ticks_a_day = 1 if types.is_date32(dtype) else _TICKS_A_DAY[getattr(dtype, "unit", "ms")]
    ticks = values.view(pa.int32() if dtype.bit_width == 32 else pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), float(ticks_a_day))


def _finite(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    numbers = values if values.type == dtype else values.cast(dtype, safe=False)
    if types.is_floating(values.type):
        plain = numbers.to_numpy(zero_copy_only=False)
        past = np.isinf(plain) if dtype == pa.float32() else np.abs(plain) > np.finfo(np.float32).max
        if past.any():
            raise BadValue(
                f"holds {values[int(past.argmax())].as_py()}, and XGBoost takes only finite float32 values.",
                "Replace it with a number or a null, name it with `na_values=`, or use `exclude=`.",
            )
    return numbers


def _text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        raise BadValue("holds bytes that are not UTF-8 text.", "Decode them, or use `exclude=`.") from None


def _levels(values: pa.Array) -> pa.Array:
    encoded = values if types.is_dictionary(values.type) else _whole(values).dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), _text(encoded.dictionary), safe=False)


def _whole(values: pa.Array) -> pa.Array:
    """Floats as the integers that they are: pandas stores an integer column with gaps as floats."""
    if not types.is_floating(values.type):
        return values
    values = values.cast(pa.float64())
    values = pc.if_else(pc.is_nan(values), None, values)
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        culprit = _first_failure(values, lambda part: part.cast(pa.int64()))
        raise BadValue(
            f"holds {culprit}, but categories must be text or whole numbers.",
            "To use it as a number, leave it out of `categorical=`.",
        ) from None
