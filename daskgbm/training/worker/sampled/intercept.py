"""Finding the intercept (``base_score``) that XGBoost would fit to all rows, without a matrix of all rows.

The intercept depends only on weighted sums of the labels. So the labels of all ranks are summarized as a few weighted
labels with the same sums, and XGBoost fits its intercept to those.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xgboost

from daskgbm.array_module import Array, array_module, sum_by_index, to_host
from daskgbm.training.worker.sampled.page_store import PageStore, RankResources
from daskgbm.training.worker.sampled.refit import Sums
from daskgbm.xgb import collective
from daskgbm.xgb.gradients import Page
from daskgbm.xgb.model_json import ModelJson, booster_to_json, get_forest
from daskgbm.xgb.params import BoosterParams


class _LabelSummary(NamedTuple):
    """A few weighted labels that give the same intercept as all rows."""

    labels: Sums
    weights: Sums


def fit_intercept(
    train_store: PageStore, params: BoosterParams, booster_params: Mapping[str, Any], resources: RankResources
) -> ModelJson:
    """Return a model with no trees and the intercept of all ranks' rows. This is a collective call."""
    outputs = params.trees.outputs
    summary = _summarize_classes(train_store, outputs) if outputs > 1 else _summarize_numbers(train_store)

    if params.objective == "reg:pseudohubererror":
        # The pseudo-Huber intercept cannot be computed from label sums, so the default is the labels' weighted mean.
        booster_params = {"base_score": np.average(summary.labels, weights=summary.weights), **booster_params}

    # The pool's threads are outside the communicator.
    return resources.pool.submit(_fit_to_summary, summary, booster_params, resources.bin_encoder.types).result()


def _summarize_classes(train_store: PageStore, class_count: int) -> _LabelSummary:
    """Return each class with its total weight."""

    def sum_page(page: Page) -> Sums:
        return to_host(sum_by_index(page.labels.astype(np.intp), _get_weights(page), class_count))

    weights = collective.allreduce_sum(sum(train_store.scan(sum_page), np.zeros(class_count)))
    return _LabelSummary(np.arange(class_count, dtype=np.float64), weights)


def _summarize_numbers(train_store: PageStore) -> _LabelSummary:
    """Return the mean of the labels other than 1, and the label 1, each with its total weight.

    The labels that are exactly 1 are kept apart, because ``scale_pos_weight`` applies only to them.
    """

    def sum_page(page: Page) -> Sums:
        weights = _get_weights(page)
        other_weights = weights * (page.labels != 1)
        terms = (other_weights, weights - other_weights, other_weights * page.labels)
        return np.array([float(term.sum()) for term in terms])

    sums = collective.allreduce_sum(sum(train_store.scan(sum_page), np.zeros(3)))
    weight_of_others, weight_of_ones, sum_of_others = sums
    mean_of_others = sum_of_others / weight_of_others if weight_of_others else 1
    return _LabelSummary(np.array([mean_of_others, 1]), np.array([weight_of_others, weight_of_ones]))


def _get_weights(page: Page) -> Array:
    """Return the rows' weights as float64."""
    if page.weights is None:
        return array_module(page.labels).ones(len(page.labels))
    return page.weights.astype(np.float64)


def _fit_to_summary(summary: _LabelSummary, booster_params: Mapping[str, Any], feature_types: list[str]) -> ModelJson:
    """Let XGBoost train one round on the summary, and drop the round's trees. Call this outside the communicator."""
    features = np.zeros((len(summary.labels), len(feature_types)), np.float32)
    labels = summary.labels.astype(np.float32)
    matrix = xgboost.DMatrix(features, labels, weight=summary.weights.astype(np.float32), nthread=1)
    document = booster_to_json(xgboost.train({**booster_params, "device": "cpu", "nthread": 1}, matrix, 1))

    get_forest(document)["trees"] = []
    document["learner"]["feature_types"] = feature_types
    # Before 3.5, XGBoost would assume that the intercept of a model without trees has yet to be fitted.
    document["learner"]["learner_model_param"]["boost_from_average"] = "0"
    return document
