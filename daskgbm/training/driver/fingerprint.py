"""What makes a run the same run: its parameters and its data, wherever these are mounted."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from daskgbm.data.core.spec import NA_VALUES, DatasetSpec
from daskgbm.training.config.request import TrainRequest

#: A list of features may have thousands of entries, which a message cuts short.
_LONGEST_VALUE = 1000
#: They change how fast a model is trained, and not the model.
_INCIDENTAL = ("max_cached_hist_node", "tree_method", "validate_parameters", "verbosity")
#: The entries of the stored argument "EarlyStopping", by their names in that callback.
_STOPPING_OPTIONS = ("data_name", "metric_name", "maximize", "min_delta")
#: The brackets, names and numbers of a constraint, without quotes and separators.
_CONSTRAINT_TOKEN = re.compile(r"""[\[\]]|[^\[\]{}:"', ]+""")


def arguments(request: TrainRequest) -> dict[str, Any]:
    """The arguments that decide the model or its history, by the names that the user knows. Unset ones are left out."""
    settings, rule = request.params, request.stopping
    found = {name: parse_number(value) for name, value in settings.values.items() if name not in _INCIDENTAL}
    found |= {"eval_metric": settings.metrics, "early_stopping_rounds": rule.patience, **request.hooks.names}
    watched = [rule.eval_set, rule.metric, rule.maximize, rule.min_delta or None]
    found |= {"EarlyStopping": None if watched == [None] * 4 else watched}
    found |= {"xgb_model": request.init_model and hashlib.sha256(request.init_model.model).hexdigest()[:16]}
    # The exact tiers all give one model.
    found |= {"tier": "sampled" if request.tier == "sampled" else None, "resample_fraction": request.resample_fraction}
    found |= {"evals": list(request.evals.items())}
    for key, spec in enumerate(request.datasets):
        prefix = f"the {dataset_name(request, key)}'s " if key else ""
        found |= {prefix + name: value for name, value in _options(spec, training=not key).items()}
    stored: dict[str, Any] = json.loads(json.dumps(found, default=str))
    return {name: value for name, value in stored.items() if value is not None and value != []}


def dataset_name(request: TrainRequest, key: int) -> str:
    return f"eval set {next(name for name in request.evals if request.evals[name] == key)!r}" if key else "training set"


def changed_arguments(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    def shown(value: object) -> str:
        text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."

    then, now = _name_stopping_options(then), _name_stopping_options(now)
    names = (name for name in {**then, **now} if not _is_same(name, then.get(name), now.get(name)))
    return [f"{name} was {shown(then.get(name))} and is now {shown(now.get(name))}" for name in names]


def _name_stopping_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    named = dict(arguments)
    values = named.pop("EarlyStopping", ())
    return named | dict(zip(_STOPPING_OPTIONS, values, strict=False))


def _is_same(name: str, stored: Any, given: Any) -> bool:
    if name.endswith("_constraints"):
        # Older runs hold NumPy's values inside a constraint as their text, such as "1" or "[0 1]".
        return _CONSTRAINT_TOKEN.findall(json.dumps(stored)) == _CONSTRAINT_TOKEN.findall(json.dumps(given))
    return bool(stored == given)


def _options(spec: DatasetSpec, *, training: bool) -> dict[str, Any]:
    text, own = spec.text, spec.selection
    defaults_are_off = text.keep_default_na is False
    columns: dict[str, Any] = {
        "features": spec.features,
        "exclude": sorted(spec.exclude),
        "categorical": sorted(spec.categorical),
    }
    columns |= {"max_categories": spec.max_categories, "class_weight": _as_text(spec.class_weight)}
    columns |= {
        "positive_class": _as_text(spec.positive_class),
        "valid_where": own.exclude_where and own.exclude_where.text,
    }
    if own.holdout:
        columns |= {"valid_fraction": own.holdout.fraction, "valid_group": own.holdout.group}
        columns |= {"valid_seed": own.holdout.seed}
    return {
        "label": spec.labels[0] if len(spec.labels) == 1 else spec.labels,
        "weight": spec.weight,
        "base_margin": spec.margins,
        "qid": spec.qid,
        "feature_weights": spec.feature_weights,
        "missing": text.missing,
        "where": own.where and own.where.text,
        "limit_rows": own.limit,
        **(columns if training else {}),
        "delimiter": text.delimiter,
        "header": text.header,
        "na_values": sorted(set(text.user_na_values) - set(() if defaults_are_off else NA_VALUES)),
        "keep_default_na": False if defaults_are_off else None,
        "decimal": None if text.decimal == "." else text.decimal,
        "date_format": text.date_format,
    }


def _as_text(classes: Any) -> Any:
    """As a command line gives them."""
    if isinstance(classes, tuple):
        return sorted(f"{label}={weight}" for label, weight in classes)
    return None if classes is None else str(classes)


def parse_number(value: Any) -> Any:
    """XGBoost takes "0.1" and 0.1 alike."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
