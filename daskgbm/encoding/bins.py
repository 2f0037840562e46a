"""The bin edges of a run, which the driver computes once from the survey, and every rank hands to XGBoost.

XGBoost cannot import its cuts. It does find exactly the wanted cuts in a tiny matrix that holds only the bin edges, so
each rank builds such a reference matrix and passes it as ``ref=``.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing, mirror_cuts
from daskgbm.errors import DaskGBMError
from daskgbm.survey.survey import Survey
from daskgbm.survey.weights import SKETCH_WEIGHT

Values = NDArray[np.float32]

#: XGBoost's sketch takes several times the memory of its input, so it gets only about this many values at a time.
_VALUES_PER_SKETCH = 2**20
#: Where the cuts are estimates anyway, a feature reserves two bins: one for missing values, and one for the
#: feature's maximum.
_RESERVED_BINS = 2
#: With a lower ``max_bin``, no bins are reserved.
_MIN_BINS_TO_RESERVE = 256


@dataclass(frozen=True)
class Bins:
    """The bin edges of each feature. They are fixed for a run, and stored in its checkpoints.

    A numeric feature's edges are its true minimum, its cuts and its true maximum. Rows of weight 0 are left out of
    them, as XGBoost leaves such rows out of its sketch. A categorical feature's edges are all its codes.
    """

    bin_edges: tuple[Values, ...]
    max_bin: int

    @classmethod
    def sketch(cls, survey: Survey, layout: Layout, max_bin: int) -> "Bins":
        """Return the bins for a surveyed training set.

        If the survey's sample is the whole table, these are the bins of a plain ``xgboost.train``.
        """
        survey.sample.finalize()
        can_reserve_bins = survey.sample.rows < survey.rows and max_bin >= _MIN_BINS_TO_RESERVE

        bin_edges: dict[str, Values] = {}
        names_by_bin_count: dict[int, list[str]] = {}
        for feature in layout.features:
            exact_edges = _find_exact_edges(survey, feature, max_bin)
            if exact_edges is not None:
                bin_edges[feature.name] = exact_edges
                continue
            needs_missing_bin = survey.column_stats[feature.name].missing > 0
            bin_count = max_bin - _RESERVED_BINS if can_reserve_bins and needs_missing_bin else max_bin
            names_by_bin_count.setdefault(bin_count, []).append(feature.name)

        columns_per_sketch = max(1, _VALUES_PER_SKETCH // max(1, survey.sample.rows))
        for bin_count, names in names_by_bin_count.items():
            for start in range(0, len(names), columns_per_sketch):
                bin_edges |= _sketch_edges(survey, names[start : start + columns_per_sketch], bin_count)
        return cls(tuple(bin_edges[feature.name] for feature in layout.features), max_bin)

    def counts(self, packing: Packing) -> list[int]:
        """Return the number of bins of each packed column."""
        counts = []
        for column in packing.columns:
            edge_count = len(self._compute_column_edges(column))
            counts.append(edge_count if packing.is_categorical(column) else max(1, min(edge_count, self.max_bin)))
        return counts

    def reference(self, packing: Packing) -> xgboost.QuantileDMatrix:
        """Return the matrix to pass as ``ref=``.

        Call this outside the communicator, because XGBoost's matrix constructors are collective operations.
        """
        column_edges = [self._compute_column_edges(column) for column in packing.columns]
        return build_reference(column_edges, packing, self.max_bin)

    def _compute_column_edges(self, column: Column) -> Values:
        """Return the bin edges of a packed column."""
        feature_edges = self.bin_edges[column.features[0]]
        if column.way in (ColumnEncoding.BUNDLE, ColumnEncoding.GAPS):
            return np.arange(len(column.features) + 1, dtype=np.float32)
        if column.way is ColumnEncoding.SPARSE:
            return np.ones(1, np.float32)
        if column.way is ColumnEncoding.FILLED:
            return np.union1d(feature_edges, np.float32(column.top))
        if column.way is ColumnEncoding.MIRRORED:
            return np.append(-feature_edges[-1], mirror_cuts(feature_edges[1 : self.max_bin])[::-1])
        return feature_edges


def build_reference(column_edges: list[Values], packing: Packing, max_bin: int) -> xgboost.QuantileDMatrix:
    """Return a matrix whose cuts are the given edges of each packed column, and check that XGBoost found them."""
    lengths = [len(edges) for edges in column_edges]
    row_indices = np.concatenate([np.arange(length) for length in lengths])
    column_indices = np.repeat(np.arange(len(lengths)), lengths)
    shape = (max(1, *lengths), len(lengths))
    values = scipy.sparse.csr_matrix((np.concatenate(column_edges), (row_indices, column_indices)), shape)
    matrix = xgboost.QuantileDMatrix(
        values, max_bin=max_bin, feature_types=packing.feature_types, enable_categorical=True
    )

    for column, edges, cuts in zip(packing.columns, column_edges, get_cuts(matrix), strict=True):
        if packing.is_categorical(column):
            is_reproduced = np.array_equal(cuts[-len(edges) :], edges)
        else:
            is_reproduced = np.array_equal(cuts[1:-1], edges[1:max_bin]) and (cuts[-1] > edges[-1:]).all()
        if not is_reproduced:
            name = packing.layout.features[column.features[0]].name
            raise DaskGBMError(f"XGBoost {xgboost.__version__} did not reproduce the bins of {name!r}.")
    return matrix


def get_cuts(matrix: xgboost.DMatrix) -> list[Values]:
    """Return XGBoost's cuts for each column. A numeric column's first and last cut lie outside its range."""
    starts, values = matrix.get_quantile_cut()
    return np.split(values, starts[1:-1].astype(np.intp))


def _find_exact_edges(survey: Survey, feature: Feature, max_bin: int) -> Values | None:
    """Return the edges that give each of a feature's values its own bin, or ``None`` if it has too many values."""
    stats = survey.column_stats[feature.name]
    if feature.kind is Kind.CATEGORY:
        return np.arange(len(feature.levels), dtype=np.float32)
    if 0 < survey.one_hot.trues.get(feature.name, 0) < survey.rows:
        # Packing needs both values of a 0/1 column, even if only rows of weight 0 have one of them.
        return np.arange(2, dtype=np.float32)
    if not len(stats.kmv_sketch) and stats.missing < survey.rows:
        # Only rows of weight 0 have a value, and they too need a bin to go into.
        return np.zeros(1, np.float32)
    if len(stats.kmv_sketch) <= max_bin:
        return stats.numbers
    return None


def _sketch_edges(survey: Survey, names: list[str], bin_count: int) -> dict[str, Values]:
    """Return the edges that XGBoost's own quantile sketch finds for these features in the survey's sample."""
    values, weights = _build_sketch_input(survey, names)
    matrix = xgboost.QuantileDMatrix(values, weight=weights, max_bin=bin_count)

    bin_edges = {}
    for name, cuts in zip(names, get_cuts(matrix), strict=True):
        stats = survey.column_stats[name]
        bin_edges[name] = np.unique(np.array([stats.low, *cuts[1:-1], stats.high], np.float32))
    return bin_edges


def _build_sketch_input(survey: Survey, names: list[str]) -> tuple[Values, Values | None]:
    """Return these columns of the sample as a matrix, and the weights of its rows."""
    sample = survey.sample
    sample_rows = sample.rows
    # A column that is set in few rows may have no value in the sample, so its known numbers are added as extra rows.
    extra_rows = 0 if sample_rows == survey.rows else len(survey.column_stats[names[0]].kmv_sketch)

    values = np.full((sample_rows + extra_rows, len(names)), np.nan, np.float32, order="F")
    for index, name in enumerate(names):
        values[:sample_rows, index] = sample.column(name)
        numbers = survey.column_stats[name].numbers[:extra_rows]
        values[sample_rows : sample_rows + len(numbers), index] = numbers

    if survey.sketch_weights is None or not sample_rows:
        return values, None
    weights = sample.column(SKETCH_WEIGHT)
    return values, np.append(weights, np.full(extra_rows, weights.mean() or 1, np.float32))
