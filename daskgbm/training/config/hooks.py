"""The user's own code in a run: objective, metric and callbacks. It runs on every rank."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import xgboost
from xgboost.callback import (
    EarlyStopping,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)

from daskgbm.arguments import require_positive_int
from daskgbm.errors import InputError
from daskgbm.training.config.history import History

Function = Callable[[Any, xgboost.DMatrix], Any]


@dataclass(frozen=True)
class Hooks:
    objective: Function | None = None
    metric: Function | None = None
    callbacks: tuple[TrainingCallback, ...] = ()

    @classmethod
    def build(cls, objective: Any, metric: Any, callbacks: Iterable[Any]) -> "Hooks":
        """Without the callbacks whose work the driver does."""
        for name, function in (("obj", objective), ("custom_metric", metric)):
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function of the predictions and the matrix.")
        for callback in callbacks:
            if not isinstance(callback, TrainingCallback):
                raise InputError(f"A callback must be an xgboost.callback.TrainingCallback, not {callback!r}.")
            if isinstance(callback, TrainingCheckPoint):
                raise InputError(
                    "TrainingCheckPoint would save a model without your column names and categories, on a worker's "
                    "disk. Use out= and checkpoint_every=."
                )
        hooks = cls(objective, metric, tuple(c for c in callbacks if type(c) not in (EarlyStopping, EvaluationMonitor)))
        try:
            cloudpickle.dumps(hooks)
        except Exception as error:
            raise InputError(
                f"obj, custom_metric and callbacks run on the workers, but cannot be sent: {error}"
            ) from None
        return hooks

    @property
    def see_the_trees(self) -> bool:
        return any(type(callback) is not LearningRateScheduler for callback in self.callbacks)

    @property
    def names(self) -> dict[str, Any]:
        """All that a resumed run can check of them."""
        functions = {"obj": self.objective, "custom_metric": self.metric}
        named = {key: getattr(own, "__name__", type(own).__name__) for key, own in functions.items() if own}
        return named | {"callbacks": [type(callback).__name__ for callback in self.callbacks]}


def stopping_rule(rounds: int | None, callbacks: Iterable[Any], maximize: Any = None) -> History:
    """An empty history. It takes over from an EarlyStopping callback, whose state a lost worker would take along."""
    given = [callback for callback in callbacks if type(callback) is EarlyStopping]
    if len(given) + bool(rounds) > 1:
        raise InputError("Give one rule for early stopping: early_stopping_rounds, or one EarlyStopping callback.")
    if maximize is not None and not (isinstance(maximize, int | np.integer | np.bool_) and maximize in (0, 1)):
        raise InputError(f"maximize must be True, False or None, not {maximize!r}.")
    maximize = None if maximize is None else bool(maximize)
    if not given:
        return History(require_positive_int(rounds, "early_stopping_rounds") if rounds else None, maximize=maximize)
    rule = given[0]
    if rule.maximize is not None:
        if maximize not in (None, rule.maximize):
            raise InputError(f"maximize is {maximize}, but the EarlyStopping callback has maximize={rule.maximize}.")
        maximize = bool(rule.maximize)
    watched: dict[str, Any] = {"eval_set": rule.data, "metric": rule.metric_name, "maximize": maximize}
    return History(
        require_positive_int(rule.rounds, "EarlyStopping's rounds"), min_delta=float(rule._min_delta), **watched
    )


def printing_period(verbose_eval: bool | int | None, callbacks: Iterable[Any]) -> int:
    return next((own.period for own in callbacks if type(own) is EvaluationMonitor), int(verbose_eval or 0))


def _pass_model(callback: TrainingCallback, method: str, booster: xgboost.Booster) -> xgboost.Booster:
    """Call a method that takes the model and returns the one to go on with."""
    returned = getattr(callback, method)(booster)
    if not isinstance(returned, xgboost.Booster):
        raise InputError(f"{type(callback).__name__}.{method} must return the model, but returned {returned!r}.")
    return returned
