"""Whether the objective, the metrics and the dataset's columns make one task, and what it asks of the workers."""

import math
import re
from dataclasses import replace

from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import Class
from daskgbm.errors import InputError
from daskgbm.text import format_count
from daskgbm.xgb.params import RANKING_METRIC, BoosterParams


def check_objective(settings: BoosterParams, roles: Roles) -> None:
    """What can be told before the survey."""
    objective, ranking = settings.objective, settings.objective.startswith("rank:")
    by_query = [objective] * ranking + [metric for metric in settings.metrics if RANKING_METRIC.match(metric)]
    by_bounds = [name for name in (objective, *settings.metrics) if re.match(r"survival:aft|aft-|interval-", name)]
    if by_query and roles.qid is None:
        raise InputError(f"{by_query[0]} needs each row's query: name its column with --qid, or qid= in the Dataset.")
    if by_bounds and not roles.bounded:
        raise InputError(f"{by_bounds[0]} needs --label-lower-bound and --label-upper-bound in place of a label.")
    if roles.bounded and objective != "survival:aft":
        raise InputError(f"Label bounds are for objective=survival:aft, not {objective}.")
    if roles.qid is not None and roles.weight is not None and not ranking:
        raise InputError(f"With a qid XGBoost weighs whole queries, but {objective} weighs rows. Leave one out.")
    if (
        len(roles.labels) > 1
        and not roles.bounded
        and objective.startswith(("multi:", "rank:", "survival:", "reg:normal"))
    ):
        raise InputError(f"{objective} takes one label, not {len(roles.labels)}.")
    if len(roles.labels) > 1 and not roles.bounded and settings.trees.outputs > 1:
        raise InputError("XGBoost fits several quantiles or expectiles of one label only.")


def resolve_params(settings: BoosterParams, roles: Roles, classes: tuple[Class, ...] | None) -> BoosterParams:
    """With what the data decides."""
    if settings.binary_if_two and len(classes or ()) == 2:
        settings = replace(settings, values={**settings.values, "objective": "binary:logistic"})
    counted_classes = classes is not None and settings.objective.startswith("multi:")
    params = {**settings.values, **({"num_class": len(classes or ())} if counted_classes else {})}
    targets = 1 if roles.bounded else len(roles.labels)
    settings = replace(settings, values=params, targets=targets, grouped=roles.qid is not None)
    check_projection(settings)
    return settings


def check_projection(settings: BoosterParams) -> None:
    ratio, trees = settings.projection_ratio, settings.trees
    if ratio < 1 and not (trees.vector_leaves and ratio * trees.outputs >= 1):
        raise InputError(
            f"multi_projection_ratio={ratio:g} needs multi_strategy=multi_output_tree and at least "
            f"{math.ceil(1 / ratio)} outputs, and this model has {trees.outputs}."
        )


def check_margins(settings: BoosterParams, roles: Roles, where: str) -> None:
    if roles.margins and len(roles.margins) != (outputs := settings.trees.outputs):
        given = format_count(len(roles.margins), "column")
        raise InputError(
            f"The base margin of {where} has {given}, but the model has {format_count(outputs, 'output')}."
        )


def single_worker_reason(settings: BoosterParams, roles: Roles) -> str | None:
    """Why several workers would give another model than one, if they would."""
    if settings.objective == "survival:cox" or "cox-nloglik" in settings.metrics:
        return "Cox's likelihood compares each row with all others"
    if settings.objective.startswith("rank:") and roles.weight is not None:
        return "XGBoost scales the weights of queries by each worker's own mean"
    return None


def extra_row_bytes(settings: BoosterParams, roles: Roles, continues: bool) -> int:
    """As `Workload.row_extras`. Ranking and Cox keep sorted row numbers, for the loss and for a metric."""
    margins = settings.trees.outputs * (continues or bool(roles.margins))
    sorts = roles.qid is not None or settings.objective == "survival:cox"
    return 4 * (margins + len(roles.labels) - 1) + 16 * sorts
