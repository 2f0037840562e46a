"""A run's report: one page that needs no network and runs no script."""

from collections.abc import Mapping
from typing import Any

import xgboost

from daskgbm.model.importance import feature_importance
from daskgbm.views.pages import render_html


def render_report(record: Mapping[str, Any], arguments: Mapping[str, Any], booster: xgboost.Booster | None) -> str:
    """``record`` is as run.json. A run that has not finished has no booster, and may have no plan."""
    gains = {} if booster is None else feature_importance(booster, "total_gain")
    given = {name: value for name, value in arguments.items() if name != "evals" and not name.startswith("the eval")}
    return render_html("report.html", run=record, plan=record.get("plan"), arguments=given, gains=gains)
