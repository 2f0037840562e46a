"""What `daskgbm.train` returns."""

from typing import Any

import xgboost

from daskgbm.planning.plan import Plan


class Result(dict[str, Any]):
    """The ``"booster"`` and ``"history"`` that ``xgboost.dask.train`` returns, also as attributes, with the plan."""

    def __init__(self, booster: xgboost.Booster, history: dict[str, dict[str, list[float]]], plan: Plan) -> None:
        super().__init__(booster=booster, history=history)
        self.plan = plan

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
