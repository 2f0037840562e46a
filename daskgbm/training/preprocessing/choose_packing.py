"""Choosing the cheapest packing that leaves the meaning of the data and of every parameter as it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Column, ColumnEncoding, Packing, mirror_cuts
from daskgbm.planning.inputs import FeatureShape
from daskgbm.planning.memory import binned_row_bytes
from daskgbm.survey.survey import Survey
from daskgbm.text import format_count, format_list
from daskgbm.xgb.constraints import monotone_features
from daskgbm.xgb.params import BoosterParams

#: On the CPU a value takes about so much longer in a matrix that has gaps; far longer if it also has categories,
#: which XGBoost then searches each row for.
_GAPS_SLOWDOWN, _WITH_CATEGORIES = 1.5, 2.5
#: Gaps are filled with twice the maximum, and XGBoost doubles that again.
_LARGEST_FILLED = 1e37


def choose_packing(
    layout: Layout, bins: Bins, surveys: Sequence[Survey], settings: BoosterParams, gpu: bool
) -> Packing:
    """``surveys`` are those of the training set and then of each eval set."""
    if layout.sparse_width:
        return Packing.plain(layout, _overshooting(surveys, layout.kinds))
    return _Choice(layout, bins, surveys, settings, gpu).packing()


def feature_shapes(
    packing: Packing, bins: Bins, present: Sequence[float], set_in: Sequence[float]
) -> list[FeatureShape]:
    """For each column. For each feature, ``present`` is the share of rows with a value and ``set_in`` with a 1."""
    shares = {ColumnEncoding.PLAIN: present, ColumnEncoding.SPARSE: set_in}
    return [
        FeatureShape(
            count, shares[own.way][own.features[0]] if own.way in shares else 1, own.way is ColumnEncoding.SPARSE
        )
        for own, count in zip(packing.columns, bins.counts(packing), strict=True)
    ]


@dataclass
class _Choice:
    layout: Layout
    bins: Bins
    surveys: Sequence[Survey]
    settings: BoosterParams
    gpu: bool

    def __post_init__(self) -> None:
        self.train, self.names = self.surveys[0], list(self.layout.kinds)
        self.gaps = [self.train.column_stats[name].missing for name in self.names]
        self.monotone = monotone_features(self.settings, self.names)
        self.notes: list[str] = []

    def packing(self) -> Packing:
        trues = self.train.one_hot.trues
        flags = [name for name in trues if name not in self.monotone]
        groups = self.train.one_hot.groups(self.train.rows, list(trues))
        groups = [group for group in groups if len(group) > 2]  # Two columns are as cheap as a category.
        if self.settings.trees.vector_leaves:
            self._decline(groups, "multi_output_tree has no such splits")
            return Packing.plain(self.layout, self.notes)
        columns = list(Packing.plain(self.layout).columns)
        if counting := self.settings.counts_columns:
            self._decline(groups, f"{counting} counts each column")
        else:
            columns = self._without_constants(self._bundled(columns, self._allowed(groups)))
        dense = None if counting or self.gpu else self._without_gaps(columns)
        sparse = self._sparse(columns, {name for name in flags if all(name in s.one_hot.trues for s in self.surveys)})
        chosen = dense or columns
        if sparse != columns and self._row_bytes(sparse) < self._row_bytes(chosen):
            chosen = sparse
        return Packing(self.layout, tuple(chosen), (*self._describe(chosen), *self.notes))

    def _allowed(self, groups: list[list[str]]) -> list[list[str]]:
        evals = self.surveys[1:]
        self._decline([group for group in groups if self.monotone & set(group)], "one has a monotone constraint")
        groups = [group for group in groups if not self.monotone & set(group)]
        broken = [group for group in groups if not all(self._holds(group, survey) for survey in evals)]
        self._decline(broken, "they are not one-hot in an eval set")
        # A bundle has to be split one against the rest, which XGBoost does to every category with as few levels.
        levels = (len(feature.levels) for feature in self.layout.features)
        fewest = min((count for count in levels if count >= self.settings.max_cat_to_onehot), default=np.inf)
        large = [group for group in groups if len(group) + 1 >= fewest and group not in broken]
        self._decline(large, f"a categorical feature with {fewest} levels would be split differently")
        return [group for group in groups if group not in broken + large]

    def _holds(self, group: list[str], survey: Survey) -> bool:
        if not survey.one_hot.exclusive(group):
            return False
        # Rows that set none are safe as long as no tree can have an empty leaf for them.
        complete = sum(survey.one_hot.trues[name] for name in group) == survey.rows
        return complete or float(self.settings.values.get("min_child_weight", 1)) > 0

    def _decline(self, groups: list[list[str]], reason: str) -> None:
        if names := [name for group in groups for name in group]:
            self.notes.append(f"The one-hot columns {format_list(names, 3)} are not bundled: {reason}.")

    def _bundled(self, columns: Sequence[Column], groups: list[list[str]]) -> list[Column]:
        places = {name: place for place, name in enumerate(self.names)}
        bundles = [Column(ColumnEncoding.BUNDLE, tuple(places[name] for name in group)) for group in groups]
        taken = {place for bundle in bundles for place in bundle.features}
        rest = [column for column in columns if column.features[0] not in taken]
        # Of equally good splits XGBoost takes the first, so the order stays.
        return sorted(bundles + rest, key=lambda column: column.features[0])

    def _without_constants(self, columns: list[Column]) -> list[Column]:
        def varies(place: int) -> bool:
            return len(self.bins.bin_edges[place]) + (self.gaps[place] > 0) > 1

        return [column for column in columns if varies(column.features[0])] or columns

    def _without_gaps(self, columns: Sequence[Column]) -> list[Column] | None:
        """A single missing value makes XGBoost keep the whole matrix in a larger and slower form."""
        filled: list[Column] = []
        for column in columns:
            place = column.features[0]
            feature, bin_edges = self.layout.features[place], self.bins.bin_edges[place]
            if not self.gaps[place]:
                filled.append(column)
                continue
            if feature.kind in (Kind.CATEGORY, Kind.EMPTY) or feature.name in self.monotone:
                return None
            if abs(top := bin_edges[-1]) > _LARGEST_FILLED:
                return None
            beyond = top + (abs(top) + np.float32(1e-5))  # XGBoost's last cut.
            if len(bin_edges) < self.bins.max_bin:
                filled.append(Column(ColumnEncoding.FILLED, (place,), float(beyond)))
            else:
                filled += [
                    Column(ColumnEncoding.FILLED, (place,), float(top)),
                    Column(ColumnEncoding.GAPS, (place,), float(beyond)),
                ]
            filled += [Column(ColumnEncoding.MIRRORED, (place,), float(mirror_cuts(cut))) for cut in bin_edges[1:2]]
        values = sum(1 - self.gaps[column.features[0]] / self.train.rows for column in columns)
        categorical = "c" in Packing(self.layout, tuple(columns)).feature_types
        return filled if len(filled) <= (_WITH_CATEGORIES if categorical else _GAPS_SLOWDOWN) * values else None

    def _sparse(self, columns: Sequence[Column], flags: set[str]) -> list[Column]:
        return [
            Column(ColumnEncoding.SPARSE, column.features)
            if column.way is ColumnEncoding.PLAIN and self.names[column.features[0]] in flags
            else column
            for column in columns
        ]

    def _row_bytes(self, columns: Sequence[Column]) -> float:
        return binned_row_bytes(self._shapes(columns), self.gpu)

    def _shapes(self, columns: Sequence[Column]) -> list[FeatureShape]:
        rows, trues = self.train.rows, self.train.one_hot.trues
        present, set_in = [1 - gaps / rows for gaps in self.gaps], [trues.get(name, 0) / rows for name in self.names]
        return feature_shapes(Packing(self.layout, tuple(columns)), self.bins, present, set_in)

    def _describe(self, columns: Sequence[Column]) -> list[str]:
        def of(way: ColumnEncoding) -> list[str]:
            return [self.names[place] for column in columns if column.way is way for place in column.features]

        notes, bundles = [], sum(column.way is ColumnEncoding.BUNDLE for column in columns)
        if bundles:
            notes.append(
                f"{len(of(ColumnEncoding.BUNDLE)):,} one-hot columns train as {format_count(bundles, 'bundle')}."
            )
        if sparse := of(ColumnEncoding.SPARSE):
            notes.append(f"Only the true values of {format_count(len(sparse), 'column')} are stored.")
        if gappy := of(ColumnEncoding.FILLED):
            notes.append(f"The gaps in {format_list(gappy, 3)} get columns of their own, which keeps the matrix dense.")
        return notes + _overshooting(self.surveys, of(ColumnEncoding.PLAIN))


def _overshooting(surveys: Sequence[Survey], names: Iterable[str]) -> list[str]:
    def overshoots(name: str) -> bool:
        own = surveys[0].column_stats[name]
        highs = (survey.column_stats[name].high for survey in surveys[1:] if name in survey.column_stats)
        return bool(own.missing) and any(high >= own.high + abs(own.high) + 1e-5 for high in highs)

    past = list(filter(overshoots, names))
    return [
        f"An eval set has values far above the training range in {format_list(past, 3)}. Its metrics take them for "
        "the maximum, whereas the saved model may send them with the missing values."
    ] * bool(past)
