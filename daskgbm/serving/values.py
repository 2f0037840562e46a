"""Raw values as a model's numbers: whole columns as training converts them, and single values by short cuts."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.convert import BadValue, clean_text, convert_values
from daskgbm.data.core.kinds import FALSE, TRUE, Kind, kind_of_type
from daskgbm.data.core.spec import TextOptions
from daskgbm.encoding.layout import Feature
from daskgbm.errors import InputError
from daskgbm.text import excerpt

WHERE = "the rows"
_ARROW_TEXT = frozenset([pa.string(), pa.large_string(), pa.string_view()])
_ARROW_PLAIN = frozenset([*_ARROW_TEXT, pa.bool_(), pa.date32(), pa.null()])
Encoder = Callable[[Any], float]
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII)


def column(values: pa.Array, name: str, kind: Kind, options: TextOptions) -> pa.Array:
    """Text that stands for a number, a boolean or a time is read as a CSV cell would be."""
    kind = Kind.NUMBER if kind is Kind.BOOLEAN else kind
    if kind is Kind.NUMBER and kind_of_type(values.type) is Kind.CATEGORY:
        with suppress(pa.ArrowException):  # Converting will say what is wrong with it.
            # A value must mean the same alone as beside any others.
            values = clean_text(values.cast(pa.string()), options.na_values)
            is_boolean = pc.is_in(values, pa.array([*TRUE, *FALSE]))
            if pc.any(is_boolean).as_py():
                booleans = convert_values(pc.if_else(is_boolean, values, None), kind, options)
                return pc.coalesce(booleans, column(pc.if_else(is_boolean, None, values), name, kind, options))
    try:
        return convert_values(values, kind, options)
    except BadValue as error:  # The advice is left out, because it is about the options of a Dataset.
        raise InputError(f"Column {name!r} of {WHERE} {error.problem}") from None


def converts_by_value(dtype: Any, options: TextOptions) -> bool:
    """Return whether the Python values of a pandas or Arrow column say all that converting the column needs.

    They do not for a period, a duration or an extension type, or for a float32 that is compared with a null marker.
    """
    if isinstance(dtype, pa.DataType):
        if pa.types.is_dictionary(dtype):
            return dtype.value_type in _ARROW_TEXT
        if pa.types.is_floating(dtype):
            return bool(dtype == pa.float64() or not options.na_numbers)
        return dtype in _ARROW_PLAIN or pa.types.is_integer(dtype) or pa.types.is_timestamp(dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return converts_by_value(dtype.pyarrow_dtype, options)
    if isinstance(dtype, pd.CategoricalDtype):
        return bool(dtype.categories.inferred_type == "string")
    if dtype.kind == "f":
        return dtype.type is np.float64 or not options.na_numbers
    return dtype.kind in "biuM" or isinstance(dtype, np.dtypes.ObjectDType | pd.StringDtype)


def list_values(values: Any) -> Sequence[Any]:
    """Return a column's values. Floats keep their width, in which they are compared with the null markers."""
    if isinstance(values, pd.Series | pd.Index):
        return list(values.array)
    values = values.to_arrow() if hasattr(values, "to_arrow") else values  # Polars.
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return list(values.to_numpy(False) if pa.types.is_floating(values.type) else values.to_pylist())
    return list(values)


def encoder(feature: Feature, options: TextOptions) -> Encoder:
    """Arrow takes a tenth of a millisecond for a column however short, so the usual values go round it."""
    if feature.kind is Kind.EMPTY:
        return lambda value: math.nan
    maker = {Kind.CATEGORY: _level, Kind.TIME: _time}.get(feature.kind, _number)
    quick = maker(feature, options)

    def encode(value: Any) -> float:
        if isinstance(value, np.ndarray) and not value.ndim:
            value = None if value is np.ma.masked else value[()]
        if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value):
            return math.nan
        return _by_arrow(value, feature, options) if (found := quick(value)) is None else found

    return encode


def _by_arrow(value: Any, feature: Feature, options: TextOptions) -> float:
    try:
        values = _as_array(value, feature)
    except (pa.ArrowException, TypeError, OverflowError, ValueError):
        raise InputError(
            f"Column {feature.name!r} of {WHERE} holds {excerpt(value)}, which is no plain value."
        ) from None
    values = column(values, feature.name, feature.kind, options)
    found = (feature.codes(values) if feature.kind is Kind.CATEGORY else values)[0].as_py()
    return math.nan if found is None else float(found)


def _as_array(value: Any, feature: Feature) -> pa.Array:
    """Return the Arrow column that a pandas column of this value would become."""
    has_text_categories = feature.kind is Kind.CATEGORY and not feature.integer_levels
    if isinstance(value, pd.Interval):
        # pandas turns the whole bounds of pandas.cut into floats when the column has missing values.
        value = str(value) if str(value) in feature.levels else re.sub(r"\.0\b", "", str(value))
    elif isinstance(value, pd.Period):
        value = str(value) if has_text_categories else value.ordinal
    elif isinstance(value, np.datetime64 | np.timedelta64 | pd.Timestamp | pd.Timedelta):
        return pa.array(pd.Series([value]))  # A list would lose the unit.
    elif isinstance(value, int) and value >= 2**63:
        value = np.uint64(value)
    return pa.array([value], from_pandas=True)


def _number(feature: Feature, options: TextOptions) -> Callable[[Any], float | None]:
    marks = {np.float32(mark) for mark in (*options.na_numbers, options.missing) if mark is not None}

    def quick(value: Any) -> float | None:
        if isinstance(value, str):
            if value in options.na_values:
                return math.nan
            value = float(value) if _PLAIN_NUMBER.fullmatch(value) else None
        plain = isinstance(value, float | int | np.floating | np.integer | np.bool_)
        if not plain or isinstance(value, np.timedelta64) or not -(2**53) < value < 2**53:
            return None
        return None if marks and np.float32(value) in marks else float(value)

    return quick


def _level(feature: Feature, options: TextOptions) -> Callable[[Any], float | None]:
    codes = {level: float(code) for code, level in enumerate(feature.levels)}

    def quick(value: Any) -> float | None:
        if isinstance(value, str):
            code = codes.get(value)
            code = feature.code_by_spelling(value) if code is None else code
            return math.nan if code is None else code
        return codes.get(str(value), math.nan) if type(value) is int else None

    return quick


def _time(feature: Feature, options: TextOptions) -> Callable[[Any], float | None]:
    def quick(value: Any) -> float | None:
        if isinstance(value, str) and options.date_format is None and _PLAIN_TIME.fullmatch(value):
            with suppress(ValueError):
                value = datetime.fromisoformat(value)
        if type(value) is date:
            return float((value - _EPOCH.date()).days)
        if isinstance(value, pd.Timestamp):
            value = None if value.nanosecond or not 1 < value.year < 9999 else value.to_pydatetime()
        if not isinstance(value, datetime):
            return None
        return float(((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND) / 86_400e6

    return quick
