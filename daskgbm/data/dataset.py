"""The user's description of a table."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import pyarrow as pa

from daskgbm.arguments import require_positive_int
from daskgbm.data.core.collection import Collection, is_collection, is_lazy
from daskgbm.data.core.selection import Selection
from daskgbm.data.core.spec import MOST_DECLARED_LEVELS, DatasetSpec, TextOptions
from daskgbm.data.dmatrix_arguments import check_unused_arguments, find_categorical
from daskgbm.data.filtering.sql import parse_condition
from daskgbm.data.formats.parquet_pandas_index import find_index_columns
from daskgbm.data.formats.registry import FORMATS
from daskgbm.errors import InputError
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.views.pages import render_html

_ARROW_TABLES = (pa.Table, pa.RecordBatch)
Name = str | int
#: A column's name or, beside a frame or an array, its values.
Column = Any


class Dataset:
    """A table in files, in a Dask collection or in memory. Creating one reads and computes nothing.

    Args:
        data: A Parquet, CSV or LIBSVM file, folder or glob, or a list of them, which only the workers need to reach.
            Or a Dask DataFrame or Array, dask-cudf, or a pandas, Polars, Arrow, NumPy or SciPy table.
        label: The column to predict, or several. Rows where it is missing are left out of training. Beside a frame
            or an array, this and the next five may be the values themselves, which correspond to rows by position.
        weight: Row weights. For ranking, the rows of a query have the same.
        base_margin: Each row's starting margin: a column for each of the model's outputs.
        qid: Each row's query. A query's rows must be next to each other.
        label_lower_bound, label_upper_bound: The label of ``survival:aft``.
        features: The columns to learn from. By default, all that have no other role.
        exclude: Columns to leave out of the features.
        categorical: Columns to take as categories, whatever their type.
        max_categories: Keep so many of each categorical feature's most frequent levels. The rest are missing.
        where: Take only the rows that match this SQL condition on any columns: ``"month < 11 AND origin != 'EWR'"``.
        limit_rows: Take only about so many rows, from all over the table. They are counted before ``where``.
        feature_names: Names for the columns of an array.
        feature_weights: Each feature's chance in column sampling: in their order, or by name with 1 for the rest.
        missing: A feature value that means missing, besides NaN.
        format: ``"parquet"``, ``"csv"`` or ``"libsvm"``. By default each file's first bytes decide.
        storage_options: Passed to fsspec.
        delimiter: The CSV separator. By default it is detected.
        header: Whether CSV files name their columns. By default it is detected.
        na_values: CSV cells that mean missing, besides those that pandas knows. Numbers apply to any table.
        keep_default_na: ``False`` reads ``NA``, ``None`` and the other markers that pandas knows as text, so that
            only empty cells and ``na_values`` are missing. By default an eval set or a prediction follows training.
        decimal: The decimal mark in CSV numbers.
        date_format: The ``strptime`` format of CSV dates that are not ISO 8601.
        feature_types: As in XGBoost, a type for each feature of a frame or an array. ``"c"`` makes it categorical.
        enable_categorical, max_bin, ref, max_quantile_batches, silent, nthread: Accepted so that code written for
            XGBoost's matrices runs, and not used. Categories are always enabled, ``max_bin`` is a training
            parameter, and an eval set always has the training set's bins.
        group: Refused, as by ``DaskDMatrix``. Use ``qid``.
    """

    def __init__(
        self,
        data: Any,
        label: Column = None,
        *,
        weight: Column = None,
        base_margin: Column = None,
        qid: Column = None,
        label_lower_bound: Column = None,
        label_upper_bound: Column = None,
        features: Name | Iterable[Name] | None = None,
        exclude: Name | Iterable[Name] = (),
        categorical: Name | Iterable[Name] = (),
        max_categories: int | None = None,
        where: str | None = None,
        limit_rows: int | None = None,
        feature_names: Iterable[str] | None = None,
        feature_weights: Mapping[str, float] | Iterable[float] | None = None,
        missing: float | None = None,
        format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        na_values: str | float | Iterable[str | float] = (),
        keep_default_na: bool | None = None,
        decimal: str = ".",
        date_format: str | None = None,
        feature_types: str | Iterable[str] | None = None,
        enable_categorical: bool = True,
        max_bin: int | None = None,
        ref: "Dataset | None" = None,
        max_quantile_batches: int | None = None,
        silent: bool = False,
        nthread: int | None = None,
        group: Any = None,
    ) -> None:
        check_unused_arguments(group, max_bin)
        if format not in (None, *FORMATS):
            raise InputError(f"Unknown format {format!r}: use {', '.join(FORMATS)}.")
        if (label_lower_bound is None) != (label_upper_bound is None):
            raise InputError("label_lower_bound and label_upper_bound go together.")
        if (bounded := label_lower_bound is not None) and label is not None:
            raise InputError("Give either a label or its two bounds.")
        if max_categories is not None and require_positive_int(max_categories, "max_categories") > MOST_DECLARED_LEVELS:
            raise InputError(f"max_categories can be at most {MOST_DECLARED_LEVELS:,}.")
        limit = None if limit_rows is None else require_positive_int(limit_rows, "limit_rows")
        names = _Names(data, feature_names)
        bounds = {"label_lower_bound": label_lower_bound, "label_upper_bound": label_upper_bound}
        labels = tuple(filter(None, map(names.one, bounds.values(), bounds))) or names.several(label, "label")
        weight, margins, qid = (
            names.one(weight, "weight"),
            names.several(base_margin, "base_margin"),
            names.one(qid, "qid"),
        )
        collection = names.collection
        if keep_default_na not in (None, True, False):
            raise InputError(f"keep_default_na must be True or False, not {keep_default_na!r}.")
        text = TextOptions(delimiter, header, decimal=decimal, date_format=date_format, missing=_missing(missing))
        text = text.with_na_values(column_names(na_values), None if keep_default_na is None else bool(keep_default_na))
        self._spec = DatasetSpec(
            paths=_paths(data) if collection is None else (collection.title,),
            labels=labels,
            bounded=bounded,
            weight=weight,
            margins=margins,
            qid=qid,
            features=None if features is None else column_names(features),
            exclude=column_names(exclude),
            categorical=column_names(categorical),
            feature_weights=_feature_weights(feature_weights),
            max_categories=max_categories and int(max_categories),
            selection=Selection(None if where is None else parse_condition(where), limit=limit),
            format=format,
            text=text,
            storage_options=dict(storage_options or {}),
            collection=collection,
            named=collection is None or collection.named,
            width=0 if collection is None else collection.sparse_width,
            index_columns=find_index_columns(data.schema) if isinstance(data, _ARROW_TABLES) else frozenset(),
        )
        if feature_types is not None:
            self._spec = _with_feature_types(self._spec, feature_types)

    def __repr__(self) -> str:
        labels = self._spec.labels
        return (
            f"Dataset({self._spec.display_name!r}, label={labels[0] if len(labels) == 1 else list(labels) or None!r})"
        )

    def _repr_html_(self) -> str:
        spec, own = self._spec, self._spec.selection
        facts = {
            "data": spec.display_name,
            "label bounds" if spec.bounded else "label": spec.labels,
            "weight": spec.weight,
            "qid": spec.qid,
            "base margin": spec.margins,
            "features": "all other columns" if spec.features is None else spec.features,
            "exclude": spec.exclude,
            "categorical": spec.categorical,
            "max categories": spec.max_categories,
            "where": own.where and own.where.text,
            "limit rows": own.limit,
        }
        return render_html("dataset.html", facts={name: value for name, value in facts.items() if value})


class _Names:
    """Names the columns that have a role. Those given as values join the collection."""

    def __init__(self, data: Any, feature_names: Iterable[str] | None) -> None:
        self.collection: Collection | None = None
        if is_collection(data) and not _is_array_of_paths(data):
            self.collection = Collection.from_inputs(data, None if feature_names is None else list(feature_names))
        elif feature_names is not None:
            raise InputError("feature_names is for arrays. To choose among a file's columns, use features.")

    def several(self, given: Column, role: str) -> tuple[str, ...]:
        if given is None:
            return ()
        if self.collection is not None and self.collection.takes_as_values(given):
            own = self.collection.table.names
            self.collection, names = self.collection.beside(given, role)
            if self.collection.named and (leaked := [name for name in own if f"{name} (label)" in names]):
                warnings.warn(f"The label {leaked[0]!r} is also among the features.", stacklevel=3)
            return names
        listed = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(name, str | Integral) for name in listed):
            beside = "" if self.collection is None else f" or by a value for each row of {self.collection.title}"
            raise InputError(f"The {role} is given by a column's name{beside}, not as this {type(given).__name__}.")
        return column_names(listed)

    def one(self, given: Column, role: str) -> str | None:
        if len(names := self.several(given, role)) > 1:
            raise InputError(f"The {role} must be one column, not {len(names)}.")
        return names[0] if names else None


def get_spec(dataset: object, argument: str) -> DatasetSpec:
    if not isinstance(dataset, Dataset):
        raise InputError(f"{argument} must be a daskgbm.Dataset, not {type(dataset).__name__}.")
    return dataset._spec


def _with_feature_types(spec: DatasetSpec, feature_types: str | Iterable[str]) -> DatasetSpec:
    features = spec.features
    if spec.width:
        features = tuple(map(str, range(spec.width)))
    elif features is None and spec.collection is not None:
        others = {*spec.non_feature_columns, *spec.exclude, *spec.index_columns}
        features = tuple(name for name in spec.collection.table.names if name not in others)
    categorical = find_categorical(feature_types, features)
    return replace(spec, categorical=column_names([*spec.categorical, *categorical]))


def _is_array_of_paths(data: Any) -> bool:
    return getattr(data, "ndim", 0) == 1 and not is_lazy(data) and data.dtype.kind in "OU"


def _paths(data: Location | Iterable[Location]) -> tuple[str, ...]:
    listed = isinstance(data, Iterable) and not isinstance(data, str | Mapping)
    entries: list[Any] = list(data) if listed else [data]  # type: ignore[arg-type]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        hint = " It needs no client." * (type(data).__name__ == "Client")
        raise InputError(f"A Dataset takes paths, a frame or an array, not this {type(data).__name__}.{hint}")
    if not entries or "" in entries:
        raise InputError("No files: the Dataset was given an empty path or an empty list.")
    return tuple(absolute_location(entry) for entry in entries)


def _missing(value: Any) -> float | None:
    if value is not None and not isinstance(value, Real):
        raise InputError(f"missing must be a number, not {value!r}. For text, use na_values.")
    return None if value is None or math.isnan(value) else float(value)


def _feature_weights(given: Any) -> dict[str, float] | tuple[float, ...] | None:
    if given is None:
        return None
    given = given.compute() if hasattr(given, "compute") else given
    if hasattr(given, "to_dict") and all(isinstance(name, str) for name in given.index):  # A Series by name.
        given = given.to_dict()
    values: list[Any] = (
        [None] if isinstance(given, Real) else list(given.values() if isinstance(given, Mapping) else given)
    )
    if not all(isinstance(value, Real) and 0 <= float(value) < math.inf for value in values):
        raise InputError("feature_weights must be a number of 0 or more for each feature.")
    weights = tuple(map(float, values))
    return dict(zip(map(str, given), weights, strict=True)) if isinstance(given, Mapping) else weights


def column_names(names: str | float | Iterable[str | float]) -> tuple[str, ...]:
    listed = [names] if not isinstance(names, Iterable) or isinstance(names, str) else names
    return tuple(dict.fromkeys(str(name) for name in listed))
