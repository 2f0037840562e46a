"""XGBoost's parameters as `BoosterParams`, which the driver validates before any data is read."""

import functools
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.planning.inputs import TreeShape
from daskgbm.xgb import lightgbm_names
from daskgbm.xgb.lightgbm_names import suggest
from daskgbm.xgb.metrics import GLOBAL_METRICS, RANKING_METRIC, UNSUPPORTED_METRIC
from daskgbm.xgb.model_json import get_tree_train_params
from daskgbm.xgb.param_spelling import ALIASES, Params, normalize_params, pop_device, update_obsolete_params

#: These names are for suggestions, and tell a parameter without effect from a misspelled one. A parameter that XGBoost
#: uses is accepted even if it is not listed here.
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

_COLUMN_SAMPLING_PARAMS = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
_CONSTRAINT_PARAMS = ("monotone_constraints", "interaction_constraints")
#: With any other value of these parameters, XGBoost cannot train from binned batches.
_SUPPORTED_VALUES = {
    "tree_method": ("hist", "auto"),
    "booster": ("gbtree", "dart"),
    "process_type": ("default",),
    "updater": (),
}


@dataclass(frozen=True)
class BoosterParams:
    """Validated parameters for XGBoost, and what follows from them. The driver builds them and sends them to ranks."""

    #: The parameters under their main names, without the device, the threads and the metrics.
    values: Mapping[str, Any]
    #: ``"auto"``, ``"cpu"`` or ``"cuda"``.
    device: str
    #: The user's ``nthread``, or ``None`` for all of a worker's cores.
    threads: int | None
    metrics: tuple[str, ...]
    #: How many labels a row has. The data decides this.
    targets: int = 1
    #: Whether the rows form queries. The data decides this.
    grouped: bool = False
    #: Whether a label of two classes turns the objective into binary:logistic, as the scikit-learn classifier wants.
    binary_if_two: bool = False

    @property
    def global_metrics(self) -> list[str]:
        """The metrics that daskgbm computes. With queries there are none: XGBoost's mean AUC of queries is right."""
        return [metric for metric in self.metrics if metric in GLOBAL_METRICS and not self.grouped]

    @property
    def builtin_metrics(self) -> list[str]:
        """The metrics that XGBoost computes."""
        return [metric for metric in self.metrics if metric not in self.global_metrics]

    @property
    def objective(self) -> str:
        return str(self.values.get("objective", "reg:squarederror"))

    @property
    def max_bin(self) -> int:
        return int(self.values.get("max_bin", 256))

    @property
    def max_cat_to_onehot(self) -> int:
        return int(self.values.get("max_cat_to_onehot") or _read_tree_defaults()["max_cat_to_onehot"])

    @property
    def seed(self) -> int:
        return int(self.values.get("seed", 0))

    @property
    def projection_ratio(self) -> float:
        """The share of the gradient's dimensions that a random projection keeps for growing vector leaves."""
        return float(self.values.get("multi_projection_ratio", 1))

    @property
    def counts_columns(self) -> str | None:
        """The name of a parameter whose effect depends on which columns there are, or ``None`` if none is set."""
        for name in _COLUMN_SAMPLING_PARAMS:
            if float(self.values.get(name, 1)) < 1:
                return name
        if str(self.values.get("interaction_constraints", "")) not in ("", "[]", "()"):
            return "interaction_constraints"
        return None

    @property
    def constrains(self) -> bool:
        """Whether there are monotone or interaction constraints."""
        return any(name in self.values for name in _CONSTRAINT_PARAMS)

    @property
    def drops_trees(self) -> bool:
        """Whether dropout is on."""
        dropout_values = (str(self.values.get(name, 0)).lower() for name in ("rate_drop", "one_drop"))
        return any(value not in ("0", "0.0", "false") for value in dropout_values)

    @property
    def samples_rows(self) -> bool:
        """Whether XGBoost draws rows, or pairs of rows, at random."""
        return float(self.values.get("subsample", 1)) < 1 or self.values.get("lambdarank_pair_method") == "mean"

    @property
    def samples_columns(self) -> bool:
        return any(float(self.values.get(name, 1)) < 1 for name in _COLUMN_SAMPLING_PARAMS)

    @property
    def is_random(self) -> bool:
        """Whether XGBoost draws any random numbers while it boosts."""
        return self.drops_trees or self.samples_rows or self.samples_columns or self.projection_ratio < 1

    @property
    def trees(self) -> TreeShape:
        """What the planner needs to know about the trees."""
        cached_nodes = self.values.get("max_cached_hist_node")
        return TreeShape(
            outputs=self._count_outputs_per_target() * self.targets,
            max_depth=int(self.values.get("max_depth", 6)),
            max_leaves=int(self.values.get("max_leaves", 0)),
            vector_leaves=self.values.get("multi_strategy") == "multi_output_tree",
            cached_nodes=None if cached_nodes is None else int(cached_nodes),
            computes_auc=bool(self.global_metrics),
            lossguide=self.values.get("grow_policy") == "lossguide",
            projects_gradients=self.projection_ratio < 1,
            parallel_trees=int(self.values.get("num_parallel_tree", 1)),
            samples_by_gradient=self.samples_rows and self.values.get("sampling_method") == "gradient_based",
        )

    def booster_params(self, device: str) -> dict[str, Any]:
        """Return the parameters for an `xgboost.Booster` on ``device``, without the metrics that daskgbm computes."""
        values = {**self.values, "device": device}
        if self.builtin_metrics:
            values["eval_metric"] = self.builtin_metrics
        elif self.metrics:
            values["disable_default_eval_metric"] = True
        return values

    def _count_outputs_per_target(self) -> int:
        if self.objective == "reg:normal":
            return 2  # It predicts a mean and a log variance.
        if num_class := self.values.get("num_class"):
            return int(num_class)
        # The alphas may be one number, a list, or the text of a list.
        alphas = str(self.values.get("quantile_alpha", self.values.get("expectile_alpha", "")))
        return alphas.count(",") + 1


def validate_params(
    user_params: Params, add_defaults: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> BoosterParams:
    """Return the user's parameters in one spelling, or raise `InputError` if daskgbm or XGBoost cannot use them.

    ``add_defaults`` adds the parameters that follow from other arguments, such as a warm start's objective.
    """
    values, metrics = normalize_params(user_params)
    device = pop_device(values)
    update_obsolete_params(values)
    values = add_defaults(values)
    _refuse_unsupported(values, metrics)

    threads = _pop_threads(values)
    params = BoosterParams(values, device, threads, metrics=tuple(dict.fromkeys(metrics)))
    for name in _find_unused_params(params):
        if name not in KNOWN:
            raise InputError(f"Unknown parameter {name!r}.{suggest(name, lightgbm_names.PARAMETERS, KNOWN)}")
        notice(f"The parameter {name} has no effect with these settings.")
    return params


@functools.cache
def _read_tree_defaults() -> dict[str, str]:
    """Ask XGBoost for its defaults, because they change: 3.5 splits every category one against the rest."""
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(np.zeros((1, 1)), label=[0], nthread=1), 1)
    return get_tree_train_params(booster)


def _pop_threads(values: dict[str, Any]) -> int | None:
    threads = values.pop("nthread", 0)
    if not re.fullmatch(r"-?\d+", str(threads)):
        raise InputError(f"nthread must be a whole number, not {threads!r}.")
    return int(threads) if int(threads) > 0 else None


def _refuse_unsupported(values: dict[str, Any], metrics: list[str]) -> None:
    for name, supported in _SUPPORTED_VALUES.items():
        if name in values and values[name] not in supported:
            raise InputError(f"{name}={values[name]} cannot train from binned batches. Leave {name} out.")

    if str(values.get("lambdarank_unbiased", 0)).lower() not in ("0", "false"):
        raise InputError(
            "lambdarank_unbiased is not supported: each worker would estimate its own position bias, and a run "
            "could not resume with it."
        )

    objective = str(values.get("objective"))
    if "num_class" in values and not objective.startswith("multi:"):
        suggestion = suggest(objective, lightgbm_names.OBJECTIVES, ())
        raise InputError(f"num_class needs objective=multi:softprob or multi:softmax.{suggestion}")

    for metric in metrics:
        if UNSUPPORTED_METRIC.match(metric):
            raise InputError(f"eval_metric={metric} needs all rows in one place, and is not supported.")


def _find_unused_params(params: BoosterParams) -> list[str]:
    """Return the parameters that XGBoost ignores in a trial round on two rows. Raise if it refuses any."""
    trial_params = _build_trial_params(params)
    labels = _choose_trial_labels(params)
    with warnings.catch_warnings(record=True) as caught, xgboost.config_context():
        warnings.simplefilter("always")
        try:
            matrix = xgboost.DMatrix(np.zeros((2, 1)), label=labels, nthread=1)
            matrix.set_info(label_lower_bound=[1, 1], label_upper_bound=[1, 1])
            booster = xgboost.Booster(trial_params, [matrix])
            booster.update(matrix, 0)
            booster.eval(matrix)
        except (ValueError, TypeError) as error:
            raise InputError(f"XGBoost refuses the parameters: {_summarize_error(error, params.objective)}") from None

    unused = []
    for warning in caught:
        if match := re.search(r"Parameters: \{(.*?)\} are not used", str(warning.message), re.DOTALL):
            unused += re.findall(r'"(.*?)"', match[1])
    return unused


def _build_trial_params(params: BoosterParams) -> dict[str, Any]:
    # Constraints refer to features, which the trial lacks.
    values = {name: value for name, value in params.booster_params("cpu").items() if name not in _CONSTRAINT_PARAMS}
    values |= {"validate_parameters": True, "verbosity": 1, "nthread": 1}
    if _is_fraction(values.get("multi_projection_ratio")):
        # The trial has too few outputs to project. `daskgbm.xgb.objectives` checks the ratio once they are known.
        values["multi_projection_ratio"] = 1
    if params.objective.startswith("multi:"):
        values.setdefault("num_class", 2)
    return values


def _choose_trial_labels(params: BoosterParams) -> list[float]:
    """Return two labels that the objective and the metrics accept."""
    if params.objective.startswith("rank:") or any(map(RANKING_METRIC.match, params.metrics)):
        return [1, 1]
    if params.objective.startswith("multi:") or params.objective == "binary:hinge":
        return [0, 1]
    return [0.5, 1]


def _is_fraction(value: Any) -> bool:
    try:
        return 0 < float(value) < 1
    except (TypeError, ValueError):
        return False


def _summarize_error(error: Exception, objective: str) -> str:
    """Return XGBoost's message on one line, without its time, source location and stack trace."""
    text = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).partition("Stack trace")[0].strip())
    if candidates := re.findall(r"Objective candidate: (\S+)", text):
        return f"unknown objective {objective!r}.{suggest(objective, lightgbm_names.OBJECTIVES, candidates)}"
    if unknown := re.search(r"Unknown metric function (\S+)", text):
        return f"unknown metric {unknown[1]!r}.{suggest(unknown[1], lightgbm_names.METRICS, ())}"
    return " ".join(text.split())
