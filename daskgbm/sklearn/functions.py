"""Objectives and metrics in scikit-learn's form, ``f(y_true, y_pred)``, as functions of predictions and a matrix."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import xgboost
from xgboost.sklearn import ltr_metric_decorator

from daskgbm.errors import InputError
from daskgbm.training.config.hooks import Function


@dataclass(frozen=True)
class SplitParams:
    """An estimator's booster parameters, with the user's functions taken out of them."""

    params: list[tuple[str, Any]]
    objective: Function | None
    metric: Function | None


def split_functions(params: Iterable[tuple[str, Any]], *, by_query: bool) -> SplitParams:
    """With ``by_query``, a metric is called for each query, and its values are averaged."""
    plain: list[tuple[str, Any]] = []
    objective, metrics = None, []
    for name, value in params:
        if name == "objective" and callable(value):
            if by_query:
                raise InputError("A ranker takes no function as its objective. Use daskgbm.train with obj=.")
            objective = partial(_call_with_labels, value)
        elif name == "eval_metric":
            listed = value if isinstance(value, list | tuple) else [value]
            metrics += [metric for metric in listed if callable(metric)]
            if names := [metric for metric in listed if not callable(metric)]:
                plain.append((name, names if listed is value else value))
        else:
            plain.append((name, value))
    return SplitParams(plain, objective, partial(_compute_metrics, metrics, by_query) if metrics else None)


def _call_with_labels(function: Callable[..., Any], predictions: Any, matrix: xgboost.DMatrix) -> Any:
    labels, weights = matrix.get_label(), matrix.get_weight()
    if labels.size > matrix.num_row():
        labels = labels.reshape(matrix.num_row(), -1)
    return function(labels, predictions, sample_weight=weights) if weights.size else function(labels, predictions)


def _compute_metrics(
    metrics: Sequence[Callable[..., Any]], by_query: bool, predictions: Any, matrix: xgboost.DMatrix
) -> list[tuple[str, float]]:
    if by_query:
        return [ltr_metric_decorator(metric, n_jobs=1)(predictions, matrix) for metric in metrics]
    return [(metric.__name__, _call_with_labels(metric, predictions, matrix)) for metric in metrics]
