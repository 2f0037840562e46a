"""Running the user's XGBoost callbacks on a rank."""

from copy import deepcopy
from typing import Any

from xgboost.callback import (
    LearningRateScheduler,
)

from daskgbm.errors import InputError
from daskgbm.text import format_list
from daskgbm.training.config.history import History
from daskgbm.training.config.hooks import Hooks, _pass_model
from daskgbm.xgb import collective


class CallbackRunner:
    """One rank's callbacks for one attempt. If any rank's say stop, all ranks stop.

    If there are any, the owner has a ``booster``, which they may replace.
    """

    def __init__(self, hooks: Hooks, owner: Any, history: History) -> None:
        self._callbacks, self._owner, self._history = deepcopy(hooks.callbacks), owner, history
        for callback in self._callbacks:
            owner.booster = _pass_model(callback, "before_training", owner.booster)
            if history.rounds and isinstance(callback, LearningRateScheduler):  # Some versions set the next rate here.
                callback.after_iteration(owner.booster, history.rounds - 1, history.scores)  # type: ignore[arg-type]

    def before_round(self) -> None:
        self._ask("before_iteration", self._history.rounds)
        if self._history.stopped and not self._history.rounds:
            names = format_list(type(callback).__name__ for callback in self._callbacks)
            raise InputError(
                f"A callback ({names}) stopped training before the first round, so there is no model. "
                "Its before_iteration must return False for training to go on."
            )

    def after_round(self) -> None:
        self._ask("after_iteration", self._history.rounds - 1)

    def after_training(self) -> None:
        for callback in self._callbacks:
            self._owner.booster = _pass_model(callback, "after_training", self._owner.booster)
            self._history.stopped |= self._owner.booster.num_boosted_rounds() < self._history.rounds

    def _ask(self, method: str, epoch: int) -> None:
        if self._callbacks:
            stop = any(
                getattr(own, method)(self._owner.booster, epoch, self._history.scores) for own in self._callbacks
            )
            (self._history.stopped,) = collective.allreduce_any(stop)
