"""Casting between Arrow types without changing any value."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types

_WIDE_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
_TIME_UNITS = ("ns", "us", "ms")


def list_candidates(stored: Collection[pa.DataType]) -> list[pa.DataType]:
    """Return the types that might hold a column that is stored in all of these, the best first.

    If there is only one, it holds the column whatever the values are.
    """
    if len(stored) == 1:
        return list(stored)
    dtypes = sorted({plain_type(dtype) for dtype in stored} - {pa.null()}, key=str)
    text = pa.large_string() if pa.large_string() in dtypes else pa.string()
    if all(map(is_text, dtypes)):
        return [text]
    if len(dtypes) == 1:
        return dtypes
    candidates = _promote(dtypes)
    # A file in which the column is all null may have any type, so each family of types gets its own chance.
    for family in dict.fromkeys(map(_family_of, dtypes)):
        members = [dtype for dtype in dtypes if _family_of(dtype) == family]
        if family != "text":
            candidates += _promote(members) + members
        if family == "number":
            scale = max(dtype.scale if types.is_decimal(dtype) else 0 for dtype in members)
            candidates += [*_WIDE_NUMBERS, pa.decimal128(38, scale)]
        if family in ("local time", "instant"):
            candidates += [pa.timestamp(unit, "UTC" if family == "instant" else None) for unit in _TIME_UNITS]
    return list(dict.fromkeys([*candidates, text]))


def cast_exactly(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Cast values that `can_cast_exactly` accepts. NaN becomes null in a type that has no NaN."""
    if values.type == dtype:
        return values
    values = _decode(values)
    if not types.is_floating(dtype):
        values = _replace_nan(values)
    if values.null_count == len(values):
        return pa.nulls(len(values), dtype)
    return values.cast(dtype)


def can_cast_exactly(values: pa.Array, dtype: pa.DataType) -> bool:
    """Return whether ``dtype`` holds every value with the meaning that it has now."""
    values = _replace_nan(_decode(values))
    if values.type == dtype or values.null_count == len(values):
        return True
    # Arrow would also cast a number to a timestamp, "007" to 7, and a local time to UTC.
    families = _family_of(values.type), _family_of(dtype)
    if families[0] != families[1] and not is_text(dtype) and families not in (("boolean", "number"), ("text", "bytes")):
        return False
    try:
        converted = values.cast(dtype)
        if types.is_nested(dtype):
            return _can_cast_children(values, dtype)
        # Arrow's own check allows a float to lose digits, and a timestamp to lose its time of day.
        return is_text(dtype) or bool(converted.cast(values.type).equals(values))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return False


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def plain_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def _can_cast_children(values: pa.Array, dtype: pa.DataType) -> bool:
    """Check the values inside lists, maps or structs. Arrow's cast would drop a field that ``dtype`` lacks."""
    if types.is_struct(values.type):
        targets = {field.name: field.type for field in dtype}
        return all(
            field.name in targets and can_cast_exactly(child, targets[field.name])
            for field, child in zip(values.type, values.flatten(), strict=True)
        )
    if types.is_map(values.type) or types.is_map(dtype):
        return (
            values.type.id == dtype.id
            and can_cast_exactly(values.keys, dtype.key_type)
            and can_cast_exactly(values.items, dtype.item_type)
        )
    return can_cast_exactly(values.flatten(), dtype.value_type)


def _decode(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if types.is_dictionary(values.type) else values


def _replace_nan(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(values), None, values) if types.is_floating(values.type) else values


def _promote(dtypes: Collection[pa.DataType]) -> list[pa.DataType]:
    """Return Arrow's own common type, if it has one. That type may be too narrow for some values."""
    schemas = [pa.schema({"column": dtype}) for dtype in dtypes]
    try:
        return [pa.unify_schemas(schemas, promote_options="permissive").field(0).type]
    except pa.ArrowException:
        return []


def _family_of(dtype: pa.DataType) -> str:
    """Name the group of types within which a cast keeps the meaning of a value."""
    if types.is_timestamp(dtype) and dtype.tz is not None:
        return "instant"
    families = {
        "boolean": (types.is_boolean,),
        "number": (types.is_integer, types.is_floating, types.is_decimal),
        "local time": (types.is_timestamp, types.is_date),
        "time of day": (types.is_time,),
        "duration": (types.is_duration,),
        "text": (is_text,),
        "bytes": (types.is_binary, types.is_large_binary, types.is_fixed_size_binary),
        "nested": (types.is_nested,),
    }
    return next((name for name, tests in families.items() if any(test(dtype) for test in tests)), str(dtype))
