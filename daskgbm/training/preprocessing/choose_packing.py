"""Choosing the cheapest packing that changes neither the meaning of the data nor the meaning of any parameter.

A packing says which columns XGBoost gets for the user's features; see `daskgbm.encoding.packing`. One-hot columns may
be bundled into one category, and constant columns dropped. After that, either the missing values are filled so that
the matrix is dense, or the 0/1 columns store only their true values.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing, compute_last_cut, mirror_cuts
from daskgbm.planning.matrix import cpu_matrix, ellpack
from daskgbm.planning.matrix.feature_shape import FeatureShape
from daskgbm.survey.summary import DatasetSummary
from daskgbm.text import format_count, format_list
from daskgbm.xgb.constraints import monotone_features
from daskgbm.xgb.params import BoosterParams

#: On the CPU, a value takes about this many times as long in a matrix with missing values as in a dense matrix.
_MISSING_SLOWDOWN = 1.5
#: The slowdown is larger if the matrix also has categorical columns, which XGBoost then searches each row for.
_MISSING_SLOWDOWN_WITH_CATEGORIES = 2.5
#: Missing values are filled with twice the maximum, and XGBoost doubles that again. The result must fit in float32.
_MAX_FILLABLE_VALUE = 1e37
#: Two one-hot columns are as cheap as one category, so they are not worth bundling.
_MIN_BUNDLE_COLUMNS = 3


def choose_packing(
    layout: Layout, bins: Bins, datasets: Sequence[DatasetSummary], params: BoosterParams, gpu: bool
) -> Packing:
    """Return the cheapest safe packing. ``datasets`` holds the training set's summary, and then each eval set's."""
    if layout.sparse_width:
        return Packing.plain(layout, _describe_out_of_range_evals(datasets, layout.kinds))
    return _PackingChooser(layout=layout, bins=bins, datasets=datasets, params=params, gpu=gpu).choose()


def feature_shapes(
    packing: Packing, bins: Bins, present_fractions: Sequence[float], true_fractions: Sequence[float]
) -> list[FeatureShape]:
    """Return the shape of each packed column, for the planner.

    Args:
        present_fractions: For each feature, the fraction of the rows in which it has a value.
        true_fractions: For each feature, the fraction of the rows in which it is 1.
    """
    shapes = []
    for column, bin_count in zip(packing.columns, bins.counts(packing), strict=True):
        if column.way is ColumnEncoding.PLAIN:
            shapes.append(FeatureShape(bin_count, present_fractions[column.features[0]]))
        elif column.way is ColumnEncoding.SPARSE:
            shapes.append(FeatureShape(bin_count, true_fractions[column.features[0]], sparse=True))
        else:
            shapes.append(FeatureShape(bin_count, 1))
    return shapes


class _PackingChooser:
    """Chooses the packing of a table. It lives on the driver for one call of `choose_packing`."""

    def __init__(
        self, *, layout: Layout, bins: Bins, datasets: Sequence[DatasetSummary], params: BoosterParams, gpu: bool
    ) -> None:
        self._layout = layout
        self._bins = bins
        self._datasets = datasets
        self._params = params
        self._gpu = gpu

        self._training = datasets[0]
        self._names = list(layout.kinds)
        self._missing_counts = [self._training.column_stats[name].missing for name in self._names]
        self._monotone = monotone_features(params, self._names)
        #: Notes for the plan, which say why some one-hot columns are not bundled.
        self._unbundled_notes: list[str] = []

    def choose(self) -> Packing:
        groups = self._find_one_hot_groups()
        if self._params.trees.vector_leaves:
            self._note_unbundled(groups, "multi_output_tree has no such splits")
            return Packing.plain(self._layout, self._unbundled_notes)

        # A parameter such as colsample_bytree would change its meaning if columns were added or removed.
        counting_param = self._params.counts_columns
        columns = list(Packing.plain(self._layout).columns)
        if counting_param:
            self._note_unbundled(groups, f"{counting_param} counts each column")
        else:
            columns = self._bundle(columns, self._select_safe_groups(groups))
            columns = self._drop_constants(columns)

        chosen = columns
        if not counting_param and not self._gpu:
            chosen = self._fill_missing_values(columns) or columns
        sparse = self._make_flags_sparse(columns)
        if sparse != columns and self._estimate_row_bytes(sparse) < self._estimate_row_bytes(chosen):
            chosen = sparse

        return Packing(self._layout, tuple(chosen), (*self._describe(chosen), *self._unbundled_notes))

    def _find_one_hot_groups(self) -> list[list[str]]:
        """Return the groups of columns that are one-hot in the training set, and large enough to be bundled."""
        return [list(group) for group in self._training.one_hot_groups if len(group) >= _MIN_BUNDLE_COLUMNS]

    def _select_safe_groups(self, groups: list[list[str]]) -> list[list[str]]:
        """Return the groups whose bundling changes nothing, and note why each other group is left out."""
        constrained = [group for group in groups if self._monotone & set(group)]
        self._note_unbundled(constrained, "one has a monotone constraint")
        groups = [group for group in groups if group not in constrained]

        evals = self._datasets[1:]
        not_one_hot = [group for group in groups if not all(self._can_bundle_in(dataset, group) for dataset in evals)]
        self._note_unbundled(not_one_hot, "they are not one-hot in an eval set")
        groups = [group for group in groups if group not in not_one_hot]

        # A bundle must be split one category against the rest, so max_cat_to_onehot is raised to cover the bundle.
        # XGBoost would then split every real categorical feature of at most the bundle's size in the same way.
        category_counts = [len(feature.levels) for feature in self._layout.features]
        fewest = min((count for count in category_counts if count >= self._params.max_cat_to_onehot), default=np.inf)
        too_large = [group for group in groups if len(group) + 1 >= fewest]
        self._note_unbundled(too_large, f"a categorical feature with {fewest} categories would be split differently")
        return [group for group in groups if group not in too_large]

    def _can_bundle_in(self, eval_set: DatasetSummary, group: list[str]) -> bool:
        if group not in eval_set.one_hot_groups:
            return False

        # Rows that set none of the columns are safe as long as no tree can have an empty leaf for them.
        every_row_sets_one = sum(eval_set.true_counts[name] for name in group) == eval_set.rows
        return every_row_sets_one or float(self._params.values.get("min_child_weight", 1)) > 0

    def _note_unbundled(self, groups: list[list[str]], reason: str) -> None:
        if names := [name for group in groups for name in group]:
            self._unbundled_notes.append(f"The one-hot columns {format_list(names, 3)} are not bundled: {reason}.")

    def _bundle(self, columns: Sequence[Column], groups: list[list[str]]) -> list[Column]:
        """Return the columns with one bundle in place of each group."""
        indices = {name: index for index, name in enumerate(self._names)}
        bundles = [Column(ColumnEncoding.BUNDLE, tuple(indices[name] for name in group)) for group in groups]
        bundled = {index for bundle in bundles for index in bundle.features}
        unbundled = [column for column in columns if column.features[0] not in bundled]
        # XGBoost takes the first of equally good splits, so the columns must stay in the order of the features.
        return sorted(bundles + unbundled, key=lambda column: column.features[0])

    def _drop_constants(self, columns: list[Column]) -> list[Column]:
        """Return the columns that offer a split, or all columns if none does."""

        def offers_split(index: int) -> bool:
            bins_for_missing = 1 if self._missing_counts[index] > 0 else 0
            return len(self._bins.bin_edges[index]) + bins_for_missing > 1

        return [column for column in columns if offers_split(column.features[0])] or columns

    def _fill_missing_values(self, columns: Sequence[Column]) -> list[Column] | None:
        """Return equivalent columns without missing values, or ``None`` if there are none or they would be slower.

        A single missing value makes XGBoost store the whole matrix in a larger and slower form.
        """
        filled: list[Column] = []
        for column in columns:
            index = column.features[0]
            if not self._missing_counts[index]:
                filled.append(column)
            elif self._can_fill(index):
                filled += self._build_filled_columns(index)
            else:
                return None

        values_per_row = sum(1 - self._missing_counts[column.features[0]] / self._training.rows for column in columns)
        has_categories = "c" in Packing(self._layout, tuple(columns)).feature_types
        slowdown = _MISSING_SLOWDOWN_WITH_CATEGORIES if has_categories else _MISSING_SLOWDOWN
        return filled if len(filled) <= slowdown * values_per_row else None

    def _can_fill(self, index: int) -> bool:
        feature = self._layout.features[index]
        if feature.kind in (Kind.CATEGORY, Kind.EMPTY) or feature.name in self._monotone:
            return False
        return bool(abs(self._bins.bin_edges[index][-1]) <= _MAX_FILLABLE_VALUE)

    def _build_filled_columns(self, index: int) -> list[Column]:
        """Return the dense columns that together offer all splits of a feature that has missing values."""
        bin_edges = self._bins.bin_edges[index]
        top_edge = bin_edges[-1]
        last_cut = compute_last_cut(top_edge)

        has_spare_bin = len(bin_edges) < self._bins.max_bin
        if has_spare_bin:
            columns = [Column(ColumnEncoding.FILLED, (index,), float(last_cut))]
        else:
            columns = [
                Column(ColumnEncoding.FILLED, (index,), float(top_edge)),
                Column(ColumnEncoding.GAPS, (index,), float(last_cut)),
            ]

        if len(bin_edges) > 1:
            columns.append(Column(ColumnEncoding.MIRRORED, (index,), float(mirror_cuts(bin_edges[1]))))
        return columns

    def _make_flags_sparse(self, columns: Sequence[Column]) -> list[Column]:
        """Return the columns, with only the true values stored of each that holds just 0 and 1 in every dataset."""

        def can_be_sparse(column: Column) -> bool:
            name = self._names[column.features[0]]
            if column.way is not ColumnEncoding.PLAIN or name in self._monotone:
                return False
            return all(name in dataset.true_counts for dataset in self._datasets)

        return [
            Column(ColumnEncoding.SPARSE, column.features) if can_be_sparse(column) else column for column in columns
        ]

    def _estimate_row_bytes(self, columns: Sequence[Column]) -> float:
        rows = self._training.rows
        present_fractions = [1 - missing / rows for missing in self._missing_counts]
        true_fractions = [self._training.true_counts.get(name, 0) / rows for name in self._names]
        shapes = feature_shapes(Packing(self._layout, tuple(columns)), self._bins, present_fractions, true_fractions)
        return ellpack.row_bytes(shapes) if self._gpu else cpu_matrix.row_bytes(shapes)

    def _describe(self, columns: Sequence[Column]) -> list[str]:
        """Return the plan's notes on what the packing does."""

        def list_features(encoding: ColumnEncoding) -> list[str]:
            return [self._names[index] for column in columns if column.way is encoding for index in column.features]

        notes = []
        if bundled := list_features(ColumnEncoding.BUNDLE):
            bundle_count = sum(column.way is ColumnEncoding.BUNDLE for column in columns)
            notes.append(f"{len(bundled):,} one-hot columns train as {format_count(bundle_count, 'bundle')}.")
        if sparse := list_features(ColumnEncoding.SPARSE):
            notes.append(f"Only the true values of {format_count(len(sparse), 'column')} are stored.")
        if filled := list_features(ColumnEncoding.FILLED):
            notes.append(
                f"The missing values in {format_list(filled, 3)} get columns of their own, "
                "which keeps the matrix dense."
            )
        return notes + _describe_out_of_range_evals(self._datasets, list_features(ColumnEncoding.PLAIN))


def _describe_out_of_range_evals(datasets: Sequence[DatasetSummary], names: Iterable[str]) -> list[str]:
    """Return a note on the features that have missing values in training and reach their last cut in an eval set."""
    training, *evals = datasets

    def is_out_of_range(name: str) -> bool:
        stats = training.column_stats[name]
        if not stats.missing:
            return False
        last_cut = compute_last_cut(stats.high)
        return any(dataset.column_stats[name].high >= last_cut for dataset in evals if name in dataset.column_stats)

    out_of_range = list(filter(is_out_of_range, names))
    if not out_of_range:
        return []
    return [
        f"An eval set has values far above the training range in {format_list(out_of_range, 3)}. Its metrics take them "
        "for the maximum, whereas the saved model may send them with the missing values."
    ]
