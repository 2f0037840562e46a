"""The objective with which XGBoost grows trees on a sample.

The sampled rows start from the margins of all earlier rounds. If XGBoost got those as ``base_margin``, it would bypass
its prediction cache, and predict with all of the period's trees again in every round. The margins are therefore added
here, to the cached predictions of a booster that starts from zero.
"""

import numpy as np
import xgboost

from daskgbm.array_module import Array
from daskgbm.devices.cpu import Device
from daskgbm.training.worker.sampled.sampler import DrawnSample
from daskgbm.xgb.gradients import Floats, Loss, Page

#: The derivatives are computed for this many margins at a time, so that their working space stays small.
_CPU_CHUNK_VALUES = 2**16
_GPU_CHUNK_VALUES = 2**20


class SampleObjective:
    """A custom objective for one rank's part of a sample. It lives for one period."""

    def __init__(self, loss: Loss, sample: DrawnSample, device: Device) -> None:
        self._loss = loss
        self._device = device
        self._labels = device.upload(sample.labels)
        self._weights = device.upload(sample.weights)
        self._start_margins = device.upload(sample.margins)

    @property
    def base_score(self) -> float:
        """The ``base_score`` whose margin is zero. With several classes it is the same for each, which is as good."""
        margins = np.zeros((self._start_margins.shape[1], 1), np.float32)
        return float(self._loss.predict(Page(0, margins, margins[0], None))[0, 0])

    def __call__(self, period_margins: Floats, matrix: xgboost.DMatrix) -> tuple[Array, Array]:
        """Return the gradients and hessians, given what the period's trees have added to each row's margins."""
        rows, outputs = self._start_margins.shape
        period_margins = period_margins.reshape(rows, outputs)
        grad, hess = self._device.arrays.empty((2, rows, outputs), np.float32)

        chunk_values = _CPU_CHUNK_VALUES if self._device.name == "cpu" else _GPU_CHUNK_VALUES
        chunk_rows = max(1, chunk_values // outputs)
        for start in range(0, rows, chunk_rows):
            chunk = slice(start, start + chunk_rows)
            margins = self._start_margins[chunk] + self._device.upload(period_margins[chunk])
            derivatives = self._loss.compute_derivatives(Page(0, margins.T, self._labels[chunk], self._weights[chunk]))
            grad[chunk], hess[chunk] = derivatives.grad.T, derivatives.hess.T
        return grad, hess
