"""What the sampled tier can train."""

from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.roles import Roles
from daskgbm.training.config.hooks import Hooks
from daskgbm.xgb.gradients import OBJECTIVES
from daskgbm.xgb.params import BoosterParams

_METRICS = frozenset(
    """auc aucpr error gamma-deviance gamma-nloglik logloss mae mape merror mlogloss mphe poisson-nloglik rmse rmsle
    tweedie-nloglik""".split()  # noqa: SIM905
)


def find_unsupported(settings: BoosterParams, hooks: Hooks, columns: DatasetSpec | Roles) -> str | None:
    """What of a run the tier cannot do, and why."""
    if settings.objective not in OBJECTIVES:
        return f"objective={settings.objective}. It takes {', '.join(OBJECTIVES)}"
    if strangers := [metric for metric in settings.metrics if metric.partition("@")[0] not in _METRICS]:
        return f"eval_metric={strangers[0]}, which it cannot add up page by page"
    obstacles = {
        "a custom objective, which needs a matrix of all rows": hooks.objective,
        "a custom metric, which needs a matrix of all rows": hooks.metric,
        "callbacks other than EarlyStopping and EvaluationMonitor: it grows several rounds at once": hooks.callbacks,
        "dropout, which changes the margins of earlier trees": settings.drops_trees
        or settings.values.get("booster") == "dart",
        "num_parallel_tree": int(settings.values.get("num_parallel_tree", 1)) > 1,
        "multi_strategy=multi_output_tree": settings.trees.vector_leaves,
        "several labels": len(columns.labels) > 1,
        "queries, which a sample of rows would tear apart": columns.qid is not None,
    }
    return next((what for what, present in obstacles.items() if present), None)
