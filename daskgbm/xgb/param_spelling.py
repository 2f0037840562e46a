"""Bringing XGBoost's parameters into one spelling: aliases, and the parameters of older versions of XGBoost."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from daskgbm.arguments import plain_value, require_known_device
from daskgbm.errors import InputError
from daskgbm.events import notice

#: The parameters as the user passes them: a mapping, or pairs in which ``eval_metric`` may be repeated.
Params = Mapping[str, Any] | Iterable[tuple[str, Any]]

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "n_jobs": "nthread",
    "random_state": "seed",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}
#: Names that users put among the parameters, and the argument of `train` that each of them should be.
_TRAIN_ARGUMENTS = {
    "early_stopping_rounds": "early_stopping_rounds",
    "n_estimators": "num_boost_round",
    "num_boost_round": "num_boost_round",
    "num_round": "num_boost_round",
}
_OBSOLETE_PARAMS = (
    "enable_categorical",
    "n_gpus",
    "predictor",
    "silent",
    "single_precision_histogram",
    "use_label_encoder",
)


def normalize_params(params: Params) -> tuple[dict[str, Any], list[str]]:
    """Return the parameters under their main names and without NumPy values, and separately the metrics."""
    values: dict[str, Any] = {}
    metrics: list[str] = []
    pairs = params.items() if isinstance(params, Mapping) else params
    for key, value in pairs:
        name = ALIASES.get(key, plain_value(key))
        value = plain_value(value)
        if value is None:
            continue
        if name in _TRAIN_ARGUMENTS:
            raise InputError(f"{name} is not a booster parameter. Pass it as `{_TRAIN_ARGUMENTS[name]}=`.")

        if name == "eval_metric":
            metrics += [str(metric) for metric in value] if isinstance(value, list | tuple) else [str(value)]
        elif values.setdefault(name, value) != value:
            raise InputError(f"The parameter {name} is given twice, as {values[name]!r} and as {key}={value!r}.")
    return values, metrics


def pop_device(values: dict[str, Any]) -> str:
    """Remove ``device`` and XGBoost 1's ways to choose a GPU from ``values``, and return the device."""
    requested = str(values.pop("device", "auto"))
    device = "cuda" if re.fullmatch(r"(cuda|gpu)(:\d+)?", requested) else requested
    require_known_device(device)

    replaced = []
    if ":" in requested:
        replaced.append(f"device={requested}")
    if values.get("tree_method") == "gpu_hist":
        replaced.append("tree_method=gpu_hist")
        values["tree_method"] = "hist"
    if values.get("predictor") == "gpu_predictor":
        replaced.append(f"predictor={values.pop('predictor')}")
    if (gpu_id := str(values.pop("gpu_id", -1))) != "-1":
        replaced.append(f"gpu_id={gpu_id}")

    if replaced and device == "cpu":
        notice(f"Ignoring {', '.join(replaced)}: the device is cpu.")
    elif replaced:
        notice(f"Taking {', '.join(replaced)} as device={device}. Each worker uses its own GPU, if it has one.")
    return device


def update_obsolete_params(values: dict[str, Any]) -> None:
    """Remove or translate, with a notice, the parameters that only older versions of XGBoost have."""
    for name in _OBSOLETE_PARAMS:
        if values.pop(name, None) is not None:
            notice(f"Ignoring the parameter {name}, which is no longer needed.")

    if values.get("objective") == "reg:linear":
        notice("Taking objective=reg:linear as reg:squarederror.")
        values["objective"] = "reg:squarederror"
