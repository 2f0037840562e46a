"""Metrics of paged margins, over all rows of all ranks."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import xgboost

from daskgbm.training import auc, group
from daskgbm.training.booster import in_order, parsed
from daskgbm.training.sampled.ledger import Ledger
from daskgbm.training.sampled.losses import Loss, Page

#: These are the root of a weighted mean over the rows, and the others that XGBoost computes here are such a mean.
_ROOTS = ("rmse", "rmsle")


def scores(ledger: Ledger, loss: Loss, bare: bytes) -> dict[str, float]:
    """A collective call. ``bare`` is the model without its trees."""
    settings, sums, weight = loss.settings, dict[str, float](), 0.0
    if settings.metrics != tuple(settings.global_metrics) or not settings.metrics:
        for own, found in ledger.scan(lambda page: _by_xgboost(page, loss, bare)):
            weight += own
            sums |= {name: sums.get(name, 0) + own * value ** (1 + (name in _ROOTS)) for name, value in found}
    means = group.mean_by_rows({name: total / weight for name, total in sums.items()}, weight)
    local = [(name, mean**0.5 if name in _ROOTS else mean) for name, mean in means.items()]
    return in_order(settings, local, _areas(ledger, loss) if settings.global_metrics else {})


def _by_xgboost(page: Page, loss: Loss, bare: bytes) -> tuple[float, list[tuple[str, float]]]:
    """The page's weight and its metrics."""
    weight = float(len(page.labels) if page.weights is None else page.weights.sum(dtype=np.float64))
    if not weight:
        return 0, []
    booster = xgboost.Booster(loss.settings.booster_params("cpu") | {"nthread": 1}, model_file=bytearray(bare))
    nothing = scipy.sparse.csr_matrix((len(page.labels), booster.num_features()), dtype=np.float32)
    matrix = xgboost.DMatrix(nothing, page.labels, weight=page.weights, base_margin=page.margins.T, nthread=1)
    return weight, parsed(booster.eval(matrix, "set"))


def _areas(ledger: Ledger, loss: Loss) -> dict[str, float]:
    def against_rest(k: int, several: bool) -> auc.Chunks:
        def chunks() -> Iterator[auc.Chunk]:
            return ledger.scan(
                lambda page: (loss.predictions(page)[k], page.labels == k if several else page.labels, page.weights)
            )

        return chunks

    outputs = loss.settings.trees.outputs
    return auc.areas_of_classes([against_rest(k, outputs > 1) for k in range(outputs)], group.total)
