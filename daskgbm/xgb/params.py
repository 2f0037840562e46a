"""XGBoost's parameters: translated, checked before any data is read, and told to the planner."""

import functools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from daskgbm.arguments import DEVICES, plain_value
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.planning.inputs import TreeShape
from daskgbm.text import did_you_mean
from daskgbm.xgb import lightgbm_names

Params = Mapping[str, Any] | Iterable[tuple[str, Any]]
#: XGBoost averages these over the ranks, which is not their value, so daskgbm computes them.
GLOBAL_METRICS = ("auc", "aucpr")
RANKING_METRIC = re.compile(r"(map|ndcg|pre)([@-]|$)")

ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "n_jobs": "nthread",
    "random_state": "seed",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}
# For suggestions, and to tell a parameter without effect from a misspelt one. XGBoost has the last word.
KNOWN = frozenset(
    """aft_loss_distribution aft_loss_distribution_scale base_score boost_from_average booster colsample_bylevel
    colsample_bynode colsample_bytree device disable_default_eval_metric eval_metric expectile_alpha grow_policy
    huber_slope interaction_constraints lambdarank_normalization lambdarank_num_pair_per_sample
    lambdarank_pair_method lambdarank_score_normalization max_bin max_cached_hist_node max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_leaves min_child_weight monotone_constraints
    multi_projection_ratio multi_strategy ndcg_exp_gain normalize_type num_class num_parallel_tree objective
    one_drop quantile_alpha rate_drop sample_type sampling_method scale_pos_weight seed_per_iteration skip_drop
    subsample tree_method tweedie_variance_power verbosity""".split()  # noqa: SIM905
).union(ALIASES, ALIASES.values())
_ELSEWHERE = {
    "early_stopping_rounds": "early_stopping_rounds= (--early-stopping-rounds)",
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_round"), "num_boost_round= (--rounds)"),
}
_OBSOLETE = (
    "enable_categorical",
    "n_gpus",
    "predictor",
    "silent",
    "single_precision_histogram",
    "use_label_encoder",
)
_COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_BY_FEATURE = ("monotone_constraints", "interaction_constraints")


@dataclass(frozen=True)
class BoosterParams:
    #: For the booster, in one spelling, without the device, the threads and the metrics.
    values: Mapping[str, Any]
    device: str
    threads: int | None
    metrics: tuple[str, ...]
    #: From the data: how many labels a row has, and whether rows form queries.
    targets: int = 1
    grouped: bool = False
    #: Whether a label of two classes turns the objective into binary:logistic.
    binary_if_two: bool = False

    @property
    def global_metrics(self) -> list[str]:
        """Those that daskgbm computes. With queries XGBoost's AUC is a mean over them, and right."""
        return [metric for metric in self.metrics if metric in GLOBAL_METRICS and not self.grouped]

    @property
    def objective(self) -> str:
        return str(self.values.get("objective", "reg:squarederror"))

    @property
    def max_bin(self) -> int:
        return int(self.values.get("max_bin", 256))

    @property
    def max_cat_to_onehot(self) -> int:
        return int(self.values.get("max_cat_to_onehot") or _tree_defaults()["max_cat_to_onehot"])

    @property
    def counts_columns(self) -> str | None:
        """A parameter whose meaning depends on which columns there are, if one is set."""
        sampling = [name for name in _COLUMN_SHARES if float(self.values.get(name, 1)) < 1]
        constrained = str(self.values.get("interaction_constraints", "")) not in ("", "[]", "()")
        return next(iter(sampling), "interaction_constraints" if constrained else None)

    @property
    def constrains(self) -> bool:
        return any(name in self.values for name in _BY_FEATURE)

    @property
    def seed(self) -> int:
        return int(self.values.get("seed", 0))

    @property
    def drops_trees(self) -> bool:
        return any(
            str(self.values.get(name, 0)).lower() not in ("0", "0.0", "false") for name in ("rate_drop", "one_drop")
        )

    @property
    def is_random(self) -> bool:
        return self.drops_trees or self.samples_rows or self.samples_columns or self.projection_ratio < 1

    @property
    def projection_ratio(self) -> float:
        """The share of the gradient's dimensions that a random projection keeps for growing vector leaves."""
        return float(self.values.get("multi_projection_ratio", 1))

    @property
    def samples_rows(self) -> bool:
        return float(self.values.get("subsample", 1)) < 1 or self.values.get("lambdarank_pair_method") == "mean"

    @property
    def samples_columns(self) -> bool:
        return any(float(self.values.get(name, 1)) < 1 for name in _COLUMN_SHARES)

    @property
    def trees(self) -> TreeShape:
        get = self.values.get
        alphas = str(get("quantile_alpha", get("expectile_alpha", "")))
        cached = get("max_cached_hist_node")
        # reg:normal predicts a mean and a log variance.
        for_each_label = 2 if self.objective == "reg:normal" else int(get("num_class") or alphas.count(",") + 1)
        return TreeShape(
            outputs=for_each_label * self.targets,
            max_depth=int(get("max_depth", 6)),
            max_leaves=int(get("max_leaves", 0)),
            vector_leaves=get("multi_strategy") == "multi_output_tree",
            cached_nodes=None if cached is None else int(cached),
            computes_auc=bool(self.global_metrics),
            lossguide=get("grow_policy") == "lossguide",
            projects_gradients=self.projection_ratio < 1,
        )

    def booster_params(self, device: str) -> dict[str, Any]:
        local = [metric for metric in self.metrics if metric not in self.global_metrics]
        metrics = {"eval_metric": local} if local else {"disable_default_eval_metric": True} if self.metrics else {}
        return {**self.values, "device": device, **metrics}


def validate_params(given: Params, completing: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> BoosterParams:
    """``completing`` adds the parameters that follow from other arguments."""
    params, metrics = _one_spelling(given)
    device = _device(params)
    params = completing(params)
    _refuse_unsupported(params, metrics)
    threads = params.pop("nthread", 0)
    if not re.fullmatch(r"-?\d+", str(threads)):
        raise InputError(f"nthread must be a whole number, not {threads!r}.")
    settings = BoosterParams(params, device, int(threads) if int(threads) > 0 else None, tuple(dict.fromkeys(metrics)))
    for name in _try_out(settings):
        if name not in KNOWN:
            raise InputError(f"Unknown parameter {name!r}.{suggest(name, lightgbm_names.PARAMETERS, KNOWN)}")
        notice(f"The parameter {name} has no effect with these settings.")
    return settings


@functools.cache
def _tree_defaults() -> dict[str, str]:
    """Asked of XGBoost, because they change: 3.5 splits every category one against the rest."""
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.zeros((1, 1)), label=[0], nthread=1), 1)
    return dict(json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"])


def _one_spelling(given: Params) -> tuple[dict[str, Any], list[str]]:
    params: dict[str, Any] = {}
    metrics: list[str] = []
    for key, value in given.items() if isinstance(given, Mapping) else given:
        name = ALIASES.get(key, plain_value(key))
        value = plain_value(value)
        if value is None:
            continue
        if name in _ELSEWHERE:
            raise InputError(f"{name} is not a booster parameter. Pass it as {_ELSEWHERE[name]}.")
        if name == "eval_metric":
            metrics += [str(metric) for metric in value] if isinstance(value, list | tuple) else [str(value)]
        elif params.setdefault(name, value) != value:
            raise InputError(f"The parameter {name} is given twice, as {params[name]!r} and as {key}={value!r}.")
    return params, metrics


def _device(params: dict[str, Any]) -> str:
    """Takes the device out of the parameters, along with the ways in which XGBoost 1 chose it."""
    asked = str(params.pop("device", "auto"))
    device = "cuda" if re.fullmatch(r"(cuda|gpu)(:\d+)?", asked) else asked
    if device not in DEVICES:
        raise InputError(f"Unknown device {asked!r}: use auto, cpu or cuda.")
    old = [f"device={asked}"] if ":" in asked else []
    if params.get("tree_method") == "gpu_hist":
        old.append("tree_method=gpu_hist")
        params["tree_method"] = "hist"
    if params.get("predictor") == "gpu_predictor":
        old.append(f"predictor={params.pop('predictor')}")
    if "gpu_id" in params and str(ordinal := params.pop("gpu_id")) != "-1":
        old.append(f"gpu_id={ordinal}")
    if old and device == "cpu":
        notice(f"Ignoring {', '.join(old)}: the device is cpu.")
    elif old:
        notice(f"Taking {', '.join(old)} as device={device}. Each worker uses its own GPU, if it has one.")
    for name in _OBSOLETE:
        if params.pop(name, None) is not None:
            notice(f"Ignoring the parameter {name}, which is no longer needed.")
    if params.get("objective") == "reg:linear":
        notice("Taking objective=reg:linear as reg:squarederror.")
        params["objective"] = "reg:squarederror"
    return device


def _refuse_unsupported(params: dict[str, Any], metrics: list[str]) -> None:
    allowed = {
        "tree_method": ("hist", "auto"),
        "booster": ("gbtree", "dart"),
        "process_type": ("default",),
        "updater": (),
    }
    for name, values in allowed.items():
        if name in params and params[name] not in values:
            raise InputError(f"{name}={params[name]} cannot train from binned batches. Leave {name} out.")
    if str(params.get("lambdarank_unbiased", 0)).lower() not in ("0", "false"):
        raise InputError(
            "lambdarank_unbiased is not supported: each worker would estimate its own position bias, and a run "
            "could not resume with it."
        )
    if "num_class" in params and not (objective := str(params.get("objective"))).startswith("multi:"):
        suggestion = suggest(objective, lightgbm_names.OBJECTIVES, ())
        raise InputError(f"num_class needs objective=multi:softprob or multi:softmax.{suggestion}")
    for metric in metrics:
        if re.match(r"ams(@|$)", metric):
            raise InputError(f"eval_metric={metric} needs all rows in one place, and is not supported.")


def _try_out(settings: BoosterParams) -> list[str]:
    """Let XGBoost judge the parameters on two rows. Returns the names that it did not use."""
    params = {name: value for name, value in settings.booster_params("cpu").items() if name not in _BY_FEATURE}
    params |= {"validate_parameters": True, "verbosity": 1, "nthread": 1}
    if _is_fraction(params.get("multi_projection_ratio")):
        # Two rows have too few outputs to project. `tasks.check_projection` judges the ratio once they are known.
        params["multi_projection_ratio"] = 1
    labels = [0, 1] if settings.objective == "binary:hinge" else [0.5, 1]
    if settings.objective.startswith("multi:"):
        params.setdefault("num_class", 2)
        labels = [0, 1]
    if settings.objective.startswith("rank:") or any(map(RANKING_METRIC.match, settings.metrics)):
        labels = [1, 1]
    with warnings.catch_warnings(record=True) as caught, xgboost.config_context():
        warnings.simplefilter("always")
        try:
            matrix = xgboost.DMatrix(np.zeros((2, 1)), label=labels, nthread=1)
            matrix.set_info(label_lower_bound=[1, 1], label_upper_bound=[1, 1])
            booster = xgboost.Booster(params, [matrix])
            booster.update(matrix, 0)
            booster.eval(matrix)
        except (ValueError, TypeError) as error:
            raise InputError(f"XGBoost refuses the parameters: {_gist(error, settings.objective)}") from None
    unused = (re.search(r"Parameters: \{(.*?)\} are not used", str(warning.message), re.S) for warning in caught)
    return [name for match in unused if match for name in re.findall(r'"(.*?)"', match[1])]


def suggest(name: str, from_lightgbm: Mapping[str, str], known: Iterable[str]) -> str:
    """Return a sentence that offers XGBoost's name."""
    if name in from_lightgbm:
        return f" That is LightGBM's name. Did you mean {from_lightgbm[name]!r}?"
    return did_you_mean(name, known)


def _is_fraction(value: Any) -> bool:
    try:
        return 0 < float(value) < 1
    except (TypeError, ValueError):
        return False


def _gist(error: Exception, objective: str) -> str:
    text = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).partition("Stack trace")[0].strip())
    if candidates := re.findall(r"Objective candidate: (\S+)", text):
        return f"unknown objective {objective!r}.{suggest(objective, lightgbm_names.OBJECTIVES, candidates)}"
    if unknown := re.search(r"Unknown metric function (\S+)", text):
        return f"unknown metric {unknown[1]!r}.{suggest(unknown[1], lightgbm_names.METRICS, ())}"
    return " ".join(text.split())
