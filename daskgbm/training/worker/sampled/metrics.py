"""Metrics of paged margins, over all rows of all ranks."""

from collections.abc import Iterator

from daskgbm.training.worker.exact import in_order
from daskgbm.training.worker.sampled.page_store import Ledger
from daskgbm.xgb import auc, collective
from daskgbm.xgb.gradients import Loss, Page
from daskgbm.xgb.metrics import Means, rooted


def scores(ledger: Ledger, loss: Loss, bare: bytes, device: str) -> dict[str, float]:
    """A collective call. ``bare`` is the model without its trees."""
    settings, own = loss.settings, Means()

    def of_page(page: Page) -> Means:
        params = settings.booster_params(device)
        return Means.of_page(bare, params, page.margins.T, label=page.labels, weight=page.weights)

    if settings.metrics != tuple(settings.global_metrics) or not settings.metrics:
        own = Means.total(ledger.scan(of_page))
    local = rooted(collective.mean_by_rows(own.means, own.weight))
    return in_order(settings, local, _areas(ledger, loss) if settings.global_metrics else {})


def _areas(ledger: Ledger, loss: Loss) -> dict[str, float]:
    def against_rest(k: int, several: bool) -> auc.Chunks:
        def chunks() -> Iterator[auc.Chunk]:
            return ledger.scan(
                lambda page: (loss.predictions(page)[k], page.labels == k if several else page.labels, page.weights)
            )

        return chunks

    outputs = loss.settings.trees.outputs
    return auc.areas_of_classes([against_rest(k, outputs > 1) for k in range(outputs)], collective.total)
