"""The bin edges of a run: sketched once from the survey, and handed to XGBoost on every rank."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing, mirror_cuts
from daskgbm.errors import DaskGBMError
from daskgbm.survey.survey import Survey
from daskgbm.survey.weights import SKETCH_WEIGHT

Values = NDArray[np.float32]
#: XGBoost's sketch takes several times the memory of its input, so it gets a few columns at a time.
_SKETCHED_VALUES = 2**20
_FINE_BINS = 256


@dataclass(frozen=True)
class Bins:
    """For each feature its knots: the true minimum, the cuts, and the true maximum; or else every code.

    Rows of weight 0 are left out of a number's knots, as XGBoost leaves them out of its sketch.
    XGBoost cannot import cuts, but it finds these same ones in a matrix that holds just the knots.
    """

    bin_edges: tuple[Values, ...]
    max_bin: int

    @classmethod
    def sketch(cls, survey: Survey, layout: Layout, max_bin: int, *, bytewise: bool = False) -> "Bins":
        """If the sample is the whole table, these are the bins of a plain ``xgboost.train``.

        ``bytewise`` is for rows that are kept as codes, of which one must mean missing in every column.
        """
        bin_edges: dict[str, Values] = {}
        crowded: dict[int, list[str]] = {}
        survey.sample.settle()
        # Where the cuts are estimates anyway, a column with gaps leaves room for them. Its maximum then takes a bin.
        room = 2 * (survey.sample.rows < survey.rows and max_bin >= _FINE_BINS)
        for feature in layout.features:
            tally = survey.column_stats[feature.name]
            if feature.kind is Kind.CATEGORY:
                bin_edges[feature.name] = np.arange(len(feature.levels), dtype=np.float32)
            elif 0 < survey.one_hot.trues.get(feature.name, 0) < survey.rows:
                # Packing needs both values of a flag, even if only rows of weight 0 have one of them.
                bin_edges[feature.name] = np.arange(2, dtype=np.float32)
            elif not len(tally.kmv_sketch) and tally.missing < survey.rows:
                # Only rows of weight 0 have a value, and they too need a bin to go into.
                bin_edges[feature.name] = np.zeros(1, np.float32)
            elif len(tally.kmv_sketch) <= max_bin:
                bin_edges[feature.name] = tally.numbers
            else:
                crowded.setdefault(max_bin - room * (bytewise or tally.missing > 0), []).append(feature.name)
        step = max(1, _SKETCHED_VALUES // max(1, survey.sample.rows))
        for count, alike in crowded.items():
            for names in (alike[start : start + step] for start in range(0, len(alike), step)):
                values, weights = _sampled(survey, names)
                matrix = xgboost.QuantileDMatrix(values, weight=weights, max_bin=count)
                for name, cuts in zip(names, get_cuts(matrix), strict=True):
                    tally = survey.column_stats[name]
                    bin_edges[name] = np.unique(np.array([tally.low, *cuts[1:-1], tally.high], np.float32))
        return cls(tuple(bin_edges[feature.name] for feature in layout.features), max_bin)

    def counts(self, packing: Packing) -> list[int]:
        """How many bins each column has."""
        lengths = ((packing.is_categorical(column), len(self._bin_edges(column))) for column in packing.columns)
        return [length if categorical else max(1, min(length, self.max_bin)) for categorical, length in lengths]

    def reference(self, packing: Packing) -> xgboost.QuantileDMatrix:
        """A tiny matrix to pass as ``ref=``. Call it outside the communicator: constructors are collective."""
        return build_reference([self._bin_edges(column) for column in packing.columns], packing, self.max_bin)

    def _bin_edges(self, column: Column) -> Values:
        bin_edges = self.bin_edges[column.features[0]]
        if column.way in (ColumnEncoding.BUNDLE, ColumnEncoding.GAPS):
            return np.arange(len(column.features) + 1, dtype=np.float32)
        if column.way is ColumnEncoding.SPARSE:
            return np.ones(1, np.float32)
        if column.way is ColumnEncoding.FILLED:
            return np.union1d(bin_edges, np.float32(column.top))
        if column.way is ColumnEncoding.MIRRORED:
            return np.append(-bin_edges[-1], mirror_cuts(bin_edges[1 : self.max_bin])[::-1])
        return bin_edges


def build_reference(wanted: list[Values], packing: Packing, max_bin: int) -> xgboost.QuantileDMatrix:
    """For each column, its knots."""
    lengths = [len(bin_edges) for bin_edges in wanted]
    rows = np.concatenate([np.arange(length) for length in lengths])
    columns = np.repeat(np.arange(len(lengths)), lengths)
    values = scipy.sparse.csr_matrix((np.concatenate(wanted), (rows, columns)), (max(1, *lengths), len(lengths)))
    matrix = xgboost.QuantileDMatrix(
        values, max_bin=max_bin, feature_types=packing.feature_types, enable_categorical=True
    )
    for column, bin_edges, cuts in zip(packing.columns, wanted, get_cuts(matrix), strict=True):
        if packing.is_categorical(column):
            same = np.array_equal(cuts[-len(bin_edges) :], bin_edges)
        else:
            same = np.array_equal(cuts[1:-1], bin_edges[1:max_bin]) and (cuts[-1] > bin_edges[-1:]).all()
        if not same:
            name = packing.layout.features[column.features[0]].name
            raise DaskGBMError(f"XGBoost {xgboost.__version__} did not reproduce the bins of {name!r}.")
    return matrix


def _sampled(survey: Survey, names: list[str]) -> tuple[Values, Values | None]:
    """The sample's columns, and the weights of its rows."""
    sample, rows = survey.sample, survey.sample.rows
    # A column that is set in few rows may have no value in the sample, so the tally's numbers join it.
    extras = 0 if rows == survey.rows else len(survey.column_stats[names[0]].kmv_sketch)
    values = np.full((rows + extras, len(names)), np.nan, np.float32, order="F")
    for i, name in enumerate(names):
        values[:rows, i] = sample.column(name)
        numbers = survey.column_stats[name].numbers[:extras]
        values[rows : rows + len(numbers), i] = numbers
    if survey.sketch_weights is None or not rows:
        return values, None
    weights = sample.column(SKETCH_WEIGHT)
    return values, np.append(weights, np.full(extras, weights.mean() or 1, np.float32))


def get_cuts(matrix: xgboost.DMatrix) -> list[Values]:
    starts, values = matrix.get_quantile_cut()
    return np.split(values, starts[1:-1].astype(np.intp))
