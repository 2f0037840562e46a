"""Metrics of paged margins, over all rows of all ranks."""

from collections.abc import Iterator

from daskgbm.training.worker.exact import order_metrics
from daskgbm.training.worker.sampled.page_store import PageStore
from daskgbm.xgb import auc, collective
from daskgbm.xgb.gradients import Loss, Page
from daskgbm.xgb.metrics import WeightedMeans, take_roots


def compute_metrics(page_store: PageStore, loss: Loss, empty_model: bytes, device: str) -> dict[str, float]:
    """A collective call. ``bare`` is the model without its trees."""
    settings, own = loss.params, WeightedMeans()

    def of_page(page: Page) -> WeightedMeans:
        params = settings.booster_params(device)
        return WeightedMeans.of_page(empty_model, params, page.margins.T, label=page.labels, weight=page.weights)

    if settings.metrics != tuple(settings.global_metrics) or not settings.metrics:
        own = WeightedMeans.total(page_store.scan(of_page))
    local = take_roots(collective.mean_by_rows(own.means, own.weight))
    return order_metrics(settings, local, _areas(page_store, loss) if settings.global_metrics else {})


def _areas(page_store: PageStore, loss: Loss) -> dict[str, float]:
    def against_rest(k: int, several: bool) -> auc.Chunks:
        def chunks() -> Iterator[auc.Chunk]:
            return page_store.scan(
                lambda page: (loss.predictions(page)[k], page.labels == k if several else page.labels, page.weights)
            )

        return chunks

    outputs = loss.params.trees.outputs
    return auc.compute_multiclass_aucs([against_rest(k, outputs > 1) for k in range(outputs)], collective.allreduce_sum)
