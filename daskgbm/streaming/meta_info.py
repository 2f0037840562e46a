"""What XGBoost knows of each row besides its features and label: margin, bounds and query.

They are gathered on one pass and set on the finished matrix. So a query may cross the edge of a batch, which would
cut it in two if it were passed with the batch.
"""

from collections.abc import Callable
from typing import Any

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
#: An earlier model's margins for converted rows, on top of their own if they have any.
MarginFunction = Callable[[pa.Table, Floats | None], Floats]


class MetaInfoBuilder:
    def __init__(self, roles: Roles, init_model: MarginFunction | None) -> None:
        self._roles, self._init_model = roles, init_model
        self.clear()

    def clear(self) -> None:
        self._parts: dict[str, list[NDArray[Any]]] = {}
        self._rows = 0
        #: The last row's query and weight.
        self._last: tuple[int, float] | None = None

    def margins(self, table: pa.Table) -> Floats | None:
        own = stack_columns(table, self._roles.margins) if self._roles.margins else None
        return own if self._init_model is None else self._init_model(table, own)

    def add(self, table: pa.Table) -> None:
        roles, found = self._roles, {"base_margin": self.margins(table)}
        if roles.bounded:
            found["label_lower_bound"], found["label_upper_bound"] = stack_columns(table, roles.labels).T
        if roles.qid is not None:
            found |= self._queries(table, roles.qid)
        self._rows += len(table)
        for name, values in found.items():
            if values is not None:
                self._parts.setdefault(name, []).append(values)

    def set_on(self, matrix: xgboost.DMatrix) -> None:
        while self._parts:
            name, parts = self._parts.popitem()
            values = np.concatenate(parts)
            matrix.set_info(**{name: np.diff(np.append(values, self._rows)) if name == "group" else values})

    def _queries(self, table: pa.Table, qid: str) -> dict[str, Any]:
        """Where each query begins, and its weight."""
        starts, keys = find_runs(table[qid])
        name = self._roles.weight
        weights = np.ones(len(table), np.float32) if name is None else stack_columns(table, [name])
        own = weights[starts]
        if goes_on := bool(self._last is not None and self._last[0] == keys[0]):
            own[0] = self._last[1]  # type: ignore[index]
        if len(odd := np.flatnonzero(np.repeat(own, np.diff(np.append(starts, len(table)))) != weights)):
            raise InputError(
                f"The weight {name!r} differs within the query {excerpt(table[qid][odd[0]].as_py())}. "
                "XGBoost weighs whole queries, so give a query's rows one weight."
            )
        self._last = keys[-1], own[-1]
        return {"group": self._rows + starts[goes_on:], "weight": None if name is None else own[goes_on:]}
