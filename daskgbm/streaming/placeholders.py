"""Batches that stand in for the data in those of XGBoost's passes that only count missing values."""

from enum import Enum, auto
from typing import Any

import numpy as np

from daskgbm.devices.cpu import Device
from daskgbm.planning import ellpack
from daskgbm.planning.inputs import TableShape

PLACEHOLDERS_REFUSED = (
    "This XGBoost does not take placeholder batches, so the data is read again, and on a GPU the matrix may be larger "
    "than planned."
)


class Placeholder(Enum):
    """What the counting passes are made to see, which decides the layout of the matrix."""

    #: No missing value.
    DENSE = auto()
    #: Complete rows and one missing value. On a GPU that gives every feature a field that can also say "missing".
    FULL_ROWS = auto()

    def batch(self, device: Device, rows: int, width: int, *, last: bool) -> Any:
        if self is Placeholder.DENSE or not last:
            return device.zeros(rows, width)
        values = device.arrays.zeros((rows, width), np.float32)
        values[-1, 0] = np.nan
        return values


def choose_placeholder(table: TableShape, gpu: bool) -> Placeholder | None:
    """Return what can stand in for a table, or ``None`` if XGBoost has to count the real rows."""
    if not gpu:
        return Placeholder.DENSE if table.dense and not table.sparse else None
    if table.dense:
        return Placeholder.DENSE
    return Placeholder.FULL_ROWS if ellpack.prefers_full_rows(table.features, table.longest_row) else None
