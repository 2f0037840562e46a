"""The columns that XGBoost trains on: the user's features, in a form that is cheaper and offers the same splits.

`daskgbm.training.preprocessing.choose_packing` decides on a packing. Before a model is saved, its trees are rewritten
to use the user's features again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.sparse import select_sparse_columns
from daskgbm.encoding.blocks import Allocate, Encoded, allocate_blocks, choose_code_type
from daskgbm.encoding.layout import Layout
from daskgbm.survey.one_hot import Bits, has_overlap, pack_bits, unpack_bits

_LAST_CUT_MARGIN = np.float32(1e-5)


class ColumnEncoding(StrEnum):
    """How a packed column is computed from the user's features. The values are stored in checkpoints.

    The last three encodings together replace a numeric feature with missing values, so that the matrix has none. They
    offer the feature's splits in XGBoost's own order: with the missing values on the right, with the missing values
    alone, and with the missing values on the left.
    """

    #: The feature as it is.
    PLAIN = "plain"
    #: One-hot columns as one categorical column, which is split one category against the rest. Code 0 is for an eval
    #: row that sets none of the columns.
    BUNDLE = "bundle"
    #: A 0/1 column that is missing where it is 0, because XGBoost spends nothing on a missing value.
    SPARSE = "sparse"
    #: The feature, with its highest value in place of the missing values.
    FILLED = "filled"
    #: A column that is 1 where the feature is missing. It is needed only if `FILLED` has no spare bin for those rows.
    GAPS = "gaps"
    #: The negated feature, with its highest value in place of the missing values.
    MIRRORED = "mirrored"


@dataclass(frozen=True)
class Column:
    """One column of the matrix that XGBoost trains on."""

    way: ColumnEncoding
    #: Indices into the layout's features. Only a bundle has several.
    features: tuple[int, ...]
    #: For a filled or mirrored column, its highest value, which also replaces the missing values. For a column that
    #: marks missing values, a threshold above all training values.
    top: float = 0.0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Column":
        return cls(ColumnEncoding(stored["way"]), tuple(stored["features"]), stored["top"])

    def to_json(self) -> dict[str, Any]:
        # Checkpoints have these keys, in which "way" means the encoding.
        return {"way": self.way, "features": self.features, "top": self.top}


class DataChanged(Exception):
    """A batch contradicts the survey, so the data must have changed since the survey."""


@dataclass(frozen=True)
class Packing:
    """The mapping from a layout's features to the columns that XGBoost trains on.

    The driver chooses it once for a run and stores it in the checkpoints. Every rank encodes its batches with it.
    """

    layout: Layout
    columns: tuple[Column, ...]
    #: Sentences for the plan, which say what was packed or left unpacked, and why.
    notes: tuple[str, ...] = ()

    @classmethod
    def plain(cls, layout: Layout, notes: Sequence[str] = ()) -> "Packing":
        """Return the packing that leaves every feature as it is."""
        columns = tuple(Column(ColumnEncoding.PLAIN, (index,)) for index in range(len(layout.features)))
        return cls(layout, columns, tuple(notes))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None, layout: Layout) -> "Packing":
        """Return a stored packing, or the plain packing if none was stored."""
        if stored is None:
            return cls.plain(layout)
        return cls(layout, tuple(map(Column.from_json, stored["columns"])), tuple(stored["notes"]))

    def to_json(self) -> dict[str, Any]:
        return {"columns": [column.to_json() for column in self.columns], "notes": self.notes}

    @property
    def is_plain(self) -> bool:
        """Whether XGBoost gets exactly the model's own columns."""
        return self.columns == Packing.plain(self.layout).columns and len(self.columns) == self.layout.width

    @property
    def feature_types(self) -> list[str]:
        """The ``feature_types`` for XGBoost."""
        return ["c" if self.is_categorical(column) else "float" for column in self.columns]

    def is_categorical(self, column: Column) -> bool:
        return column.way is ColumnEncoding.BUNDLE or self.layout.features[column.features[0]].kind is Kind.CATEGORY

    def encode(self, table: pa.Table, allocate: Allocate = np.empty, map_columns: Callable[..., Any] = map) -> Encoded:
        """Return the packed columns for converted rows. ``map_columns`` is ``map``, or a thread pool's ``map``.

        Raise `DataChanged` if columns that the survey found to be 0/1 or one-hot are not.
        """
        if self.layout.sparse_width:
            return select_sparse_columns(table[ENTRIES], self.layout.model_indices)

        dtypes = [self._choose_block_type(column, table) for column in self.columns]
        blocks, outs = allocate_blocks(dtypes, table.num_rows, allocate)
        list(map_columns(partial(self._encode_column, table=table), outs, self.columns))
        return blocks

    def _choose_block_type(self, column: Column, table: pa.Table) -> type:
        if column.way is ColumnEncoding.PLAIN:
            return self.layout.features[column.features[0]].choose_block_type(table)
        if column.way in (ColumnEncoding.FILLED, ColumnEncoding.MIRRORED):
            return np.float32
        return choose_code_type(len(column.features) + 1)

    def _encode_column(self, out: NDArray[Any], column: Column, table: pa.Table) -> None:
        features = [self.layout.features[index] for index in column.features]
        if column.way is ColumnEncoding.PLAIN:
            features[0].encode_into(out, table)
        elif column.way is ColumnEncoding.BUNDLE:
            _encode_bundle(out, np.stack([_read_flag(table, feature.name) for feature in features]))
        elif column.way is ColumnEncoding.SPARSE:
            # Subtracting 1 turns false into the code for missing, and true into 0.
            np.subtract(unpack_bits(_read_flag(table, features[0].name), len(out)).view(np.int8), 1, out=out)
        else:
            _encode_without_missing(out, column, to_float_array(table[features[0].name].cast(pa.float32())))


def compute_last_cut(maximum: Any) -> np.float32:
    """Return XGBoost's last cut of a feature with this maximum. It is infinite if it exceeds float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest: np.float32 = np.float32(maximum)
        return np.float32(largest + (abs(largest) + _LAST_CUT_MARGIN))


def pack_values(column: Column, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return what a packed column of one feature holds for these values of the feature. NaN means missing."""
    if column.way is ColumnEncoding.PLAIN:
        return values
    if column.way is ColumnEncoding.SPARSE:
        return np.where(values == 1, np.float32(0), np.float32(np.nan))
    packed = np.empty_like(values)
    _encode_without_missing(packed, column, values)
    return packed


def mirror_cuts(cuts: Any) -> Any:
    """Return the thresholds that divide the negated values as ``cuts`` divide the values. It is its own inverse."""
    return np.nextafter(-np.asarray(cuts, np.float32), np.float32(np.inf))


def _read_flag(table: pa.Table, name: str) -> Bits:
    if (bits := pack_bits(table[name])) is None:
        raise DataChanged
    return bits


def _encode_bundle(out: NDArray[Any], flags: Bits) -> None:
    """Write to ``out`` which of the stacked flags each row sets, counting from 1, or 0 if the row sets none."""
    if has_overlap(flags):
        raise DataChanged

    codes = np.arange(1, len(flags) + 1)
    out[:] = 0
    # The code is built one binary digit at a time, so that the flags never have to be unpacked one by one.
    for digit in reversed(range(len(flags).bit_length())):
        has_digit = ((codes >> digit) & 1) == 1
        out += out
        out += unpack_bits(np.bitwise_or.reduce(flags[has_digit]), len(out)).view(np.int8)


def _encode_without_missing(out: NDArray[Any], column: Column, values: NDArray[np.float32]) -> None:
    """Write to ``out`` one of the columns that replace a numeric feature with missing values."""
    if column.way is ColumnEncoding.GAPS:
        # An eval set's values above the threshold count as missing too, as they do in the exported split.
        out[:] = ~(values < column.top)
    else:
        # `fmin` returns its other argument in place of NaN.
        np.fmin(values if column.way is ColumnEncoding.FILLED else -values, np.float32(column.top), out=out)
