"""Validating scikit-learn's X and y, and turning them into a `Dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from daskgbm.data.core.collection import Collection, is_lazy
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.training.prepared import Prepared

#: The entry of XGBoost's ``feature_types`` for a categorical feature.
_CATEGORICAL = "c"


def is_streamed(rows: Any) -> bool:
    """Return whether the rows are a `Dataset` or a Dask collection, and so need not fit in this process's memory."""
    return isinstance(rows, Dataset) or is_lazy(rows)


def is_on_host(column: Any) -> bool:
    """Return whether a column is values in this process's memory, and not a name, a Dask collection or on a GPU."""
    return not (column is None or isinstance(column, str) or is_lazy(column) or _is_on_gpu(column))


def checked(estimator: Any, rows: Any, *, reset: bool) -> Any:
    """Return X, validated by scikit-learn's rules if X is an array in memory.

    A frame is returned as it is: its columns are matched by name, and may hold text and dates. With ``reset``, the
    estimator records the array's width. Otherwise the array must have the recorded width.
    """
    if isinstance(rows, Prepared):
        raise InputError("Prepared data is for daskgbm.train. Give an estimator the Dataset.")
    if is_streamed(rows) or hasattr(rows, "columns") or _is_on_gpu(rows):
        return rows
    return validate_data(estimator, rows, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")


def labels_of(estimator: Any, y: Any, *, classes: bool, several: bool) -> Any:
    """Return the validated labels. Labels in memory lose their index, because scikit-learn matches rows by position.

    Args:
        estimator: The estimator that an error names.
        y: The labels.
        classes: Whether the labels must be classes, and may therefore be text.
        several: Whether the labels may have a column for each of several targets.
    """
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if is_lazy(y) or _is_on_gpu(y):
        return y

    labels = check_array(y, ensure_2d=False, dtype=None if classes else "numeric", input_name="y")
    has_several_targets = several and labels.ndim == 2 and labels.shape[1] > 1
    if not has_several_targets:
        labels = column_or_1d(labels, warn=not several)
    if classes:
        check_classification_targets(labels)
    return labels


def dataset_of(rows: Any, options: Mapping[str, Any] | None = None, /, **columns: Any) -> Dataset:
    """Return a `Dataset` of the rows, with ``columns`` such as the label, and with other ``options`` of `Dataset`."""
    arguments = {name: _convert_column(values) for name, values in columns.items() if values is not None}
    arguments.update(options or {})
    if not isinstance(rows, Dataset):
        return Dataset(rows, **arguments)
    if arguments:
        raise InputError(f"A Dataset names its own {next(iter(arguments))}, so give none beside it.")
    return rows


def reading_options(rows: Any, missing: float | None, feature_types: Sequence[str] | None, qid: Any) -> dict[str, Any]:
    """Translate XGBoost's ``missing`` and ``feature_types`` into arguments of `Dataset`."""
    options: dict[str, Any] = {}
    if missing is not None and missing == missing:  # Only NaN differs from itself, and NaN is always missing.
        options["missing"] = missing
    if feature_types is not None and _CATEGORICAL in feature_types:
        options["categorical"] = _find_categorical_columns(rows, feature_types, qid)
    return options


def number_queries(group: Any, qid: Any) -> Any:
    """Return each row's query id, from either the size of each query (``group``) or the ids themselves."""
    if group is None:
        return qid
    if qid is not None:
        raise InputError("Give either the sizes of the queries (`group=`) or each row's query (`qid=`), not both.")
    sizes = np.asarray(group, np.int64)
    return np.repeat(np.arange(len(sizes)), sizes)


def repeat_query_weights(weights: Any, qid: Any) -> Any:
    """Return a weight for each row, as a `Dataset` needs, if ``weights`` has one for each query, as in XGBoost.

    Any other weights are returned as they are, and so are weights whose rows or queries are not in memory.
    """
    if not (is_on_host(weights) and is_on_host(qid)):
        return weights
    query_ids = np.asarray(qid)
    query_starts = np.flatnonzero(np.r_[True, query_ids[1:] != query_ids[:-1]])
    if len(np.asarray(weights)) != len(query_starts):
        return weights
    return np.repeat(np.asarray(weights), np.diff(query_starts, append=len(query_ids)))


def _find_categorical_columns(rows: Any, feature_types: Sequence[str], qid: Any) -> list[str]:
    if isinstance(rows, Dataset):
        raise InputError("A Dataset names its own categorical columns, so give no `feature_types=` beside it.")

    qid_column = qid if isinstance(qid, str) else None
    features = [name for name in Collection.from_inputs(rows, None).columns if name != qid_column]
    if len(feature_types) != len(features):
        raise InputError(f"There are {len(feature_types):,} feature_types for {len(features):,} dense columns.")
    return [name for name, feature_type in zip(features, feature_types, strict=True) if feature_type == _CATEGORICAL]


def _convert_column(column: Any) -> Any:
    """Return values in memory as an array, because a `Dataset` would take a list for the names of columns."""
    return np.asarray(column) if is_on_host(column) and not isinstance(column, Mapping) else column


def _is_on_gpu(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")
