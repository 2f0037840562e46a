"""Comparing a run's settings with those of the run that trained its earlier model, most of which do not carry over."""

import json
from collections.abc import Mapping
from typing import Any

from daskgbm.events import notice
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver import fingerprint

#: These say which rows were read and how their files were written. A condition may quote private values, and a
#: model file travels further than its run folder, so the model does not record them.
_NOT_IN_MODEL = frozenset(
    {"where", "limit_rows", "valid_where", "valid_fraction", "valid_group", "valid_seed"}
    | {"delimiter", "header", "decimal"}
)


def settings_attribute(request: TrainRequest) -> str:
    """Return the settings for the model to record, as JSON."""
    settings = _settings(fingerprint.arguments(request))
    return json.dumps({name: settings[name] for name in sorted(settings.keys() - _NOT_IN_MODEL)})


def announce_changed_settings(request: TrainRequest) -> None:
    """Give a notice that names every setting that differs from the earlier run's."""
    if request.init_model is None:
        return
    now = _settings(fingerprint.arguments(request))
    if request.init_model_arguments is not None:
        then = _settings(request.init_model_arguments)
    elif request.init_model.settings is not None:
        then, now = dict(request.init_model.settings), {name: now[name] for name in now if name not in _NOT_IN_MODEL}
    else:
        notice(
            "The earlier model does not record its training settings. Its objective carries over, but the learning "
            "rate, the constraints, the weights and all other settings do not: give them again to keep them."
        )
        return
    for name in _carried_over(request.init_model.params, then, now):
        then.pop(name, None)
        now.pop(name, None)
    if changes := fingerprint.changed_arguments(then, now):
        listed = "; ".join(changes)
        notice(
            f"These settings differ from those of the earlier run, and the new rounds use the new values: {listed}. "
            "To keep the earlier ones, give them again, or pass that run's run.yaml to --config."
        )


def _settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the inputs, which are expected to change."""
    return {
        name: value
        for name, value in arguments.items()
        if name not in ("evals", "xgb_model") and not name.startswith("the eval set ")
    }


def _carried_over(model_params: Mapping[str, Any], then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return the settings that have the earlier run's value, even if only one of the two runs states it."""
    names = [name for name, value in model_params.items() if now.get(name) == fingerprint.parse_number(value)]
    if "valid_seed" not in then or "valid_seed" not in now:  # A holdout that was added or dropped is named already.
        names.append("valid_seed")
    if "positive_class" not in now:
        names.append("positive_class")
    if "resample_fraction" not in then:  # The earlier run left it to the plan, and its run.yaml gives the result.
        names.append("resample_fraction")
    return names
