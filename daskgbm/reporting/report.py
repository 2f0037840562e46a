"""Rendering a run's report, which is one HTML page that needs no network and runs no script."""

from collections.abc import Mapping
from typing import Any

import xgboost

from daskgbm.model.importance import feature_importance
from daskgbm.views.pages import render_html


def render_report(record: Mapping[str, Any], arguments: Mapping[str, Any], booster: xgboost.Booster | None) -> str:
    """Return the content of report.html.

    Args:
        record: The content of run.json. It has no plan if the run failed before planning.
        arguments: The run's arguments, under the keys of its fingerprint.
        booster: The model, or ``None`` if the run has not finished.
    """
    gains = {} if booster is None else feature_importance(booster, "total_gain")
    shown_arguments = {name: value for name, value in arguments.items() if not _describes_eval_set(name)}
    return render_html("report.html", run=record, plan=record.get("plan"), arguments=shown_arguments, gains=gains)


def _describes_eval_set(fingerprint_key: str) -> bool:
    # The fingerprint's keys are stored phrases, such as "the eval set 'valid''s label".
    return fingerprint_key == "evals" or fingerprint_key.startswith("the eval")
