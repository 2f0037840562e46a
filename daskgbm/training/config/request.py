"""The arguments of a training run, checked before any cluster starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from daskgbm.arguments import plain_value, require_positive_int
from daskgbm.cluster.machine import parse_size
from daskgbm.cluster.pool import STALL_SECONDS
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.dataset import Dataset, get_spec
from daskgbm.data.roles import Roles
from daskgbm.errors import InputError
from daskgbm.ingest.resources import Limits
from daskgbm.model.warm_start import InitModel
from daskgbm.planning.planner import TIERS
from daskgbm.run_folder.folder import read_run_arguments
from daskgbm.storage.locations import Location, absolute_location
from daskgbm.training.config.datasets import Evals, Validation, resolve_datasets
from daskgbm.training.config.history import History
from daskgbm.training.config.hooks import Hooks, stopping_rule
from daskgbm.training.config.init_model_access import read_init_model
from daskgbm.training.config.sampled_support import find_unsupported
from daskgbm.xgb import class_weights
from daskgbm.xgb.params import BoosterParams, Params, validate_params

_SHORTEST_STALL_SECONDS = 2


@dataclass(frozen=True)
class TrainRequest:
    params: BoosterParams
    #: The training set, then each distinct eval set.
    datasets: tuple[DatasetSpec, ...]
    #: Each eval set's name, and its place in `datasets`.
    evals: Mapping[str, int]
    rounds: int
    #: An empty history, with the rule for early stopping.
    stopping: History
    hooks: Hooks
    init_model: InitModel | None
    tier: str
    resample_fraction: float | None
    limits: Limits
    scratch: str | None
    checkpoint_every: int | None
    stall_seconds: float
    #: Where `earlier` was read from, if it was.
    init_model_location: str | None = None
    #: The file that ``--config`` named.
    config_file: str | None = None
    #: The arguments of the run that trained `earlier`, if its folder has them.
    init_model_arguments: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls,
        params: Params,
        dtrain: Dataset,
        rounds: int = 1,
        *,
        evals: Evals = None,
        validation: Validation | None = None,
        class_weight: Any = None,
        positive_class: Any = None,
        early_stopping_rounds: int | None = None,
        maximize: bool | None = None,
        obj: Any = None,
        custom_metric: Any = None,
        callbacks: Sequence[Any] = (),
        xgb_model: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        out: Location | None = None,
        tier: str = "auto",
        resample_fraction: float | None = None,
        memory_limit: str | int | None = None,
        device_memory_limit: str | int | None = None,
        scratch: Location | None = None,
        checkpoint_every: int | None = None,
        stall_timeout: float = STALL_SECONDS,
        config_file: str | None = None,
    ) -> "TrainRequest":
        training = get_spec(dtrain, "dtrain")
        init_model, access = None, None
        if xgb_model is not None:
            booster, access = read_init_model(xgb_model, training, storage_options, out)
            init_model = InitModel.from_booster(booster)
        hooks = Hooks.build(obj, custom_metric, callbacks)
        stopping = stopping_rule(early_stopping_rounds, callbacks, maximize)
        if tier not in TIERS:
            raise InputError(f"Unknown tier {tier!r}: use {', '.join(TIERS)}.")
        fraction = None if resample_fraction is None else _fraction(resample_fraction, tier)
        settings = validate_params(
            params, init_model.with_default_params if init_model else _for_custom_loss if obj else dict
        )
        whole = training.read_like(init_model.schema.text) if init_model else training
        of_classes = class_weights.validate_class_options(settings, class_weight, positive_class)
        datasets, named = resolve_datasets(whole, evals, validation or Validation(), settings.seed, *of_classes)
        datasets = tuple(map(init_model.schema.select_features, datasets)) if init_model else datasets
        if stopping.patience:
            _check_stopping(stopping, named, settings, hooks)
        ram, vram = (
            parse_size(memory_limit, "--memory-limit"),
            parse_size(device_memory_limit, "--device-memory-limit"),
        )
        limits = Limits(ram, vram, settings.threads)
        scratch = None if scratch is None else absolute_location(scratch)
        every = None if checkpoint_every is None else require_positive_int(checkpoint_every, "checkpoint_every")
        stall_timeout = plain_value(stall_timeout)
        if not isinstance(stall_timeout, int | float) or not _SHORTEST_STALL_SECONDS <= stall_timeout <= 86_400:
            raise InputError(
                f"The stall timeout must be {_SHORTEST_STALL_SECONDS} to 86,400 seconds, not {stall_timeout!r}."
            )
        rounds = require_positive_int(rounds, "The number of rounds")
        where = (tier, fraction, limits, scratch, every, stall_timeout)
        location = absolute_location(xgb_model) if isinstance(xgb_model, str | os.PathLike) else None
        arguments = None if location is None else read_run_arguments(location, access)
        origin = (location, config_file, arguments)
        request = cls(settings, datasets, named, rounds, stopping, hooks, init_model, *where, *origin)
        request.check_tier(training)
        return request

    def check_tier(self, columns: DatasetSpec | Roles) -> None:
        if self.tier == "sampled" and (what := find_unsupported(self.params, self.hooks, columns)):
            raise InputError(f"The sampled tier does not support {what}. Use an exact tier.")


def _fraction(given: Any, tier: str) -> float:
    if tier != "sampled":
        raise InputError("The resample fraction is for the sampled tier, which is approximate: add --tier sampled.")
    if not isinstance(given, Real) or isinstance(given, bool) or not 0 < float(given) <= 1:
        raise InputError(f"The resample fraction must be above 0 and at most 1, not {given!r}.")
    return float(given)


def _for_custom_loss(params: dict[str, Any]) -> dict[str, Any]:
    """What XGBoost itself assumes."""
    return {"objective": "multi:softmax", **params} if "num_class" in params else params


def _check_stopping(rule: History, evals: Mapping[str, int], settings: BoosterParams, hooks: Hooks) -> None:
    if not evals or (settings.values.get("disable_default_eval_metric") and not (settings.metrics or hooks.metric)):
        raise InputError(
            "Early stopping needs an eval set (evals=, --valid, --valid-where or --valid-fraction) and a metric."
        )
    if rule.eval_set not in (None, *evals):
        raise InputError(f"Early stopping is to watch {rule.eval_set!r}, but no eval set has that name.")
    if settings.drops_trees:
        raise InputError("Early stopping cannot go back to the best round with dropout, which rescales earlier trees.")
