"""XGBoost's objectives in NumPy or CuPy, for the sampled tier, which computes gradients one page of rows at a time.

To support another objective in that tier, add it to `OBJECTIVES`. Its formulas must be XGBoost's own, so that a sample
of all rows grows the trees of the exact tiers (tests/training/worker/sampled/test_whole_sample.py).
"""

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

_MIN_HESSIAN = np.float32(1e-16)
#: The exponential of a larger number overflows float32.
_MAX_EXPONENT = 88
#: XGBoost 3.5 replaced several hessians with bounds that keep a step from overshooting. The formulas here follow the
#: installed version, so that a learning rate means the same as in the exact tiers.
_SINCE_XGBOOST_3_5 = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)


class Page(NamedTuple):
    """Some consecutive rows of a dataset, without their features. The arrays are on the device."""

    number: int
    #: The shape is (outputs, rows).
    margins: Floats
    labels: Floats
    weights: Floats | None


class Derivatives(NamedTuple):
    """The first and second derivatives of the loss with respect to the margins. Both have the shape of the margins."""

    grad: Floats
    hess: Floats


@dataclass(frozen=True)
class Loss:
    """The objective that ``params`` names, which must be one of `OBJECTIVES`."""

    params: BoosterParams

    def get_param(self, name: str, default: float) -> float:
        return float(self.params.values.get(name, default))

    def predict(self, page: Page) -> Floats:
        """Return the predictions for the page's margins. With several classes, these are the probabilities."""
        return OBJECTIVES[self.params.objective].transform(page.margins)

    def compute_derivatives(self, page: Page) -> Derivatives:
        """Return the gradients and hessians of the page's rows, multiplied by the rows' weights."""
        objective = OBJECTIVES[self.params.objective]
        grad, hess = objective.differentiate(self, self.predict(page), page.labels)

        weights = page.weights
        if objective.uses_scale_pos_weight and (scale := self.get_param("scale_pos_weight", 1)) != 1:
            scales = array_module(grad).where(page.labels == 1, np.float32(scale), np.float32(1))
            weights = scales if weights is None else scales * weights

        if weights is None:
            return Derivatives(grad, hess)
        return Derivatives(grad * weights, hess * weights)


def _identity(margins: Array) -> Array:
    return margins


def _exp(margins: Array) -> Array:
    return array_module(margins).exp(margins)


def _sigmoid(margins: Array) -> Array:
    arrays = array_module(margins)
    return 1 / (1 + arrays.exp(arrays.minimum(-margins, _MAX_EXPONENT)))


def _softmax(margins: Array) -> Array:
    powers = _exp(margins - margins.max(axis=0))
    return powers / powers.sum(axis=0)


def _differentiate_squared_error(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    return Derivatives(predicted - labels, array_module(predicted).ones_like(predicted))


def _differentiate_logistic(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    return Derivatives(predicted - labels, array_module(predicted).maximum(predicted * (1 - predicted), _MIN_HESSIAN))


def _differentiate_multinomial(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    arrays = array_module(predicted)
    is_class = arrays.arange(len(predicted), dtype=np.float32)[:, None] == labels
    grad = predicted - is_class
    hess = abs(grad) if _SINCE_XGBOOST_3_5 else 2 * predicted * (1 - predicted)
    return Derivatives(grad, arrays.maximum(hess, _MIN_HESSIAN))


def _differentiate_poisson(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    if _SINCE_XGBOOST_3_5:
        return _differentiate_tweedie_family(1, predicted, labels)
    return Derivatives(predicted - labels, predicted * math.exp(loss.get_param("max_delta_step", 0.7)))


def _differentiate_gamma(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    return _differentiate_tweedie_family(2, predicted, labels)


def _differentiate_tweedie(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    return _differentiate_tweedie_family(loss.get_param("tweedie_variance_power", 1.5), predicted, labels)


def _differentiate_tweedie_family(variance_power: float, predicted: Floats, labels: Floats) -> Derivatives:
    """Differentiate the Tweedie loss, which is the Poisson loss at a power of 1 and the gamma loss at 2."""
    scale = predicted ** (1 - variance_power)
    label_share = variance_power / 3 if _SINCE_XGBOOST_3_5 else variance_power - 1
    return Derivatives(scale * (predicted - labels), scale * ((1 - label_share) * predicted + label_share * labels))


def _differentiate_pseudo_huber(loss: Loss, predicted: Floats, labels: Floats) -> Derivatives:
    arrays = array_module(predicted)
    root = arrays.sqrt(1 + arrays.square((predicted - labels) / loss.get_param("huber_slope", 1)))
    hess_power = 1 if _SINCE_XGBOOST_3_5 else 3
    return Derivatives((predicted - labels) / root, 1 / root**hess_power)


class _Objective(NamedTuple):
    """The formulas of one objective."""

    #: Turns margins into predictions.
    transform: Callable[[Floats], Floats]
    #: Returns the unweighted derivatives for some predictions and their labels.
    differentiate: Callable[[Loss, Floats, Floats], Derivatives]
    #: Whether XGBoost applies ``scale_pos_weight``. From XGBoost 3.5, only the logistic losses do.
    uses_scale_pos_weight: bool = False


OBJECTIVES = {
    "reg:squarederror": _Objective(
        _identity, _differentiate_squared_error, uses_scale_pos_weight=not _SINCE_XGBOOST_3_5
    ),
    "reg:pseudohubererror": _Objective(_identity, _differentiate_pseudo_huber),
    "reg:gamma": _Objective(_exp, _differentiate_gamma, uses_scale_pos_weight=not _SINCE_XGBOOST_3_5),
    "reg:tweedie": _Objective(_exp, _differentiate_tweedie),
    "count:poisson": _Objective(_exp, _differentiate_poisson),
    "reg:logistic": _Objective(_sigmoid, _differentiate_logistic, uses_scale_pos_weight=True),
    "binary:logistic": _Objective(_sigmoid, _differentiate_logistic, uses_scale_pos_weight=True),
    "multi:softprob": _Objective(_softmax, _differentiate_multinomial),
    "multi:softmax": _Objective(_softmax, _differentiate_multinomial),
}
