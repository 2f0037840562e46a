"""From converted rows to named columns: predictions, leaves and SHAP values."""

import itertools
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

from daskgbm.array_module import to_host
from daskgbm.devices.cpu import Device
from daskgbm.encoding.layout import Layout, stack_columns
from daskgbm.errors import InputError

MOST_COLUMNS = 100_000


@dataclass(frozen=True)
class OutputKinds:
    """As the arguments of ``Booster.predict``. All but the first add columns."""

    output_margin: bool = False
    pred_leaf: bool = False
    pred_contribs: bool = False
    pred_interactions: bool = False


class Scorer:
    """``layout`` is the model's, under the names of the rows to be scored. Its margins are columns of those."""

    def __init__(self, model: bytes, layout: Layout, wanted: OutputKinds, device: Device, threads: int = 1) -> None:
        self._booster = xgboost.Booster({"device": device.name, "nthread": threads}, model_file=bytearray(model))
        self._layout, self._wanted, self._device = layout, wanted, device
        learner = json.loads(self._booster.save_config())["learner"]
        self._linear = learner["gradient_booster"]["name"] == "gblinear"
        #: Whether its predictions are class indices.
        self.classifies = learner["objective"]["name"] in ("multi:softmax", "binary:hinge")
        self._gives_classes, self._lock = self.classifies and not wanted.output_margin, threading.Lock()

    def values(self, rows: Any, margins: Any, output_margin: bool) -> NDArray[np.float32]:
        """The predictions for encoded rows. Threads may call it at once."""
        if self._linear:
            with self._lock:
                return np.asarray(self._predict(rows, margins, output_margin=output_margin))
        kind = "margin" if output_margin else "value"
        found = self._booster.inplace_predict(rows, predict_type=kind, base_margin=margins, validate_features=False)
        return to_host(found)

    def score(self, table: pa.Table) -> pa.Table:
        rows = self._device.widen(self._layout.encode(table, self._device.allocate))
        columns = self._columns(rows, stack_columns(table, self._layout.margins) if self._layout.margins else None)
        return pa.table(columns, names=self._names)

    def schema(self) -> pa.Schema:
        """Also refuses what this model cannot give."""
        names = self._names
        try:
            return pa.table(self._columns(self._blank, None), names=names).schema
        except ValueError as error:
            reason = str(error).partition("Stack trace")[0].strip().rpartition(": ")[2]
            raise InputError(f"XGBoost cannot give that for this model: {reason}") from None

    @cached_property
    def outputs(self) -> int:
        return int(self._predict(self._blank, None, output_margin=True).size)

    @property
    def _blank(self) -> Any:
        return np.full((1, self._layout.width), np.nan, np.float32)

    def _columns(self, rows: Any, margins: Any) -> list[Any]:
        wanted, classes = self._wanted, self._layout.classes
        values = self.values(rows, margins, wanted.output_margin)
        if self._gives_classes:
            indices = values.astype(np.int64).ravel()
            columns = [indices if classes is None else pa.array(classes).take(indices)]
        else:
            columns = _by_column(values)
        if wanted.pred_leaf:
            columns += _by_column(self._predict(rows, margins, pred_leaf=True))
        if wanted.pred_contribs:
            columns += _by_column(self._predict(rows, margins, pred_contribs=True))
        if wanted.pred_interactions:
            columns += _by_column(self._predict(rows, margins, pred_interactions=True))
        return columns

    def _predict(self, rows: Any, margins: Any, **what: Any) -> Any:
        matrix = xgboost.DMatrix(rows, base_margin=margins, nthread=1)
        return self._booster.predict(matrix, validate_features=False, **what)

    @cached_property
    def _names(self) -> list[str]:
        wanted, layout = self._wanted, self._layout
        terms = layout.width + 1
        count = self.outputs * (terms * wanted.pred_contribs + terms**2 * wanted.pred_interactions)
        if count > MOST_COLUMNS:
            raise InputError(f"That would be {count:,} columns of SHAP values, and the limit is {MOST_COLUMNS:,}.")
        if wanted.pred_leaf and self._linear:
            raise InputError("A linear model has no leaves.")
        own: Sequence[object] = layout.classes or layout.targets or range(self.outputs)
        outputs = [f"_{name}" for name in own] if self.outputs > 1 else [""]
        names = ["prediction"] if self._gives_classes else [f"prediction{output}" for output in outputs]
        if wanted.pred_leaf:
            names += [f"leaf_{tree}" for tree in range(self._predict(self._blank, None, pred_leaf=True).size)]
        features = [*(name + "_" * (name == "bias") for name in layout.names), "bias"] if count else []
        if wanted.pred_contribs:
            names += [f"contrib{output}_{name}" for output in outputs for name in features]
        if wanted.pred_interactions:
            names += [f"interaction{output}_{a}:{b}" for output, a, b in itertools.product(outputs, features, features)]
        if len(set(names)) < len(names):
            raise InputError("Two columns of SHAP values would get one name. Rename a class or a feature.")
        return names


def _by_column(values: Any) -> list[Any]:
    return list(np.ascontiguousarray(values.reshape(len(values), -1).T))
