"""scikit-learn's X and y as a `Dataset`."""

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


def is_streamed(rows: Any) -> bool:
    return isinstance(rows, Dataset) or is_lazy(rows)


def checked(estimator: Any, rows: Any, *, reset: bool) -> Any:
    """Arrays are held to scikit-learn's rules. Frames go by their names, and may hold text and dates."""
    if isinstance(rows, Prepared):
        raise InputError("Prepared data is for daskgbm.train. Give an estimator the Dataset.")
    if is_streamed(rows) or hasattr(rows, "columns") or hasattr(rows, "__cuda_array_interface__"):
        return rows
    return validate_data(estimator, rows, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")


def labels_of(estimator: Any, y: Any, *, classes: bool, several: bool) -> Any:
    """Without an index: scikit-learn goes by position."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    if is_lazy(y) or hasattr(y, "__cuda_array_interface__"):
        return y
    values = check_array(y, ensure_2d=False, dtype=None if classes else "numeric", input_name="y")
    values = values if several and values.ndim == 2 and values.shape[1] > 1 else column_or_1d(values, warn=not several)
    if classes:
        check_classification_targets(values)
    return values


def dataset_of(rows: Any, options: Mapping[str, Any] | None = None, /, **columns: Any) -> Dataset:
    """Return the rows with their ``columns``, such as the label, and with other ``options`` of `Dataset`."""
    given = {name: _values(values) for name, values in columns.items() if values is not None} | dict(options or {})
    if not isinstance(rows, Dataset):
        return Dataset(rows, **given)
    if given:
        raise InputError(f"A Dataset names its own {next(iter(given))}, so give none beside it.")
    return rows


def reading_options(rows: Any, missing: float | None, feature_types: Sequence[str] | None, qid: Any) -> dict[str, Any]:
    """Translate XGBoost's ``missing`` and ``feature_types`` into arguments of `Dataset`."""
    options: dict[str, Any] = {}
    if missing is not None and missing == missing:  # NaN is always missing.
        options["missing"] = missing
    if feature_types is None or "c" not in feature_types:
        return options
    if isinstance(rows, Dataset):
        raise InputError("A Dataset names its own categorical columns, so give no feature_types beside it.")
    names = [name for name in Collection.from_inputs(rows, None).columns if not (isinstance(qid, str) and name == qid)]
    if len(feature_types) != len(names):
        raise InputError(f"There are {len(feature_types):,} feature_types for {len(names):,} dense columns.")
    return options | {"categorical": [name for name, kind in zip(names, feature_types, strict=True) if kind == "c"]}


def number_queries(group: Any, qid: Any) -> Any:
    """Return each row's query, from either the size of each query or the queries themselves."""
    if group is None:
        return qid
    if qid is not None:
        raise InputError("Give either the sizes of the queries (group) or each row's query (qid), not both.")
    sizes = np.asarray(group, np.int64)
    return np.repeat(np.arange(len(sizes)), sizes)


def repeat_query_weights(weights: Any, qid: Any) -> Any:
    """XGBoost's ranker takes a weight for each query, and a `Dataset` takes one for each row."""
    if any(column is None or not _is_on_host(column) for column in (weights, qid)):
        return weights
    queries = np.asarray(qid)
    starts = np.flatnonzero(np.r_[True, queries[1:] != queries[:-1]])
    if len(np.asarray(weights)) != len(starts):
        return weights
    return np.repeat(np.asarray(weights), np.diff(starts, append=len(queries)))


def _values(column: Any) -> Any:
    """A list would be taken for names."""
    return np.asarray(column) if _is_on_host(column) and not isinstance(column, Mapping) else column


def _is_on_host(column: Any) -> bool:
    """Return whether a column is values in this process's memory, and not a name, a Dask collection or on a GPU."""
    return not (isinstance(column, str) or is_lazy(column) or hasattr(column, "__cuda_array_interface__"))
