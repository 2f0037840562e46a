"""From converted rows to named prediction columns."""

import json

import numpy as np
import pyarrow as pa
import xgboost

from daskgbm.data.blocks import Block
from daskgbm.model.export import schema_of
from daskgbm.streaming.device import Device


class Scorer:
    def __init__(self, model: bytes, device: Device, threads: int) -> None:
        self._booster = xgboost.Booster({"device": device.name, "nthread": threads}, model_file=bytearray(model))
        self._device = device
        self.layout = schema_of(self._booster).layout
        learner = json.loads(self._booster.save_config())["learner"]
        self._gives_classes = learner["objective"]["name"] in ("multi:softmax", "binary:hinge")

    def score(self, table: pa.Table) -> pa.Table:
        """``prediction``, or ``prediction_<class or target>`` for each of several."""
        return self._predict(self.layout.encode(table, self._device.allocate))

    def schema(self) -> pa.Schema:
        width = len(self.layout.features)
        return self._predict([Block(list(range(width)), np.full((width, 1), np.nan, np.float32))]).schema

    def _predict(self, blocks: list[Block]) -> pa.Table:
        predicted = self._booster.inplace_predict(self._device.widen(blocks), validate_features=False)
        values, classes = self._device.to_host(predicted), self.layout.classes
        if self._gives_classes:
            indices = values.astype(np.int64)
            return pa.table({"prediction": indices if classes is None else pa.array(classes).take(indices)})
        if values.ndim == 1:
            return pa.table({"prediction": values})
        names = range(values.shape[1]) if classes is None else classes
        return pa.table({f"prediction_{name}": column for name, column in zip(names, values.T, strict=True)})
