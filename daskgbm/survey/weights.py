"""The weights that place the bins. As in XGBoost's own sketch, a row of weight 0 has no part in them."""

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
    """A row's own weight, or 0 if its class has the weight 0. Other class weights do not move the bins."""

    column: str | None
    label: str
    #: The classes of weight 0, as the user named them.
    ignored_classes: tuple[Any, ...]

    @classmethod
    def of(cls, spec: DatasetSpec, roles: Roles) -> "SketchWeights | None":
        """Return ``None`` if all rows count alike."""
        by_class = spec.class_weight if isinstance(spec.class_weight, tuple) else ()
        ignored = tuple(label for label, weight in by_class if weight == 0)
        return cls(roles.weight, roles.label, ignored) if roles.weight is not None or ignored else None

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
        return any(names_class(given, label) for given in self.ignored_classes)


def names_class(given: Any, label: str | float | bool) -> bool:
    """Return whether the user's name for a class, which is text on a command line, means this value of the label."""
    if isinstance(label, str):
        return str(given) == label
    with suppress(ValueError, TypeError):
        return float({"true": 1, "false": 0}.get(str(given).lower(), given)) == label
    return False
