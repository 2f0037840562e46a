"""Collecting what XGBoost calls meta info, other than labels and row weights: base margins, label bounds and queries.

These values are collected during one pass, and set on the finished matrix. If they were passed with each batch, a
query that crosses the edge of a batch would become two queries.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

from daskgbm.data.roles import Roles
from daskgbm.encoding.layout import stack_columns
from daskgbm.errors import InputError
from daskgbm.survey.query_groups import find_runs
from daskgbm.text import excerpt

Floats = NDArray[np.float32]
#: A function that returns a warm start's margins for some rows, on top of the rows' base margins if they have any.
MarginFunction = Callable[[pa.Table, Floats | None], Floats]


class _Query(NamedTuple):
    """A query's key, as `find_runs` gives it, and the query's weight."""

    key: int
    weight: float


class MetaInfoBuilder:
    """Collects the meta info of one rank's rows of one dataset. It lives on a worker until the matrix is built."""

    def __init__(self, roles: Roles, init_model: MarginFunction | None) -> None:
        self._roles = roles
        self._init_model = init_model
        self.clear()

    def clear(self) -> None:
        #: The arrays of each batch, by keyword of ``DMatrix.set_info``. ``group`` holds the queries' first rows.
        self._parts: dict[str, list[NDArray[Any]]] = {}
        self._rows = 0
        #: The query of the last row so far, which may continue in the next batch.
        self._last_query: _Query | None = None

    def compute_margins(self, table: pa.Table) -> Floats | None:
        """Return the margins that the rows start from, or ``None`` if they start from the model's intercept."""
        base_margins = stack_columns(table, self._roles.margins) if self._roles.margins else None
        return base_margins if self._init_model is None else self._init_model(table, base_margins)

    def add(self, table: pa.Table) -> None:
        """Collect the meta info of the next batch, which must have at least one row."""
        if (margins := self.compute_margins(table)) is not None:
            self._append("base_margin", margins)
        if self._roles.bounded:
            lower_bounds, upper_bounds = stack_columns(table, self._roles.labels).T
            self._append("label_lower_bound", lower_bounds)
            self._append("label_upper_bound", upper_bounds)
        if self._roles.qid is not None:
            self._add_queries(table, self._roles.qid)
        self._rows += len(table)

    def set_on(self, matrix: xgboost.DMatrix) -> None:
        """Move the meta info into the matrix, one field at a time, so that little of it is in memory twice."""
        while self._parts:
            name, parts = self._parts.popitem()
            values = np.concatenate(parts)
            if name == "group":
                values = np.diff(np.append(values, self._rows))  # XGBoost takes the sizes of the queries.
            matrix.set_info(**{name: values})

    def _append(self, name: str, values: NDArray[Any]) -> None:
        self._parts.setdefault(name, []).append(values)

    def _add_queries(self, table: pa.Table, qid: str) -> None:
        """Collect the first row and the weight of each query that begins in this batch."""
        starts, keys = find_runs(table[qid])
        weight_column = self._roles.weight
        if weight_column is None:
            row_weights = np.ones(len(table), np.float32)
        else:
            row_weights = stack_columns(table, [weight_column])
        query_weights = row_weights[starts]

        first_new_query = 0
        if self._last_query is not None and self._last_query.key == keys[0]:
            first_new_query = 1
            query_weights[0] = self._last_query.weight

        query_sizes = np.diff(np.append(starts, len(table)))
        differing_rows = np.flatnonzero(np.repeat(query_weights, query_sizes) != row_weights)
        if len(differing_rows):
            query = excerpt(table[qid][differing_rows[0]].as_py())
            raise InputError(
                f"The weight {weight_column!r} differs within the query {query}. "
                "XGBoost weighs whole queries, so give a query's rows one weight."
            )

        self._last_query = _Query(keys[-1], query_weights[-1])
        self._append("group", self._rows + starts[first_new_query:])
        if weight_column is not None:
            self._append("weight", query_weights[first_new_query:])
