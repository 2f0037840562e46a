"""The row weights with which the bin edges are computed. As in XGBoost's own sketch, a row of weight 0 is ignored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.roles import Roles

#: The name under which the survey's sample holds these weights.
SKETCH_WEIGHT = "<sketch weight>"


@dataclass(frozen=True)
class SketchWeights:
    """The rule for a row's weight in the sketch: its own weight, or 0 if its class has the weight 0.

    Other class weights do not move the bin edges.
    """

    #: The weight column, if the dataset has one.
    column: str | None
    label: str
    #: The classes of weight 0, as the user named them.
    ignored_classes: tuple[Any, ...]

    @classmethod
    def for_dataset(cls, spec: DatasetSpec, roles: Roles) -> "SketchWeights | None":
        """Return the rule for a training set, or ``None`` if all its rows have the same weight."""
        class_weights = spec.class_weight if isinstance(spec.class_weight, tuple) else ()
        ignored = tuple(label for label, weight in class_weights if weight == 0)
        if roles.weight is None and not ignored:
            return None
        return cls(roles.weight, roles.label, ignored)

    def compute(self, table: pa.Table) -> NDArray[np.float32]:
        """Return the weight of each row of a table whose rows all have a label."""
        if self.column is None:
            weights = np.ones(len(table), np.float32)
        else:
            weights = to_float_array(table[self.column]).astype(np.float32)

        if self.ignored_classes:
            labels = table[self.label]
            if pa.types.is_dictionary(labels.type):
                labels = labels.cast(pa.string())
            ignored = [label for label in labels.unique().to_pylist() if self._is_ignored(label)]
            weights[pc.is_in(labels, pa.array(ignored, labels.type)).to_numpy()] = 0
        return weights

    def _is_ignored(self, label: str | float | bool) -> bool:
        return any(names_class(class_name, label) for class_name in self.ignored_classes)


def names_class(class_name: Any, label: str | float | bool) -> bool:
    """Return whether the user's name for a class means this label. On a command line, every name is text."""
    if isinstance(label, str):
        return str(class_name) == label
    with suppress(ValueError, TypeError):
        return float({"true": 1, "false": 0}.get(str(class_name).lower(), class_name)) == label
    return False
