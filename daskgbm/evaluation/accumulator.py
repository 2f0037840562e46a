"""Accumulating a model's metrics one batch of rows at a time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.special
from numpy.typing import NDArray

from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import Layout, stack_columns
from daskgbm.evaluation.score_histogram import ScoreHistogram, find_run_starts
from daskgbm.survey.query_groups import find_runs
from daskgbm.xgb import auc
from daskgbm.xgb.metrics import RANKING_METRIC, WeightedMeans, take_roots
from daskgbm.xgb.params import BoosterParams

#: The histograms of a model's outputs divide this many bins among them, down to a minimum for each histogram.
_TOTAL_HISTOGRAM_BINS = 2**18
_MIN_HISTOGRAM_BINS = 2**12
#: Arrays of equal length, by name: "margins", "query", and the arguments of `xgboost.DMatrix.set_info`.
RowArrays = dict[str, Any]


@dataclass
class MetricAccumulator:
    """The metrics of the rows seen so far.

    Each worker fills one accumulator during an evaluation, and the driver merges them in the order of their rows.
    XGBoost computes the metrics that are means over rows or over queries. AUC and AUCPR come from histograms of scores.
    """

    params: BoosterParams
    #: The model without its trees, which lets XGBoost compute metrics from margins that are already known.
    empty_model: bytes
    layout: Layout
    roles: Roles
    row_means: WeightedMeans = field(default_factory=WeightedMeans)
    query_means: WeightedMeans = field(default_factory=WeightedMeans)
    #: One histogram for each of the model's outputs, if AUC or AUCPR is among the metrics.
    histograms: list[ScoreHistogram] = field(default_factory=list)
    #: The rows of the first and the last query. They are not in `query_means`, because these queries may continue in
    #: the next batch or in another worker's rows.
    boundary_queries: list[RowArrays] = field(default_factory=list)

    def add(self, table: pa.Table, margins: auc.Floats) -> None:
        """Add a batch of rows that all have a label. ``margins`` has a column for each of the model's outputs."""
        roles = self.roles
        rows = {"margins": margins}
        if roles.bounded:
            rows["label_lower_bound"], rows["label_upper_bound"] = stack_columns(table, roles.labels).T
        else:
            rows["label"] = self.layout.encode_label(table, roles.labels)
        if roles.weight is not None:
            rows["weight"] = stack_columns(table, [roles.weight])

        row_metrics = self._select_metrics(by_query=False)
        if row_metrics is not None:
            self.row_means = WeightedMeans.total([self.row_means, self._compute_means(row_metrics, **rows)])

        if self.params.global_metrics:
            self._add_to_histograms(margins, rows["label"], rows.get("weight"))

        if roles.qid is not None and self._select_metrics(by_query=True) is not None:
            query_starts, query_keys = find_runs(table[roles.qid])
            query_sizes = np.diff(query_starts, append=len(table))
            self._add_queries(rows | {"query": np.repeat(query_keys, query_sizes)})

    def merge(self, later: "MetricAccumulator") -> None:
        """Add an accumulator whose rows come directly after the rows of this one."""
        self.row_means = WeightedMeans.total([self.row_means, later.row_means])
        self.query_means = WeightedMeans.total([self.query_means, later.query_means])

        # An accumulator that has seen no rows has no histograms.
        for histogram, later_histogram in zip(self.histograms, later.histograms, strict=False):
            histogram.merge(later_histogram)
        self.histograms = self.histograms or later.histograms

        for rows in later.boundary_queries:
            self._add_queries(rows)

    def result(self) -> dict[str, float]:
        """Return each metric's value, in the order in which the metrics were requested."""
        query_means = WeightedMeans.total([self.query_means, *map(self._compute_query_means, self.boundary_queries)])
        row_scores = take_roots(self.row_means.means)
        query_scores = take_roots(query_means.means)
        if not self.params.metrics:
            return dict(row_scores + query_scores)

        # XGBoost may report a metric under another name than the requested one, so its scores are matched by position.
        areas = self._compute_areas() if self.histograms else {}
        scores = []
        for name in self.params.metrics:
            if name in areas:
                scores.append((name, areas[name]))
            elif RANKING_METRIC.match(name):
                scores.append(query_scores.pop(0))
            else:
                scores.append(row_scores.pop(0))
        return dict(scores)

    def _select_metrics(self, *, by_query: bool) -> list[str] | None:
        """Return the metrics that XGBoost averages over queries, or those that it averages over rows.

        An empty list stands for the objective's default metric, and ``None`` means that there is nothing to compute.
        """
        params = self.params
        if not params.metrics:
            default_is_by_query = params.objective.startswith("rank:")
            return [] if default_is_by_query == by_query else None

        mean_metrics = [name for name in params.metrics if name not in params.global_metrics]
        return [name for name in mean_metrics if bool(RANKING_METRIC.match(name)) == by_query] or None

    def _compute_means(self, metrics: list[str], margins: auc.Floats, **meta_info: Any) -> WeightedMeans:
        params = {**self.params.values, "eval_metric": metrics}
        return WeightedMeans.of_page(self.empty_model, params, margins, **meta_info)

    def _add_queries(self, rows: RowArrays) -> None:
        """Score the queries that are known to be complete, and hold the others back in `boundary_queries`."""
        if self.boundary_queries:
            last_query = self.boundary_queries.pop()
            rows = {name: np.concatenate([last_query[name], values]) for name, values in rows.items()}
        query_starts = find_run_starts(rows["query"])

        complete_start = 0
        if not self.boundary_queries and len(query_starts) > 1:
            complete_start = query_starts[1]
            self.boundary_queries.append(_copy_rows(rows, 0, complete_start))
        complete_stop = query_starts[-1]
        self.boundary_queries.append(_copy_rows(rows, complete_stop, None))

        if complete_start < complete_stop:
            complete_means = self._compute_query_means(_copy_rows(rows, complete_start, complete_stop))
            self.query_means = WeightedMeans.total([self.query_means, complete_means])

    def _compute_query_means(self, rows: RowArrays) -> WeightedMeans:
        query_starts = find_run_starts(rows["query"])
        meta_info = {"label": rows["label"], "group": np.diff(query_starts, append=len(rows["query"]))}
        if "weight" in rows:
            meta_info["weight"] = rows["weight"][query_starts]  # XGBoost takes one weight for each query.
        return self._compute_means(self._select_metrics(by_query=True) or [], rows["margins"], **meta_info)

    def _add_to_histograms(self, margins: auc.Floats, labels: auc.Floats, weights: auc.Floats | None) -> None:
        """Add rows by their margins or log-odds, which sort as the probabilities do but do not crowd near 1."""
        outputs = margins.shape[1]
        if not self.histograms:
            max_bins = max(_TOTAL_HISTOGRAM_BINS // outputs, _MIN_HISTOGRAM_BINS)
            self.histograms = [ScoreHistogram(max_bins) for _ in range(outputs)]

        scores = margins
        targets: NDArray[Any] = labels.reshape(len(labels), -1)
        if self.params.objective.startswith("multi:"):
            probabilities = scipy.special.softmax(margins.astype(np.float64), axis=1)
            scores = scipy.special.logit(probabilities).astype(np.float32)
            targets = targets == np.arange(outputs)
        elif self.params.objective == "binary:hinge":
            scores = (margins > 0).astype(np.float32)

        targets = np.broadcast_to(targets, scores.shape)
        for histogram, output_scores, output_targets in zip(self.histograms, scores.T, targets.T, strict=True):
            histogram.add(output_scores, output_targets, weights)

    def _compute_areas(self) -> dict[str, float]:
        """Return AUC and AUCPR. For a model with several labels, each is the mean over the labels."""
        # The histograms are already merged, so `np.asarray` stands in for the sum over all ranks.
        chunk_sources = [histogram.iter_chunks for histogram in self.histograms]
        if self.params.objective.startswith("multi:"):
            return auc.compute_multiclass_aucs(chunk_sources, np.asarray)

        label_areas = [auc.compute_multiclass_aucs([chunks], np.asarray) for chunks in chunk_sources]
        return {name: float(np.mean([areas[name] for areas in label_areas])) for name in label_areas[0]}


def _copy_rows(rows: RowArrays, start: int, stop: int | None) -> RowArrays:
    """Return a range of rows as copies, since a view would keep the whole batch in memory."""
    return {name: values[start:stop].copy() for name, values in rows.items()}
