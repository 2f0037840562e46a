"""Warning the user when early stopping has to guess whether a custom metric should rise or fall."""

import warnings

from daskgbm.events import Listener, Scores
from daskgbm.training.config.request import TrainRequest
from daskgbm.xgb.params import BoosterParams


class DirectionWarning(Listener):
    """Warns if early stopping watches a custom metric without being told its direction.

    The listener lives on the driver for one run. It waits for the first round, because a custom metric has no name
    until it has been called.
    """

    def __init__(self, request: TrainRequest) -> None:
        self._rule = request.stopping
        self._needs_check = bool(request.hooks.metric and self._rule.patience and self._rule.maximize is None)
        self._built_in_count = _count_built_in_metrics(request.params)

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        if not self._needs_check:
            return
        self._needs_check = False

        # XGBoost's own metrics come first among an eval set's scores.
        metrics = list(scores[self._rule.eval_set or list(scores)[-1]])
        custom_metrics = metrics[self._built_in_count :]
        if not custom_metrics:
            return

        watched = self._rule.metric or metrics[-1]
        if watched in custom_metrics:
            direction = "higher" if self._rule.maximizes(watched) else "lower"
            warnings.warn(
                f"Early stopping watches the custom metric {watched!r}, and assumes from its name that {direction} is "
                "better. Pass `maximize=True` if higher is better, or `maximize=False` if lower is.",
                stacklevel=1,
            )


def _count_built_in_metrics(params: BoosterParams) -> int:
    """Return the number of metrics that XGBoost itself reports for each eval set."""
    if params.metrics:
        return len(params.metrics)
    has_default_metric = str(params.values.get("disable_default_eval_metric", 0)).lower() in ("0", "false")
    return 1 if has_default_metric else 0
