"""The metrics of the rounds so far, and early stopping, which follows from them alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from daskgbm.events import Scores
from daskgbm.training.params import GLOBAL_METRICS


@dataclass
class History:
    #: The rounds to wait for a better score before stopping.
    patience: int | None = None
    rounds: int = 0
    #: As XGBoost's: eval set -> metric -> a value for each round.
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    #: By the last metric of the last eval set.
    best_iteration: int | None = None
    best_score: float | None = None

    @classmethod
    def replayed(cls, patience: int | None, rounds: int, scores: Mapping[str, Mapping[str, list[float]]]) -> "History":
        """The history after the first ``rounds`` rounds of ``scores``."""
        history = cls(patience)
        for i in range(rounds):
            history.add({name: {metric: values[i] for metric, values in own.items()} for name, own in scores.items()})
        return history

    @property
    def stopped(self) -> bool:
        return self.patience is not None and self.rounds - 1 - (self.best_iteration or 0) >= self.patience

    @property
    def kept_rounds(self) -> int:
        """With early stopping the model ends at the best round, so that every reader of it agrees."""
        return self.rounds if self.patience is None or self.best_iteration is None else self.best_iteration + 1

    def add(self, scores: Scores) -> None:
        for name, metrics in scores.items():
            for metric, value in metrics.items():
                self.scores.setdefault(name, {}).setdefault(metric, []).append(value)
        if watched := [pair for metrics in scores.values() for pair in metrics.items()]:
            metric, value = watched[-1]
            sign = 1 if metric in GLOBAL_METRICS else -1
            if not math.isnan(value) and (self.best_score is None or sign * value > sign * self.best_score):
                self.best_iteration, self.best_score = self.rounds, value
        self.rounds += 1
