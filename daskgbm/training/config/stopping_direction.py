"""Warning that early stopping has guessed whether a custom metric should rise or fall."""

import warnings

from daskgbm.events import Listener, Scores
from daskgbm.training.config.request import TrainRequest


class DirectionWarning(Listener):
    """Warns after the first round, because a custom metric has no name until it has been called."""

    def __init__(self, request: TrainRequest) -> None:
        self._rule, settings = request.stopping, request.params
        self._pending = bool(request.hooks.metric and self._rule.patience and self._rule.maximize is None)
        default_is_off = str(settings.values.get("disable_default_eval_metric", 0)).lower() not in ("0", "false")
        #: XGBoost's own metrics come first among an eval set's scores.
        self._built_in_count = len(settings.metrics) or int(not default_is_off)

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        if not self._pending:
            return
        self._pending = False
        names = list(scores[self._rule.eval_set or list(scores)[-1]])
        custom_names = names[self._built_in_count :]
        if custom_names and (metric := self._rule.metric or names[-1]) in custom_names:
            better = "higher" if self._rule.maximizes(metric) else "lower"
            warnings.warn(
                f"Early stopping watches the custom metric {metric!r}, and assumes from its name that {better} is "
                "better. Pass maximize=True if higher is better, or maximize=False if lower is. An estimator takes "
                "it through an EarlyStopping callback.",
                stacklevel=1,
            )
