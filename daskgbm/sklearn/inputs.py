"""scikit-learn's X and y as a `Dataset`."""

from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from daskgbm.data.collection import is_lazy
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


def dataset_of(rows: Any, **columns: Any) -> Dataset:
    given = {name: _values(own) for name, own in columns.items() if own is not None}
    if not isinstance(rows, Dataset):
        return Dataset(rows, **given)
    if given:
        raise InputError(f"A Dataset names its own {next(iter(given))}, so give none beside it.")
    return rows


def _values(column: Any) -> Any:
    """A list would be taken for names."""
    as_it_is = isinstance(column, str) or is_lazy(column) or hasattr(column, "__cuda_array_interface__")
    return column if as_it_is else np.asarray(column)
