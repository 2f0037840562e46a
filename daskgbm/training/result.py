"""What `daskgbm.train` returns."""

from typing import Any

import xgboost

from daskgbm.model.importance import feature_importance
from daskgbm.planning.plan import Plan
from daskgbm.views.pages import render_html


class Result(dict[str, Any]):
    """The ``"booster"`` and ``"history"`` that ``xgboost.dask.train`` returns, also as attributes, with the plan."""

    def __init__(
        self, booster: xgboost.Booster, history: dict[str, dict[str, list[float]]], plan: Plan, kept: int
    ) -> None:
        super().__init__(booster=booster, history=history)
        self.plan, self._kept = plan, kept

    @property
    def booster(self) -> xgboost.Booster:
        booster: xgboost.Booster = self["booster"]
        return booster

    @property
    def history(self) -> dict[str, dict[str, list[float]]]:
        history: dict[str, dict[str, list[float]]] = self["history"]
        return history

    def __repr__(self) -> str:
        return f"<daskgbm.Result: {self.booster.num_boosted_rounds()} rounds on {self.plan.rows:,} rows>"

    def _repr_html_(self) -> str:
        gains, rounds = feature_importance(self.booster, "total_gain"), self.booster.num_boosted_rounds()
        return render_html(
            "result.html", rounds=rounds, plan=self.plan, history=self.history, kept=self._kept, gains=gains
        )
