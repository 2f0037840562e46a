"""Placeholder batches, which save reading the data more than once.

XGBoost makes several passes over its iterator, but only one pass bins the values. The other passes only count the
missing values, so batches of zeros can replace the data in them.
"""

from enum import Enum, auto
from typing import Any

import numpy as np

from daskgbm.devices.cpu import Device
from daskgbm.planning.inputs import TableShape
from daskgbm.planning.matrix import ellpack

PLACEHOLDERS_REFUSED = (
    "This XGBoost does not take placeholder batches, so the data is read again, and on a GPU the matrix may be larger "
    "than planned."
)


class Placeholder(Enum):
    """What the counting passes are shown. XGBoost chooses the layout of its matrix from that."""

    #: The batches have no missing value.
    DENSE = auto()
    #: All rows are complete but the last, which has one missing value. On a GPU, XGBoost then gives every feature a
    #: fixed field in each row, which can also say "missing".
    FULL_ROWS = auto()

    def make_batch(self, device: Device, rows: int, width: int, *, last: bool) -> Any:
        """Return the features of one batch, on the device. ``last`` marks the last batch of a pass."""
        if self is Placeholder.DENSE or not last:
            return device.zeros(rows, width)
        values = device.arrays.zeros((rows, width), np.float32)
        values[-1, 0] = np.nan
        return values


def choose_placeholder(table: TableShape, gpu: bool) -> Placeholder | None:
    """Return the kind of placeholder that suits a table, or ``None`` if XGBoost has to count the real rows."""
    if not gpu:
        return Placeholder.DENSE if table.dense and not table.sparse else None
    if table.dense:
        return Placeholder.DENSE
    return Placeholder.FULL_ROWS if ellpack.prefers_full_rows(table.features, table.longest_row) else None
