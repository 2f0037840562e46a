"""One rank's booster: a round at a time, with metrics over all ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from daskgbm.array_module import Array
from daskgbm.devices.cpu import Device
from daskgbm.events import Scores
from daskgbm.training.config.hooks import Hooks
from daskgbm.xgb import auc, collective
from daskgbm.xgb.metrics import parse_eval_report
from daskgbm.xgb.params import BoosterParams


def can_seed_itself(settings: BoosterParams, device: str) -> bool:
    """Return whether XGBoost's own ``seed_per_iteration`` is to make a resumed run draw as an unbroken one does.

    The other way, reloading the configuration, makes the GPU updater walk the whole cache once more in every round.
    The CPU keeps that way, since it costs nothing there and the draws of existing runs depend on it. In 3.2 the
    parameter misses column sampling, and with a custom objective it comes too late for dropout.
    """
    version = tuple(map(int, xgboost.__version__.split(".")[:2]))
    return device == "cuda" and version >= (3, 4) and settings.is_random and not settings.drops_trees


class ExactTrainer:
    """Exact boosting on all rows. It keeps one booster, because a new one would predict with every tree again."""

    def __init__(
        self,
        settings: BoosterParams,
        hooks: Hooks,
        params: Mapping[str, Any],
        train: xgboost.DMatrix,
        evals: Mapping[str, xgboost.DMatrix],
        model: bytes | None,
        device: Device,
        *,
        seeds_itself: bool = False,
    ) -> None:
        """With ``seeds_itself``, XGBoost derives each round's random draws from the rounds in its model."""
        self._device, self._seeds_itself = device, seeds_itself
        #: The labels and weights of the eval sets by name, where AUC keeps them on a GPU.
        self._targets: dict[str, tuple[Array, Array | None]] = {}
        if seeds_itself:
            params = {**params, "seed_per_iteration": True}
        self._settings, self._hooks, self._train, self._evals = settings, hooks, train, evals
        self.booster = xgboost.Booster(
            dict(params), [train, *evals.values()], None if model is None else bytearray(model)
        )
        self.booster.feature_names = None  # The matrices have none: the names are added on export.

    def model(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    def boost(self, iteration: int) -> Scores:
        if self._settings.is_random and iteration and not self._seeds_itself:
            # A round's draws must depend on the seed and the round alone, or a resumed run would repeat the
            # first ones. Only reloading the configuration makes the updater start a new generator.
            self.booster.load_config(self.booster.save_config())
            seed = np.random.SeedSequence([self._settings.seed % 2**64, iteration]).generate_state(1)[0]
            self.booster.set_param("seed", str(seed >> 1))
        self.booster.update(self._train, iteration, self._hooks.objective)
        return {name: self._evaluate(name, iteration) | self._custom(matrix) for name, matrix in self._evals.items()}

    def _custom(self, matrix: xgboost.DMatrix) -> dict[str, float]:
        if self._hooks.metric is None:
            return {}
        pairs = []
        if matrix.num_row():
            scores = self.booster.predict(matrix, output_margin=bool(self._hooks.objective), validate_features=False)
            found = self._hooks.metric(scores, matrix)
            pairs = found if isinstance(found, list) else [found]
        return collective.mean_by_rows({str(name): float(value) for name, value in pairs}, matrix.num_row())

    def _evaluate(self, name: str, iteration: int) -> dict[str, float]:
        matrix = self._evals[name]
        local = parse_eval_report(self.booster.eval(matrix, "set", iteration))
        if not self._settings.trees.computes_auc:
            return dict(local)
        areas = auc.compute_aucs(self._scores(matrix), *self._labels_and_weights(name), collective.allreduce_sum)
        return order_metrics(self._settings, local, areas)

    def _labels_and_weights(self, name: str) -> tuple[Array, Array | None]:
        if name in self._targets:
            return self._targets[name]
        matrix, upload = self._evals[name], self._device.upload
        labels, weights = matrix.get_label(), matrix.get_weight()
        if self._settings.targets > 1:
            labels = labels.reshape(-1, self._settings.targets)
        found = upload(labels), upload(weights) if len(weights) else None
        # The user's own code can change them in the matrix, and on the CPU fetching them again costs next to nothing.
        if self._device.name != "cpu" and not (self._hooks.objective or self._hooks.metric):
            self._targets[name] = found
        return found

    def _scores(self, matrix: xgboost.DMatrix) -> Array:
        outputs, labels_only = self._settings.trees.outputs, self._settings.objective == "multi:softmax"
        arrays = self._device.arrays
        if not matrix.num_row():
            return arrays.empty((0, outputs) if outputs > 1 else 0, np.float32)
        # XGBoost gives its cached predictions only as a host array, so they make one round trip.
        scores = self._device.upload(self.booster.predict(matrix, output_margin=labels_only, validate_features=False))
        if labels_only:
            scores -= scores.max(axis=1, keepdims=True)
            arrays.exp(scores, out=scores)
            scores /= scores.sum(axis=1, keepdims=True)
        return scores


def order_metrics(
    settings: BoosterParams, local: list[tuple[str, float]], areas: Mapping[str, float]
) -> dict[str, float]:
    """XGBoost's metrics and ours, as the user listed them."""
    if not areas:
        return dict(local)
    return dict((metric, areas[metric]) if metric in areas else local.pop(0) for metric in settings.metrics)
