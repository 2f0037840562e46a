"""One rank's booster: a round at a time, with metrics over all ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from daskgbm.events import Scores
from daskgbm.model.metrics import parsed
from daskgbm.training import auc, group
from daskgbm.training.hooks import Hooks
from daskgbm.training.params import Settings


class Boosting:
    """Exact boosting on all rows. It keeps one booster, because a new one would predict with every tree again."""

    def __init__(
        self,
        settings: Settings,
        hooks: Hooks,
        params: Mapping[str, Any],
        train: xgboost.DMatrix,
        evals: Mapping[str, xgboost.DMatrix],
        model: bytes | None,
    ) -> None:
        self._settings, self._hooks, self._train, self._evals = settings, hooks, train, evals
        self.booster = xgboost.Booster(
            dict(params), [train, *evals.values()], None if model is None else bytearray(model)
        )
        self.booster.feature_names = None  # The matrices have none: the names are added on export.

    def model(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    def boost(self, iteration: int) -> Scores:
        if self._settings.is_random and iteration:
            # A round's draws must depend on the seed and the round alone, or a resumed run would repeat the
            # first ones. Only reloading the configuration makes the updater start a new generator.
            self.booster.load_config(self.booster.save_config())
            seed = np.random.SeedSequence([self._settings.seed % 2**64, iteration]).generate_state(1)[0]
            self.booster.set_param("seed", str(seed >> 1))
        self.booster.update(self._train, iteration, self._hooks.objective)
        return {name: self._evaluate(matrix, iteration) | self._custom(matrix) for name, matrix in self._evals.items()}

    def _custom(self, matrix: xgboost.DMatrix) -> dict[str, float]:
        if self._hooks.metric is None:
            return {}
        pairs = []
        if matrix.num_row():
            scores = self.booster.predict(matrix, output_margin=bool(self._hooks.objective), validate_features=False)
            found = self._hooks.metric(scores, matrix)
            pairs = found if isinstance(found, list) else [found]
        return group.mean_by_rows({str(name): float(value) for name, value in pairs}, matrix.num_row())

    def _evaluate(self, matrix: xgboost.DMatrix, iteration: int) -> dict[str, float]:
        local = parsed(self.booster.eval(matrix, "set", iteration))
        if not self._settings.trees.ranks_scores:
            return dict(local)
        labels, weights, targets = matrix.get_label(), matrix.get_weight(), self._settings.targets
        labels = labels.reshape(-1, targets) if targets > 1 else labels
        areas = auc.areas(self._scores(matrix), labels, weights if len(weights) else None, group.total)
        return in_order(self._settings, local, areas)

    def _scores(self, matrix: xgboost.DMatrix) -> auc.Floats:
        outputs, labels_only = self._settings.trees.outputs, self._settings.objective == "multi:softmax"
        if not matrix.num_row():
            return np.empty((0, outputs) if outputs > 1 else 0, np.float32)
        scores: auc.Floats = self.booster.predict(matrix, output_margin=labels_only, validate_features=False)
        if labels_only:
            scores -= scores.max(axis=1, keepdims=True)
            np.exp(scores, out=scores)
            scores /= scores.sum(axis=1, keepdims=True)
        return scores


def in_order(settings: Settings, local: list[tuple[str, float]], areas: Mapping[str, float]) -> dict[str, float]:
    """XGBoost's metrics and ours, as the user listed them."""
    if not areas:
        return dict(local)
    return dict((metric, areas[metric]) if metric in areas else local.pop(0) for metric in settings.metrics)
