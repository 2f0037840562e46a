"""The objectives that the tier supports: their gradients and predictions, for a page of rows on the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xgboost
from numpy.typing import NDArray

from daskgbm.array_module import Array, array_module
from daskgbm.xgb.params import BoosterParams

Floats = NDArray[np.float32]
_LEAST_HESSIAN = np.float32(1e-16)
#: XGBoost 3.5 replaced several hessians with bounds that keep a step from overshooting. A learning rate is to mean
#: the same as in the exact tiers.
_BOUNDED = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)


class Page(NamedTuple):
    """Some rows of a dataset. The arrays are on the device."""

    number: int
    #: A row for each output.
    margins: Floats
    labels: Floats
    weights: Floats | None


def _identity(margins: Array) -> Array:
    return margins


def _exp(margins: Array) -> Array:
    return array_module(margins).exp(margins)


def _sigmoid(margins: Array) -> Array:
    arrays = array_module(margins)
    return 1 / (1 + arrays.exp(arrays.minimum(-margins, 88)))


def _softmax(margins: Array) -> Array:
    powers = _exp(margins - margins.max(axis=0))
    return powers / powers.sum(axis=0)


def _squared(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    return predicted - labels, array_module(predicted).ones_like(predicted)


def _logistic(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    return predicted - labels, array_module(predicted).maximum(predicted * (1 - predicted), _LEAST_HESSIAN)


def _multinomial(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    arrays = array_module(predicted)
    is_class = arrays.arange(len(predicted), dtype=np.float32)[:, None] == labels
    first = predicted - is_class
    return first, arrays.maximum(abs(first) if _BOUNDED else 2 * predicted * (1 - predicted), _LEAST_HESSIAN)


def _poisson(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    if _BOUNDED:
        return _of_power(1, predicted, labels)
    return predicted - labels, predicted * math.exp(loss.number("max_delta_step", 0.7))


def _gamma(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    return _of_power(2, predicted, labels)


def _tweedie(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    return _of_power(loss.number("tweedie_variance_power", 1.5), predicted, labels)


def _of_power(power: float, predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    scale, share = predicted ** (1 - power), power / 3 if _BOUNDED else power - 1
    return scale * (predicted - labels), scale * ((1 - share) * predicted + share * labels)


def _huber(loss: "Loss", predicted: Floats, labels: Floats) -> tuple[Floats, Floats]:
    arrays = array_module(predicted)
    root = arrays.sqrt(1 + arrays.square((predicted - labels) / loss.number("huber_slope", 1)))
    return (predicted - labels) / root, 1 / root ** (1 if _BOUNDED else 3)


class _Objective(NamedTuple):
    predict: Callable[[Floats], Floats]
    derive: Callable[["Loss", Floats, Floats], tuple[Floats, Floats]]
    #: Whether XGBoost applies ``scale_pos_weight``, which from 3.5 only the logistic losses do.
    scales_ones: bool = False


OBJECTIVES = {
    "reg:squarederror": _Objective(_identity, _squared, not _BOUNDED),
    "reg:pseudohubererror": _Objective(_identity, _huber),
    "reg:gamma": _Objective(_exp, _gamma, not _BOUNDED),
    "reg:tweedie": _Objective(_exp, _tweedie),
    "count:poisson": _Objective(_exp, _poisson),
    "reg:logistic": _Objective(_sigmoid, _logistic, True),
    "binary:logistic": _Objective(_sigmoid, _logistic, True),
    "multi:softprob": _Objective(_softmax, _multinomial),
    "multi:softmax": _Objective(_softmax, _multinomial),
}


@dataclass(frozen=True)
class Loss:
    params: BoosterParams

    def number(self, name: str, default: float) -> float:
        return float(self.params.values.get(name, default))

    def predictions(self, page: Page) -> Floats:
        """For several classes, their probabilities."""
        return OBJECTIVES[self.params.objective].predict(page.margins)

    def gradients(self, page: Page) -> tuple[Floats, Floats]:
        """The first and second derivatives, weighted."""
        objective, weights = OBJECTIVES[self.params.objective], page.weights
        first, second = objective.derive(self, self.predictions(page), page.labels)
        if objective.scales_ones and (scale := self.number("scale_pos_weight", 1)) != 1:
            scales = array_module(first).where(page.labels == 1, np.float32(scale), np.float32(1))
            weights = scales if weights is None else scales * weights
        return (first, second) if weights is None else (first * weights, second * weights)
