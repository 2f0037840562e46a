"""What the codes of a quantized dataset stand for, and turning rows into codes.

A number's code is the index of the highest of a few *code values* that does not exceed it. Those values include all
cuts that any packing could make, so a row with the code values in place of its own numbers falls into the same bins.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.encoding.bin_codes import BinFinder, Codes
from daskgbm.encoding.bins import Bins, Values
from daskgbm.encoding.blocks import widen
from daskgbm.encoding.data_summary import DataSummary
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, DataChanged, Packing, compute_last_cut
from daskgbm.planning.matrix.cpu_matrix import code_bytes
from daskgbm.quantized.sparse_codes import SparseCodes
from daskgbm.survey.summary import DatasetSummary


@dataclass(frozen=True)
class CodeColumn:
    """One stored column of codes. If it has missing values, their code is the highest number of its type."""

    #: Indices into the layout's features. Several features are a one-hot bundle, in which 0 means that none is set.
    features: tuple[int, ...]
    has_missing: bool = False
    #: A number's code values besides its bin edges.
    extra_values: tuple[float, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "CodeColumn":
        return cls(tuple(stored["features"]), stored["has_missing"], tuple(stored["extra_values"]))

    def to_json(self) -> dict[str, Any]:
        return {"features": self.features, "has_missing": self.has_missing, "extra_values": self.extra_values}

    @property
    def is_bundle(self) -> bool:
        return len(self.features) > 1


@dataclass(frozen=True)
class Codebook:
    """The columns of codes of one dataset. Sparse rows have one for each feature, and store only their entries."""

    layout: Layout
    bins: Bins
    columns: tuple[CodeColumn, ...]

    @classmethod
    def choose(cls, summary: DataSummary, index: int) -> "Codebook":
        """Return the smallest codes from which every packing of the dataset with this index can be computed."""
        layout = summary.layout
        if layout.sparse_width:
            return cls(layout, summary.bins, tuple(CodeColumn((position,)) for position in range(len(layout.features))))

        positions = {feature.name: position for position, feature in enumerate(layout.features)}
        columns = [
            CodeColumn(tuple(positions[name] for name in group))
            for group in summary.training_set.one_hot_groups
            if all(group in dataset.one_hot_groups for dataset in summary.datasets)
        ]
        bundled = {position for column in columns for position in column.features}
        columns += [
            _choose_column(summary, index, position) for position in positions.values() if position not in bundled
        ]
        return cls(layout, summary.bins, tuple(sorted(columns, key=lambda column: column.features[0])))

    @cached_property
    def code_values(self) -> list[Values]:
        """For each column, the value that each code stands for. A category or a bundle keeps its own codes."""
        return [self._list_code_values(column) for column in self.columns]

    @cached_property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [
            np.dtype(f"u{code_bytes(len(values) + column.has_missing)}")
            for column, values in zip(self.columns, self.code_values, strict=True)
        ]

    @cached_property
    def sparse_codes(self) -> SparseCodes:
        return SparseCodes(self.code_values)

    @cached_property
    def names(self) -> list[str]:
        """The name of each column. A bundle is named after its first feature."""
        return [self.layout.features[column.features[0]].name for column in self.columns]

    @property
    def fields(self) -> list[pa.Field]:
        if self.layout.sparse_width:
            return [pa.field(ENTRIES, self.sparse_codes.arrow_type)]
        return list(map(pa.field, self.names, map(pa.from_numpy_dtype, self.dtypes)))

    def list_codes(self, position: int) -> list[int]:
        """Return the codes that a column can have. The code for missing comes last."""
        missing_codes = [np.iinfo(self.dtypes[position]).max] if self.columns[position].has_missing else []
        return [*range(len(self.code_values[position])), *missing_codes]

    def encode(self, table: pa.Table, map_columns: Callable[..., Any] = map) -> list[pa.Array]:
        """Return the `fields` for converted rows. Raise `DataChanged` if the rows contradict the survey."""
        features = self._packing.encode(table, map_columns=map_columns)
        if self.layout.sparse_width:
            return [self.sparse_codes.encode(features)]
        return list(map(pa.array, map_columns(self._encode_column, range(len(self.columns)), widen(features).T)))

    def _encode_column(self, position: int, values: Values) -> Codes:
        is_missing = np.isnan(values)
        finder = self._finders[position]
        codes: Codes = (np.where(is_missing, 0, values) if finder is None else finder(values)).astype(
            self.dtypes[position]
        )
        if is_missing.any():
            if not self.columns[position].has_missing:
                raise DataChanged
            codes[is_missing] = np.iinfo(codes.dtype).max
        return codes

    @cached_property
    def _packing(self) -> Packing:
        """The packing that gives the values of the stored columns."""
        ways = (ColumnEncoding.BUNDLE if column.is_bundle else ColumnEncoding.PLAIN for column in self.columns)
        return Packing(self.layout, tuple(map(Column, ways, (column.features for column in self.columns))))

    @cached_property
    def _finders(self) -> list[BinFinder | None]:
        return [
            None if self._packing.is_categorical(column) else BinFinder(values[1:])
            for column, values in zip(self._packing.columns, self.code_values, strict=True)
        ]

    def _list_code_values(self, column: CodeColumn) -> Values:
        if column.is_bundle:
            return np.arange(len(column.features) + 1, dtype=np.float32)
        edges = self.bins.bin_edges[column.features[0]]
        if self.layout.features[column.features[0]].kind is Kind.CATEGORY:
            return edges
        # XGBoost makes no cut of an edge beyond max_bin. A feature with no value in training still needs one code.
        values: NDArray[np.float32] = np.union1d(edges[: self.bins.max_bin], np.array(column.extra_values, np.float32))
        return values if len(values) else np.zeros(1, np.float32)


def _choose_column(summary: DataSummary, index: int, position: int) -> CodeColumn:
    """Return the column for the feature at ``position``, in the dataset with this index."""
    dataset = summary.datasets[index]
    is_training_set = index == 0
    feature = summary.layout.features[position]
    edges = summary.bins.bin_edges[position]
    has_missing = dataset.count_missing(feature.name) > 0
    if feature.kind in (Kind.CATEGORY, Kind.EMPTY):
        # An eval set may hold a category that training lacks, which becomes missing.
        return CodeColumn((position,), has_missing or not is_training_set)
    if feature.name in dataset.true_counts:
        # A packing may store only the true values, even if training has just one of the two values.
        return CodeColumn((position,), extra_values=(0.0, 1.0))

    if len(edges) and summary.training_set.count_missing(feature.name):
        # Where a packing fills the missing values, it takes any value from XGBoost's last cut up for missing.
        last_cut = float(compute_last_cut(edges[-1]))
        if np.isfinite(last_cut) and _may_reach(dataset, feature.name, last_cut, is_training_set=is_training_set):
            return CodeColumn((position,), has_missing, (last_cut,))
    return CodeColumn((position,), has_missing)


def _may_reach(dataset: DatasetSummary, name: str, value: float, *, is_training_set: bool) -> bool:
    """Return whether a feature may be as high as ``value``. Its range leaves out the training rows of weight 0."""
    weight = dataset.roles.weight
    if is_training_set and weight is not None and dataset.column_stats[weight].low == 0:
        return True
    return name in dataset.column_stats and dataset.column_stats[name].high >= value
