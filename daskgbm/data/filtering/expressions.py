"""The value of a `Expression` for some rows, with SQL's meaning of null."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types

from daskgbm.data.core.convert import BadValue, clean_text, parse
from daskgbm.data.core.kinds import Kind, kind_of_type
from daskgbm.data.core.selection import Expression
from daskgbm.data.core.spec import TextOptions
from daskgbm.errors import InputError
from daskgbm.text import excerpt, format_list

COMPARISONS = ("equal", "greater", "greater_equal", "less", "less_equal")
#: An array, or a scalar if no column has a part in it.
Values = Any
_UTC = pa.timestamp("us", "UTC")
_WORDS = {Kind.NUMBER: "number", Kind.TIME: "date", Kind.BOOLEAN: "boolean", Kind.CATEGORY: "text"}


def make_comparable(values: pa.Array, written: Kind | None, options: TextOptions) -> pa.Array:
    """A stored column with nothing lost. ``written`` is its kind, if it comes from a text file or a folder's name."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if kind_of_type(values.type) is Kind.CATEGORY:
        values = values.cast(pa.string())
        if written in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME):
            values = _parsed(clean_text(values, options.na_values), written, options)
    dtype = values.type
    if types.is_time(dtype) or types.is_duration(dtype):
        ticks = values.view(pa.int32() if dtype.bit_width == 32 else pa.int64())
        values = ticks.cast(pa.int64()).cast(pa.timestamp(dtype.unit))
    if types.is_temporal(dtype):
        return values.cast(_UTC, safe=False)
    if kind_of_type(dtype) is not Kind.NUMBER:
        return values
    if dtype not in (pa.uint64(), pa.float32()):
        values = values.cast(pa.int64() if types.is_integer(dtype) else pa.float64(), safe=False)
    if options.na_numbers:
        exact = values if dtype == pa.float32() else values.cast(pa.float64(), safe=False)
        values = pc.if_else(pc.is_in(exact, pa.array(options.na_numbers, exact.type)), None, values)
    return pc.if_else(pc.is_nan(values), None, values) if types.is_floating(values.type) else values


def evaluate_predicate(term: Expression, columns: Mapping[str, pa.Array]) -> Values:
    """True, false or null for each row. ``columns`` are `comparable`."""
    found = _evaluate(term, columns)
    if not types.is_boolean(found.type) and not types.is_null(found.type):
        subject = format_list(term.columns) or excerpt(found.as_py())
        raise InputError(f"The condition takes {subject} for true or false, which it is not. Compare it with a value.")
    return found.cast(pa.bool_())


def _evaluate(term: Expression, columns: Mapping[str, pa.Array]) -> Values:
    operation = term.operation
    if operation in ("column", "literal"):
        return columns[term.value] if operation == "column" else pa.scalar(term.value)
    if operation in _LOGIC:
        return _LOGIC[operation](*(evaluate_predicate(operand, columns) for operand in term.operands))
    operands = [_evaluate(operand, columns) for operand in term.operands]
    if operation != "is_null" and any(types.is_null(operand.type) for operand in operands):
        return pa.scalar(None)
    try:
        if operation == "in":
            subject, options = _alike(operands[0], pa.array(term.value))
            return pc.if_else(pc.is_null(subject), None, pc.is_in(subject, options))
        if operation in COMPARISONS:
            return pc.call_function(operation, list(_alike(*operands)))
        return _FUNCTIONS[operation](*operands)
    except (pa.ArrowException, BadValue, TypeError) as error:
        kinds = " and ".join(_WORDS.get(kind_of_type(own.type), str(own.type)) for own in operands)
        reason = f"It has {str(error).removeprefix('holds ').partition('. ')[0]}." * isinstance(error, BadValue)
        reason = reason or f"{str(error).capitalize()}." * isinstance(error, pa.ArrowInvalid)
        act = "compare" if operation in (*COMPARISONS, "in") else f"apply {operation.upper()} to"
        subject = f", as it does with {format_list(term.columns)}" if term.columns else ""
        raise InputError(f"The condition cannot {act} {kinds}{subject}. {reason}".strip()) from None


def _parsed(text: pa.Array, kind: Kind, options: TextOptions) -> pa.Array:
    if kind is Kind.NUMBER:
        with suppress(pa.ArrowInvalid):  # Ids can be too long for a float.
            return text.cast(pa.int64())
    return parse(text, kind, options) if kind in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME) else text


def _as(values: Values, kind: Kind) -> Values:
    """Text as what the other side is, and booleans as numbers."""
    if types.is_boolean(values.type) and kind is Kind.NUMBER:
        return values.cast(pa.int64())
    if not types.is_string(values.type):
        return values
    if isinstance(values, pa.Scalar):
        return _parsed(pa.array([values]), kind, TextOptions())[0]
    return _parsed(values, kind, TextOptions())


def _alike(left: Values, right: Values) -> tuple[Values, Values]:
    left, right = _as(left, kind_of_type(right.type)), _as(right, kind_of_type(left.type))
    both = {left.type, right.type}
    if len(both) == 1:
        return left, right
    if {kind_of_type(dtype) for dtype in both} != {Kind.NUMBER}:
        raise TypeError
    if all(map(types.is_integer, both)):
        return left.cast(pa.decimal128(20)), right.cast(pa.decimal128(20))
    # In a float32 column, 0.1 is not what it is in float64.
    common = pa.float32() if pa.float32() in both else pa.float64()
    return left.cast(common, safe=False), right.cast(common, safe=False)


def _arithmetic(function: Callable[[Values, Values], Values]) -> Callable[[Values, Values], Values]:
    def applied(*operands: Values) -> Values:
        numbers = [_as(operand, Kind.NUMBER) for operand in operands]
        if any(kind_of_type(own.type) is not Kind.NUMBER for own in numbers):
            raise TypeError
        whole = all(types.is_integer(own.type) for own in numbers)
        return function(*(own if whole else own.cast(pa.float64(), safe=False) for own in numbers))

    return applied


def _quotient(left: Values, right: Values) -> Values:
    return pc.divide(left, pc.if_else(pc.equal(right, 0), None, right))


def _remainder(left: Values, right: Values) -> Values:
    times = _quotient(left, right)
    return pc.subtract(left, pc.multiply(right, times if types.is_integer(times.type) else pc.trunc(times)))


def _like(ignore_case: bool) -> Callable[[Values, Values], Values]:
    def applied(text: Values, pattern: Values) -> Values:
        if not isinstance(pattern, pa.StringScalar):
            raise TypeError
        return pc.match_like(text, pattern.as_py(), ignore_case=ignore_case)

    return applied


def _of_time(name: str) -> Callable[[Values], Values]:
    return lambda values: pc.call_function(name, [_as(values, Kind.TIME)])


_LOGIC: dict[str, Callable[..., Values]] = {
    "and": lambda *truths: reduce(pc.and_kleene, truths),
    "or": lambda *truths: reduce(pc.or_kleene, truths),
    "not": pc.invert,
    "is_true": lambda found: pc.fill_null(found, False),
}
_FUNCTIONS: dict[str, Callable[..., Values]] = {
    "is_null": pc.is_null,
    "add": _arithmetic(pc.add_checked),
    "sub": _arithmetic(pc.subtract_checked),
    "mul": _arithmetic(pc.multiply_checked),
    "div": _arithmetic(lambda left, right: _quotient(*(own.cast(pa.float64(), safe=False) for own in (left, right)))),
    "mod": _arithmetic(_remainder),
    "neg": pc.negate_checked,
    "abs": pc.abs_checked,
    "lower": pc.utf8_lower,
    "upper": pc.utf8_upper,
    "like": _like(False),
    "ilike": _like(True),
    "timestamp": lambda values: _as(values, Kind.TIME),
    "date": lambda values: pc.floor_temporal(_as(values, Kind.TIME), unit="day"),
    **{name: _of_time(name) for name in ("year", "quarter", "month", "day", "hour", "minute")},
}
