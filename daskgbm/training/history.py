"""The metrics of the rounds so far, and early stopping, which follows from them alone."""

import math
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

    def ends(self, rounds: int) -> bool:
        """Whether a run of ``rounds`` rounds at most is complete."""
        waited = self.rounds - 1 - (self.best_iteration or 0)
        return self.rounds >= rounds or (self.patience is not None and waited >= self.patience)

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


@dataclass(frozen=True)
class Progress:
    """A point to go on from: a model that all ranks agreed on, with the history of exactly its rounds."""

    history: History
    model: bytes | None = None
