"""A run's arguments as a file for ``daskgbm train --config``. It holds no secret, and no address."""

import json
from collections.abc import Iterator
from typing import Any

import yaml

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.storage.remote import redact
from daskgbm.training.config.datasets import VALID
from daskgbm.training.config.request import TrainRequest


def render_run_yaml(request: TrainRequest, resample_fraction: float | None) -> bytes:
    """``resample_fraction`` is the planned one, which decides the model."""
    spec, settings = request.datasets[0], request.params
    params = {**settings.values, "eval_metric": settings.metrics, "nthread": settings.threads}
    weights = spec.class_weight
    found = {
        "data": None if spec.collection else list(map(redact, spec.paths)),
        **_columns(spec),
        **_reading(spec),
        "where": spec.selection.where and spec.selection.where.text,
        "limit_rows": spec.selection.limit,
        **_validation(request),
        "class_weight": [f"{label}={weight}" for label, weight in weights] if isinstance(weights, tuple) else weights,
        "positive_class": None if spec.positive_class is None else str(spec.positive_class),
        "init_model": request.init_model_location and redact(request.init_model_location),
        "rounds": request.rounds,
        "early_stopping_rounds": request.stopping.patience,
        "tier": request.tier,
        "resample_fraction": resample_fraction,
        "device": settings.device,
        "memory_limit": request.limits.ram,
        "device_memory_limit": request.limits.vram,
        "checkpoint_every": request.checkpoint_every,
        "params": _set(params),
    }
    note = "".join(f"# Not in this file, since only Python can give it: {what}.\n" for what in _beyond_flags(request))
    return (note + yaml.safe_dump(_set(found), sort_keys=False, allow_unicode=True)).encode()


def _set(values: dict[str, Any]) -> dict[str, Any]:
    plain = json.loads(json.dumps(values, default=str))
    return {name: value for name, value in plain.items() if value not in (None, [], {})}


def _columns(spec: DatasetSpec) -> dict[str, Any]:
    labels = zip(("label_lower_bound", "label_upper_bound"), spec.labels, strict=False)
    return (dict(labels) if spec.bounded else {"label": spec.labels}) | {
        "feature": spec.features,
        "exclude": spec.exclude,
        "categorical": spec.categorical,
        "max_categories": spec.max_categories,
        "weight": spec.weight,
        "qid": spec.qid,
        "base_margin": spec.margins,
    }


def _reading(spec: DatasetSpec) -> dict[str, Any]:
    text = spec.text
    return {
        "format": spec.format,
        "na_value": text.user_na_values,
        "keep_default_na": text.keep_default_na,
        "delimiter": text.delimiter,
        "header": text.header,
        "decimal": None if text.decimal == "." else text.decimal,
        "date_format": text.date_format,
        "missing": text.missing,
    }


def _validation(request: TrainRequest) -> dict[str, Any]:
    own = request.datasets[0].selection
    if own.holdout:
        # A trial on prepared data holds out rows by the seed that `prepare` was given, and not by its own.
        seed = None if own.holdout.seed == request.params.seed else own.holdout.seed
        return {"valid_fraction": own.holdout.fraction, "valid_group": own.holdout.group, "valid_seed": seed}
    if own.exclude_where:
        return {"valid_where": own.exclude_where.text}
    if not request.evals:
        return {}
    last = request.datasets[[*request.evals.values()][-1]]
    where = last.selection.where and last.selection.where.text
    return {} if last.collection else {"valid": list(map(redact, last.paths)), "valid_where": where}


def _beyond_flags(request: TrainRequest) -> Iterator[str]:
    training, rule = request.datasets[0], request.stopping

    def read_as(spec: DatasetSpec) -> object:
        return _reading(spec), spec.labels or training.labels, spec.weight, spec.selection.limit

    lacking = {
        "a frame or an array": any(spec.collection for spec in request.datasets),
        "the eval sets' names, and all of them but the last": list(request.evals) not in ([], [VALID]),
        "an eval set's own options": any(read_as(spec) != read_as(training) for spec in request.datasets),
        "feature_weights": training.feature_weights,
        "xgb_model": request.init_model and not request.init_model_location,
        "the options of EarlyStopping": rule.eval_set or rule.metric or rule.min_delta,
        "maximize": rule.maximize is not None,
        **request.hooks.names,
    }
    return (what for what, present in lacking.items() if present)
