"""The metrics of the rows seen so far. Workers fill one each, and the driver merges them in order."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.special

from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import Layout, stack_columns
from daskgbm.evaluation.score_histogram import ScoreHistogram
from daskgbm.survey.query_groups import find_runs
from daskgbm.xgb import auc
from daskgbm.xgb.metrics import WeightedMeans, take_roots
from daskgbm.xgb.params import RANKING_METRIC, BoosterParams

_CURVE_POINTS, _FEWEST_POINTS = 2**18, 2**12
#: Named columns of numbers, all as long.
RowArrays = dict[str, Any]


@dataclass
class MetricAccumulator:
    settings: BoosterParams
    #: The model without its trees.
    empty_model: bytes
    layout: Layout
    roles: Roles
    by_row: WeightedMeans = field(default_factory=WeightedMeans)
    by_query: WeightedMeans = field(default_factory=WeightedMeans)
    curves: list[ScoreHistogram] = field(default_factory=list)
    #: The first and the last query, which may go on in another worker's rows.
    loose: list[RowArrays] = field(default_factory=list)

    def add(self, table: pa.Table, margins: auc.Floats) -> None:
        """Rows that all have a label, and their margins with a column for each output."""
        roles, rows = self.roles, {"margins": margins}
        if roles.bounded:
            rows["label_lower_bound"], rows["label_upper_bound"] = stack_columns(table, roles.labels).T
        else:
            rows["label"] = self.layout.encode_label(table, roles.labels)
        if roles.weight is not None:
            rows["weight"] = stack_columns(table, [roles.weight])
        if (metrics := self._metrics(by_query=False)) is not None:
            self.by_row = WeightedMeans.total([self.by_row, self._means(metrics, **rows)])
        if self.settings.global_metrics:
            self._add_to_curves(margins, rows["label"], rows.get("weight"))
        if roles.qid is not None and self._metrics(by_query=True) is not None:
            starts, keys = find_runs(table[roles.qid])
            self._add_queries(rows | {"query": np.repeat(keys, np.diff(starts, append=len(table)))})

    def merge(self, later: "MetricAccumulator") -> None:
        self.by_row = WeightedMeans.total([self.by_row, later.by_row])
        self.by_query = WeightedMeans.total([self.by_query, later.by_query])
        for own, other in zip(self.curves, later.curves, strict=False):
            own.merge(other)
        self.curves = self.curves or later.curves
        for rows in later.loose:
            self._add_queries(rows)

    def result(self) -> dict[str, float]:
        by_query = WeightedMeans.total([self.by_query, *map(self._of_queries, self.loose)])
        row_wise, query_wise, asked = take_roots(self.by_row.means), take_roots(by_query.means), self.settings.metrics
        if not asked:
            return dict(row_wise + query_wise)
        areas = self._areas() if self.curves else {}
        return dict(
            (name, areas[name]) if name in areas else (query_wise if RANKING_METRIC.match(name) else row_wise).pop(0)
            for name in asked
        )

    def _metrics(self, *, by_query: bool) -> list[str] | None:
        """Those of one kind that XGBoost computes: an empty list for its default, and ``None`` for none."""
        settings = self.settings
        if not settings.metrics:
            return [] if settings.objective.startswith("rank:") == by_query else None
        own = (name for name in settings.metrics if name not in settings.global_metrics)
        return [name for name in own if bool(RANKING_METRIC.match(name)) == by_query] or None

    def _means(self, metrics: list[str], margins: auc.Floats, **facts: Any) -> WeightedMeans:
        return WeightedMeans.of_page(
            self.empty_model, {**self.settings.values, "eval_metric": metrics}, margins, **facts
        )

    def _add_queries(self, rows: RowArrays) -> None:
        if self.loose:
            last = self.loose.pop()
            rows = {name: np.concatenate([last[name], values]) for name, values in rows.items()}
        starts = _starts(rows)
        first = 0 if self.loose or len(starts) == 1 else starts[1]
        head, whole, tail = (
            {name: values[part].copy() for name, values in rows.items()}
            for part in (slice(first), slice(first, starts[-1]), slice(starts[-1], None))
        )
        self.loose += [head, tail] if first else [tail]
        if len(whole["query"]):
            self.by_query = WeightedMeans.total([self.by_query, self._of_queries(whole)])

    def _of_queries(self, rows: RowArrays) -> WeightedMeans:
        starts = _starts(rows)
        facts = {"label": rows["label"], "group": np.diff(starts, append=len(rows["query"]))}
        weights = {"weight": rows["weight"][starts]} if "weight" in rows else {}
        return self._means(self._metrics(by_query=True) or [], rows["margins"], **facts, **weights)

    def _add_to_curves(self, margins: auc.Floats, labels: auc.Floats, weights: auc.Floats | None) -> None:
        """By margins or log-odds, which rank as probabilities do, and do not crowd near 1."""
        outputs, objective = margins.shape[1], self.settings.objective
        self.curves = self.curves or [
            ScoreHistogram(max(_CURVE_POINTS // outputs, _FEWEST_POINTS)) for _ in range(outputs)
        ]
        truths = labels.reshape(len(labels), -1)
        if objective.startswith("multi:"):
            margins = scipy.special.logit(scipy.special.softmax(margins.astype(np.float64), axis=1)).astype(np.float32)
            truths = truths == np.arange(outputs)
        elif objective == "binary:hinge":
            margins = (margins > 0).astype(np.float32)
        for curve, scores, positive in zip(
            self.curves, margins.T, np.broadcast_to(truths, margins.shape).T, strict=True
        ):
            curve.add(scores, positive, weights)

    def _areas(self) -> dict[str, float]:
        if self.settings.objective.startswith("multi:"):
            return auc.compute_multiclass_aucs([curve.chunks for curve in self.curves], np.asarray)
        each = [auc.compute_multiclass_aucs([curve.chunks], np.asarray) for curve in self.curves]
        return {name: float(np.mean([own[name] for own in each])) for name in each[0]}


def _starts(rows: RowArrays) -> Any:
    return np.flatnonzero(np.diff(rows["query"], prepend=~rows["query"][:1]))
