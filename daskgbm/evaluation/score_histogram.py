"""What AUC and AUCPR need of any number of rows, gathered in one pass and in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskgbm.xgb.auc import Floats, ordered_bits


@dataclass
class ScoreHistogram:
    """The weight of the negatives and of the positives at each score.

    It is exact up to `room` distinct scores. Past that, scores lose their lowest bits, as few as will do.
    """

    room: int
    shift: int = 0
    keys: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))
    weights: NDArray[np.float64] = field(default_factory=lambda: np.empty((2, 0)))

    def add(self, scores: Floats, positive: NDArray[Any], weights: Floats | None) -> None:
        both = np.array([1 - positive.astype(np.float64), positive]) * (1 if weights is None else weights)
        self.merge(ScoreHistogram(self.room, 0, ordered_bits(scores), both))

    def merge(self, other: "ScoreHistogram") -> None:
        shift = max(self.shift, other.shift)
        keys: NDArray[Any] = np.concatenate([own.keys >> (shift - own.shift) for own in (self, other)])
        order = np.argsort(keys, stable=True)
        keys = keys[order]
        while len(starts := np.flatnonzero(np.diff(keys, prepend=~keys[:1]))) > self.room:
            keys, shift = keys >> np.uint32(1), shift + 1
        if len(keys):
            self.weights = np.add.reduceat(np.hstack([self.weights, other.weights])[:, order], starts, axis=1)
        self.keys, self.shift = keys[starts], shift

    def chunks(self) -> Iterator[Any]:
        """As rows, one for each score that has any weight, scored by their ranks."""
        weights = self.weights[:, self.weights.any(axis=0)]
        total = weights.sum(axis=0)
        yield np.arange(len(total), dtype=np.float32), weights[1] / total, total
