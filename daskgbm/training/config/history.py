"""The metrics of the rounds so far, and early stopping, which follows from them alone."""

import math
import re
from dataclasses import dataclass, field

from daskgbm.errors import InputError
from daskgbm.events import Scores
from daskgbm.text import format_list

#: XGBoost's rule, which goes by the name alone, for custom metrics too.
_HIGHER_IS_BETTER = re.compile(r"(?!mape$)(auc|pre|map|ndcg|interval-regression-accuracy)")


@dataclass
class History:
    #: The rounds to wait for a better score before stopping.
    patience: int | None = None
    rounds: int = 0
    #: As XGBoost's: eval set -> metric -> a value for each round.
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    best_iteration: int | None = None
    best_score: float | None = None
    #: What decides the best round. By default, the last metric of the last eval set.
    eval_set: str | None = None
    metric: str | None = None
    maximize: bool | None = None
    min_delta: float = 0.0
    #: Whether a callback has ended the run.
    stopped: bool = False

    def ends(self, rounds: int) -> bool:
        """Whether a run of ``rounds`` rounds at most is complete."""
        waited = self.rounds - 1 - (self.best_iteration or 0)
        return self.stopped or self.rounds >= rounds or (self.patience is not None and waited >= self.patience)

    @property
    def kept_rounds(self) -> int:
        """With early stopping the model ends at the best round, so that every reader of it agrees."""
        return self.rounds if self.patience is None or self.best_iteration is None else self.best_iteration + 1

    def maximizes(self, metric: str) -> bool:
        return bool(_HIGHER_IS_BETTER.match(metric)) if self.maximize is None else self.maximize

    def add(self, scores: Scores) -> None:
        for name, metrics in scores.items():
            for metric, value in metrics.items():
                self.scores.setdefault(name, {}).setdefault(metric, []).append(value)
        if scores and (watched := scores[self.eval_set or list(scores)[-1]]):
            if (metric := self.metric or list(watched)[-1]) not in watched:
                raise InputError(f"Early stopping is to watch {metric!r}, but the metrics are {format_list(watched)}.")
            sign = 1 if self.maximizes(metric) else -1
            value, best = watched[metric], self.best_score
            if not math.isnan(value) and (best is None or sign * value - self.min_delta > sign * best):
                self.best_iteration, self.best_score = self.rounds, value
        self.rounds += 1


@dataclass(frozen=True)
class Snapshot:
    """A point to go on from: a model that all ranks agreed on, with the history of exactly its rounds."""

    history: History
    model: bytes | None = None
