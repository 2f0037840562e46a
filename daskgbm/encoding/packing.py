"""The columns that XGBoost trains on: the user's features, in a form that is cheaper and has the same splits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import to_float_array
from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.sparse import select_sparse_columns
from daskgbm.encoding.blocks import Allocate, Encoded, allocate_blocks, code_type
from daskgbm.encoding.layout import Layout
from daskgbm.survey.one_hot import Bits, count_bits, pack_bits, unpack_bits


class ColumnEncoding(StrEnum):
    PLAIN = "plain"
    #: One-hot columns as a category, split one against the rest. Code 0 is for an eval row that sets none.
    BUNDLE = "bundle"
    #: A flag that is missing where it is false. XGBoost spends nothing on a missing value.
    SPARSE = "sparse"
    #: A number with gaps takes these, so that the matrix has none. Between them they offer its splits in XGBoost's
    #: own order: with the gaps on the right, the gaps alone, and with the gaps on the left. `GAPS` is needed only if
    #: `FILLED` has no bin to spare for them.
    FILLED = "filled"
    GAPS = "gaps"
    MIRRORED = "mirrored"


@dataclass(frozen=True)
class Column:
    way: ColumnEncoding
    #: Places among the layout's features. Only a bundle has several.
    features: tuple[int, ...]
    #: `FILLED` and `MIRRORED`: the highest value, which gaps take too. `GAPS`: a threshold above all values.
    top: float = 0.0


class DataChanged(Exception):
    """A batch is not as the survey found it."""


@dataclass(frozen=True)
class Packing:
    layout: Layout
    columns: tuple[Column, ...]
    #: What was done or left undone, and why, for the plan.
    notes: tuple[str, ...] = ()

    @classmethod
    def plain(cls, layout: Layout, notes: Sequence[str] = ()) -> "Packing":
        return cls(
            layout, tuple(Column(ColumnEncoding.PLAIN, (place,)) for place in range(len(layout.features))), tuple(notes)
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None, layout: Layout) -> "Packing":
        if stored is None:
            return cls.plain(layout)
        columns = (
            Column(ColumnEncoding(entry["way"]), tuple(entry["features"]), entry["top"]) for entry in stored["columns"]
        )
        return cls(layout, tuple(columns), tuple(stored["notes"]))

    def to_json(self) -> dict[str, Any]:
        return {"columns": [asdict(column) for column in self.columns], "notes": self.notes}

    @property
    def is_plain(self) -> bool:
        """Whether XGBoost gets the model's own columns."""
        return self.columns == Packing.plain(self.layout).columns and len(self.columns) == self.layout.width

    @property
    def feature_types(self) -> list[str]:
        return ["c" if self.is_categorical(column) else "float" for column in self.columns]

    def is_categorical(self, column: Column) -> bool:
        return column.way is ColumnEncoding.BUNDLE or self.layout.features[column.features[0]].kind is Kind.CATEGORY

    def encode(self, table: pa.Table, allocate: Allocate = np.empty, map_columns: Callable[..., Any] = map) -> Encoded:
        """``map_columns`` is ``map``, or a thread pool's."""
        if self.layout.sparse_width:
            return select_sparse_columns(table[ENTRIES], self.layout.places)
        blocks, outs = allocate_blocks([self._type(column, table) for column in self.columns], table.num_rows, allocate)
        list(map_columns(partial(self._fill, table=table), outs, self.columns))
        return blocks

    def _type(self, column: Column, table: pa.Table) -> type:
        if column.way is ColumnEncoding.PLAIN:
            return self.layout.features[column.features[0]].block_type(table)
        return (
            np.float32
            if column.way in (ColumnEncoding.FILLED, ColumnEncoding.MIRRORED)
            else code_type(len(column.features) + 1)
        )

    def _fill(self, out: NDArray[Any], column: Column, table: pa.Table) -> None:
        features = [self.layout.features[place] for place in column.features]
        if column.way is ColumnEncoding.PLAIN:
            features[0].fill(out, table)
        elif column.way is ColumnEncoding.BUNDLE:
            _bundle(out, np.stack([_flag(table, feature.name) for feature in features]))
        elif column.way is ColumnEncoding.SPARSE:
            np.subtract(unpack_bits(_flag(table, features[0].name), len(out)).view(np.int8), 1, out=out)
        else:
            values = to_float_array(table[features[0].name].cast(pa.float32()))
            if column.way is ColumnEncoding.GAPS:
                out[:] = ~(values < column.top)  # The exported split sends higher values of an eval set with the gaps.
            else:
                np.fmin(values if column.way is ColumnEncoding.FILLED else -values, np.float32(column.top), out=out)


def mirror_cuts(cuts: Any) -> Any:
    """Thresholds for the negated values that part the rows as ``cuts`` do, and the other way round."""
    return np.nextafter(-np.asarray(cuts, np.float32), np.float32(np.inf))


def _flag(table: pa.Table, name: str) -> Bits:
    if (bits := pack_bits(table[name])) is None:
        raise DataChanged
    return bits


def _bundle(out: NDArray[Any], bits: Bits) -> None:
    if count_bits(bits) != count_bits(np.bitwise_or.reduce(bits)):
        raise DataChanged
    codes = np.arange(1, len(bits) + 1)
    out[:] = 0
    # A binary digit of the code at a time, so that the columns stay packed.
    for digit in reversed(range(len(bits).bit_length())):
        out += out
        out += unpack_bits(np.bitwise_or.reduce(bits[codes >> digit & 1 == 1]), len(out)).view(np.int8)
