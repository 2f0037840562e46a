"""Checking that the objective and the metrics suit a dataset's columns, and what they require of the workers."""

import math
from dataclasses import replace

from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import Class
from daskgbm.errors import InputError
from daskgbm.text import format_count
from daskgbm.xgb.metrics import RANKING_METRIC
from daskgbm.xgb.params import BoosterParams

#: The objectives and metrics whose names begin like this take a lower and an upper bound in place of a label.
_NEEDS_BOUNDS = ("survival:aft", "aft-", "interval-")
#: The objectives whose names begin like this cannot fit several targets.
_TAKES_ONE_LABEL = ("multi:", "rank:", "survival:", "reg:normal")

_FLOAT32_BYTES = 4
#: Ranking and Cox keep two arrays of sorted 64-bit row numbers: one for the loss, and one for a metric.
_SORTED_INDEX_BYTES = 16


def check_objective(params: BoosterParams, roles: Roles) -> None:
    """Raise unless the dataset has the columns that the objective and the metrics need. This needs no survey."""
    _check_queries(params, roles)
    _check_bounds(params, roles)

    if roles.qid is not None and roles.weight is not None and not params.objective.startswith("rank:"):
        raise InputError(f"With a qid XGBoost weighs whole queries, but {params.objective} weighs rows. Leave one out.")

    if len(roles.labels) > 1 and not roles.bounded:
        if params.objective.startswith(_TAKES_ONE_LABEL):
            raise InputError(f"{params.objective} takes one label, not {len(roles.labels)}.")
        if params.trees.outputs > 1:
            raise InputError("XGBoost fits several quantiles or expectiles of one label only.")


def resolve_params(params: BoosterParams, roles: Roles, classes: tuple[Class, ...] | None) -> BoosterParams:
    """Return the parameters with what the data decides: the classes, the targets, and whether there are queries."""
    values = dict(params.values)
    if classes is not None:
        if params.binary_if_two and len(classes) == 2:
            values["objective"] = "binary:logistic"
        elif params.objective.startswith("multi:"):
            values["num_class"] = len(classes)

    targets = 1 if roles.bounded else len(roles.labels)
    params = replace(params, values=values, targets=targets, grouped=roles.qid is not None)
    _check_projection(params)
    return params


def check_margins(params: BoosterParams, roles: Roles, dataset_name: str) -> None:
    """Raise if the dataset has a base margin, but not one column of it for each of the model's outputs."""
    if roles.margins and len(roles.margins) != params.trees.outputs:
        raise InputError(
            f"The base margin of {dataset_name} has {format_count(len(roles.margins), 'column')}, "
            f"but the model has {format_count(params.trees.outputs, 'output')}."
        )


def single_worker_reason(params: BoosterParams, roles: Roles) -> str | None:
    """Return why several workers would train a different model than one worker, or ``None`` if they would not."""
    if params.objective == "survival:cox" or "cox-nloglik" in params.metrics:
        return "Cox's likelihood compares each row with all others"
    if params.objective.startswith("rank:") and roles.weight is not None:
        return "XGBoost scales the weights of queries by each worker's own mean"
    return None


def extra_row_bytes(params: BoosterParams, roles: Roles, continues: bool) -> int:
    """Return the bytes that each row needs for base margins, further labels and sorted row numbers.

    ``continues`` is true for a warm start, where the initial model's predictions are the base margins.
    """
    margin_count = params.trees.outputs if continues or roles.margins else 0
    row_bytes = _FLOAT32_BYTES * (margin_count + len(roles.labels) - 1)
    if roles.qid is not None or params.objective == "survival:cox":
        row_bytes += _SORTED_INDEX_BYTES
    return row_bytes


def _check_queries(params: BoosterParams, roles: Roles) -> None:
    needing_queries = [metric for metric in params.metrics if RANKING_METRIC.match(metric)]
    if params.objective.startswith("rank:"):
        needing_queries.insert(0, params.objective)
    if needing_queries and roles.qid is None:
        raise InputError(f"{needing_queries[0]} needs each row's query: name its column with `qid=`.")


def _check_bounds(params: BoosterParams, roles: Roles) -> None:
    needing_bounds = [name for name in (params.objective, *params.metrics) if name.startswith(_NEEDS_BOUNDS)]
    if needing_bounds and not roles.bounded:
        raise InputError(
            f"{needing_bounds[0]} needs `label_lower_bound=` and `label_upper_bound=` in place of a label."
        )
    if roles.bounded and params.objective != "survival:aft":
        raise InputError(f"Label bounds are for objective=survival:aft, not {params.objective}.")


def _check_projection(params: BoosterParams) -> None:
    ratio = params.projection_ratio
    trees = params.trees
    if ratio < 1 and not (trees.vector_leaves and ratio * trees.outputs >= 1):
        raise InputError(
            f"multi_projection_ratio={ratio:g} needs multi_strategy=multi_output_tree and at least "
            f"{math.ceil(1 / ratio)} outputs, and this model has {trees.outputs}."
        )
