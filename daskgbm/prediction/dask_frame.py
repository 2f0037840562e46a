"""Predictions as a lazy Dask DataFrame."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from daskgbm.prediction.from_files import PredictJob, PredictTask


def lazy_frame(scoring: PredictJob) -> dd.DataFrame:
    model = dask.delayed(scoring.model, traverse=False)
    partitions = [
        dask.delayed(partial(_partition, part, scoring.schema), name="daskgbm-predict")(model) for part in scoring.parts
    ]
    return frame_from_tasks(partitions, as_frame(scoring.schema.empty_table()))


def frame_from_tasks(tasks: Sequence[Any], meta: pd.DataFrame) -> dd.DataFrame:
    """Return a Dask DataFrame that has one delayed task for each partition."""
    # With verify_meta=False, Dask makes each partition an alias of itself, which breaks any conversion to an array.
    frame: dd.DataFrame = dd.from_delayed(tasks, meta=meta, verify_meta=True)
    return frame


def _partition(part: PredictTask, schema: pa.Schema, model: bytes) -> pd.DataFrame:
    return as_frame(pa.concat_tables([schema.empty_table(), *part.tables(model)]))


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Every partition gets the same dtypes, whichever levels and nulls it happens to hold."""
    plain = [column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column for column in table]
    return pa.table(plain, names=table.column_names).to_pandas(types_mapper=_nullable)


def _nullable(dtype: pa.DataType) -> Any:
    if pa.types.is_integer(dtype):
        return pd.api.types.pandas_dtype(str(dtype).replace("u", "U").replace("int", "Int"))
    if pa.types.is_nested(dtype) or pa.types.is_fixed_size_binary(dtype):
        return pd.ArrowDtype(dtype)  # Dask turns a column of objects into text, which these values do not survive.
    return pd.BooleanDtype() if pa.types.is_boolean(dtype) else None
