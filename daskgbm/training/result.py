"""The value that `daskgbm.train` returns.

Users pickle results, so the names of this module, of the class and of its attributes must stay as they are.
"""

from typing import Any

import xgboost

from daskgbm.model.importance import feature_importance
from daskgbm.planning.plan import Plan
from daskgbm.views.pages import render_html


class Result(dict[str, Any]):
    """A trained model with its history and its plan.

    Like the result of ``xgboost.dask.train``, it is a dictionary with the keys ``"booster"`` and ``"history"``. Both
    are also attributes, and the attribute ``plan`` is the `Plan` that the run followed.
    """

    def __init__(
        self, booster: xgboost.Booster, history: dict[str, dict[str, list[float]]], plan: Plan, kept: int
    ) -> None:
        super().__init__(booster=booster, history=history)
        self.plan = plan
        #: How many of the history's rounds are in the model. Early stopping drops the rounds after the best one.
        self._kept = kept

    @property
    def booster(self) -> xgboost.Booster:
        """The trained model."""
        booster: xgboost.Booster = self["booster"]
        return booster

    @property
    def history(self) -> dict[str, dict[str, list[float]]]:
        """The scores of every round, by eval set and then by metric."""
        history: dict[str, dict[str, list[float]]] = self["history"]
        return history

    def __repr__(self) -> str:
        return f"<daskgbm.Result: {self.booster.num_boosted_rounds()} rounds on {self.plan.rows:,} rows>"

    def _repr_html_(self) -> str:
        return render_html(
            "result.html",
            rounds=self.booster.num_boosted_rounds(),
            plan=self.plan,
            history=self.history,
            kept=self._kept,
            gains=feature_importance(self.booster, "total_gain"),
        )
