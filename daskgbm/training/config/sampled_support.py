"""Deciding whether the sampled tier can train a run."""

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.roles import Roles
from daskgbm.training.config.hooks import Hooks
from daskgbm.xgb.gradients import OBJECTIVES
from daskgbm.xgb.metrics import SAMPLED_TIER_METRICS
from daskgbm.xgb.params import BoosterParams


def find_unsupported(params: BoosterParams, hooks: Hooks, columns: DatasetSpec | Roles) -> str | None:
    """Describe the first part of a run that the sampled tier cannot do, or return ``None`` if it can do all.

    The description completes the sentence "The sampled tier does not support ...".
    """
    if params.objective not in OBJECTIVES:
        return f"objective={params.objective}. It takes {', '.join(OBJECTIVES)}"
    for metric in params.metrics:
        if metric.partition("@")[0] not in SAMPLED_TIER_METRICS:
            return f"eval_metric={metric}, which it cannot add up page by page"

    if hooks.objective:
        return "a custom objective, which needs a matrix of all rows"
    if hooks.metric:
        return "a custom metric, which needs a matrix of all rows"
    if hooks.callbacks:
        return "callbacks other than EarlyStopping and EvaluationMonitor: it grows several rounds at once"

    if params.drops_trees or params.values.get("booster") == "dart":
        return "dropout, which changes the margins of earlier trees"
    if int(params.values.get("num_parallel_tree", 1)) > 1:
        return "num_parallel_tree"
    if params.trees.vector_leaves:
        return "multi_strategy=multi_output_tree"

    if len(columns.labels) > 1:
        return "several labels"
    if columns.qid is not None:
        return "queries, which a sample of rows would tear apart"
    return None
