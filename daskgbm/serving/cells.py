"""Raw values as a model's numbers: whole columns as training converts them, and single values by short cuts."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.convert import converted
from daskgbm.data.kinds import FALSE, TRUE, Kind, kind_of_type
from daskgbm.data.layout import Feature
from daskgbm.data.spec import TextOptions
from daskgbm.errors import InputError, excerpt

WHERE = "the rows"
Encoder = Callable[[Any], float]
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII)


def column(values: pa.Array, name: str, kind: Kind, options: TextOptions) -> pa.Array:
    """Text that stands for a number, a boolean or a time is read as a CSV cell would be."""
    kind = Kind.NUMBER if kind is Kind.BOOLEAN else kind
    if kind is not Kind.CATEGORY and kind_of_type(values.type) is Kind.CATEGORY:
        with suppress(pa.ArrowException):  # Converting will say what is wrong with it.
            values = pc.utf8_trim_whitespace(values.cast(pa.string()))
            values = pc.if_else(pc.is_in(values, pa.array(options.na_values)), None, values)
            if kind is Kind.NUMBER and pc.any(pc.is_in(values, pa.array([*TRUE, *FALSE]))).as_py():
                values = converted(values, Kind.BOOLEAN, options, name, WHERE)
    try:
        return converted(values, kind, options, name, WHERE)
    except InputError as error:  # Its advice is on the options of training.
        raise InputError(re.sub(r"(?<=\.) [^.]*--.*", "", str(error))) from None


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
        plain = pd.Timestamp(value) if isinstance(value, np.datetime64) else value
        values = pa.array([str(plain) if isinstance(plain, pd.Interval | pd.Period) else plain], from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError, ValueError):
        raise InputError(
            f"Column {feature.name!r} of {WHERE} holds {excerpt(value)}, which is no plain value."
        ) from None
    values = column(values, feature.name, feature.kind, options)
    found = (feature.codes(values) if feature.kind is Kind.CATEGORY else values)[0].as_py()
    return math.nan if found is None else float(found)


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
            code = codes.get(value.removesuffix(".0") if feature.integer_levels else value)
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
