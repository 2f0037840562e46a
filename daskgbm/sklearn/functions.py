"""Adapting objectives and metrics in scikit-learn's form, ``f(y_true, y_pred)``, to XGBoost's ``f(preds, matrix)``."""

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
    #: The ``obj`` argument of `daskgbm.train`.
    objective: Function | None
    #: The ``custom_metric`` argument of `daskgbm.train`, which computes all of the user's metrics.
    metric: Function | None


def split_functions(params: Iterable[tuple[str, Any]], *, by_query: bool) -> SplitParams:
    """Take the functions out of the parameters ``objective`` and ``eval_metric``.

    With ``by_query``, which is for a ranker, a metric is called for each query and its values are averaged.
    """
    booster_params: list[tuple[str, Any]] = []
    objective = None
    metric_functions = []
    for name, value in params:
        if name == "objective" and callable(value):
            if by_query:
                raise InputError("A ranker takes no function as its objective. Use daskgbm.train with `obj=`.")
            objective = partial(_call_with_labels, value)
        elif name == "eval_metric" and isinstance(value, list | tuple):
            metric_functions += [metric for metric in value if callable(metric)]
            if metric_names := [metric for metric in value if not callable(metric)]:
                booster_params.append((name, metric_names))
        elif name == "eval_metric" and callable(value):
            metric_functions.append(value)
        else:
            booster_params.append((name, value))

    custom_metric = partial(_compute_metrics, metric_functions, by_query) if metric_functions else None
    return SplitParams(booster_params, objective, custom_metric)


def _call_with_labels(function: Callable[..., Any], predictions: Any, matrix: xgboost.DMatrix) -> Any:
    labels = matrix.get_label()
    if labels.size > matrix.num_row():  # XGBoost flattens the labels of several targets.
        labels = labels.reshape(matrix.num_row(), -1)

    weights = matrix.get_weight()
    if weights.size:
        return function(labels, predictions, sample_weight=weights)
    return function(labels, predictions)


def _compute_metrics(
    metrics: Sequence[Callable[..., Any]], by_query: bool, predictions: Any, matrix: xgboost.DMatrix
) -> list[tuple[str, float]]:
    if by_query:
        return [ltr_metric_decorator(metric, n_jobs=1)(predictions, matrix) for metric in metrics]
    return [(metric.__name__, _call_with_labels(metric, predictions, matrix)) for metric in metrics]
