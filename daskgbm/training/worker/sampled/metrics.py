"""Computing an eval set's metrics from its pages, over the rows of all ranks.

This module names no metric. `daskgbm.xgb.metrics` lists them, and explains how to add one.
"""

from functools import partial

from daskgbm.training.worker.exact import order_metrics
from daskgbm.training.worker.sampled.page_store import PageStore
from daskgbm.xgb import auc, collective
from daskgbm.xgb.gradients import Loss, Page
from daskgbm.xgb.metrics import WeightedMeans, take_roots


def compute_metrics(page_store: PageStore, loss: Loss, empty_model: bytes, device: str) -> dict[str, float]:
    """Return the metrics in the user's order. This is a collective call. ``empty_model`` is the model without trees."""
    builtin_values = _compute_builtin_metrics(page_store, loss, empty_model, device)
    global_values = _compute_global_metrics(page_store, loss) if loss.params.global_metrics else {}
    return order_metrics(loss.params, builtin_values, global_values)


def _compute_builtin_metrics(
    page_store: PageStore, loss: Loss, empty_model: bytes, device: str
) -> list[tuple[str, float]]:
    params = loss.params

    def evaluate_page(page: Page) -> WeightedMeans:
        booster_params = params.booster_params(device)
        return WeightedMeans.of_page(
            empty_model, booster_params, page.margins.T, label=page.labels, weight=page.weights
        )

    rank_total = WeightedMeans()
    if params.builtin_metrics or not params.metrics:  # If the user names no metric, XGBoost computes its default one.
        rank_total = WeightedMeans.total(page_store.scan(evaluate_page))
    return take_roots(collective.mean_by_rows(rank_total.means, rank_total.weight))


def _compute_global_metrics(page_store: PageStore, loss: Loss) -> dict[str, float]:
    outputs = loss.params.trees.outputs

    def make_chunk(output: int, page: Page) -> auc.Chunk:
        positive = page.labels == output if outputs > 1 else page.labels
        return loss.predict(page)[output], positive, page.weights

    def scan_output(output: int) -> auc.Chunks:
        return lambda: page_store.scan(partial(make_chunk, output))

    return auc.compute_multiclass_aucs([scan_output(output) for output in range(outputs)], collective.allreduce_sum)
