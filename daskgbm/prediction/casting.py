"""Casting between Arrow types without changing any value."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.types as types

_WIDE_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
_TIME_UNITS = ("ns", "us", "ms")
_MAX_DECIMAL_DIGITS = 38
#: The casts from one family of types to another that preserve a value's meaning. Any cast to text does too.
_SAFE_FAMILY_CHANGES = (("boolean", "number"), ("text", "bytes"))


def list_candidate_types(stored_types: Collection[pa.DataType]) -> list[pa.DataType]:
    """Return the types that might hold a column whose files store it as ``stored_types``, the best type first.

    A single candidate holds the column whatever the values are. Several candidates must be checked against the values.
    """
    if len(stored_types) == 1:
        return list(stored_types)

    dtypes = sorted({strip_dictionary(dtype) for dtype in stored_types} - {pa.null()}, key=str)
    text_type = pa.large_string() if pa.large_string() in dtypes else pa.string()
    if all(map(is_text, dtypes)):
        return [text_type]
    if len(dtypes) == 1:
        return dtypes

    candidates = _promote(dtypes)
    # A file in which the column is all null may have any type, so each family of types gets its own chance.
    for family in dict.fromkeys(map(_get_family, dtypes)):
        candidates += _list_family_candidates(family, [dtype for dtype in dtypes if _get_family(dtype) == family])
    return list(dict.fromkeys([*candidates, text_type]))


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
    """Return whether ``dtype`` can hold every value without changing its meaning."""
    values = _replace_nan(_decode(values))
    if values.type == dtype or values.null_count == len(values):
        return True
    if not _preserves_meaning(values.type, dtype):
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


def strip_dictionary(dtype: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, and any other type as it is."""
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def _list_family_candidates(family: str, dtypes: list[pa.DataType]) -> list[pa.DataType]:
    """Return the types that might hold all of ``dtypes``, which belong to one family, the best type first."""
    if family == "text":
        return []  # Text is the last resort, after the candidates of all other families.

    candidates = _promote(dtypes) + dtypes
    if family == "number":
        scale = max(dtype.scale if types.is_decimal(dtype) else 0 for dtype in dtypes)
        candidates += [*_WIDE_NUMBERS, pa.decimal128(_MAX_DECIMAL_DIGITS, scale)]
    elif family == "local time":
        candidates += [pa.timestamp(unit) for unit in _TIME_UNITS]
    elif family == "instant":
        candidates += [pa.timestamp(unit, "UTC") for unit in _TIME_UNITS]
    return candidates


def _preserves_meaning(source: pa.DataType, target: pa.DataType) -> bool:
    """Rule out the casts that Arrow allows wrongly, such as number to timestamp, "007" to 7, or local time to UTC."""
    source_family, target_family = _get_family(source), _get_family(target)
    return source_family == target_family or is_text(target) or (source_family, target_family) in _SAFE_FAMILY_CHANGES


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
    """Return a list with Arrow's common type, if there is one. That type may be too narrow for some values."""
    schemas = [pa.schema({"column": dtype}) for dtype in dtypes]
    try:
        return [pa.unify_schemas(schemas, promote_options="permissive").field(0).type]
    except pa.ArrowException:
        return []


def _get_family(dtype: pa.DataType) -> str:
    """Return the name of the type's family: the group of types within which a cast preserves a value's meaning."""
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
    for family, predicates in families.items():
        if any(predicate(dtype) for predicate in predicates):
            return family
    return str(dtype)
