"""Everything that is fixed about a run's data before the first tree: its rows, layout and bins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from daskgbm.data.core.kinds import Kind, row_bytes
from daskgbm.encoding.bins import Bins
from daskgbm.encoding.layout import Layout
from daskgbm.encoding.packing import Packing
from daskgbm.planning.inputs import TableShape, Workload
from daskgbm.planning.plan import ColumnPlan, Plan
from daskgbm.planning.shards import rebalance
from daskgbm.streaming.loader import DatasetShard
from daskgbm.survey.query_groups import query_windows, rows_with_whole_queries
from daskgbm.survey.survey import Survey
from daskgbm.training.preprocessing.choose_packing import feature_shapes
from daskgbm.xgb import objectives
from daskgbm.xgb.params import BoosterParams


@dataclass(frozen=True)
class SurveyedDataset:
    """A surveyed dataset."""

    shard: DatasetShard
    #: The labelled rows of each split.
    split_rows: Mapping[int, int]
    unlabelled_rows: int
    #: For each feature, the labelled rows that lack it.
    nulls: tuple[int, ...]
    #: For each feature that is a flag, the labelled rows in which it is set.
    trues: tuple[int, ...]
    #: As `TableShape.homes`.
    preferred_workers: Mapping[int, int] = field(default_factory=dict)
    #: For each split that begins inside a query, the rows that go with the split in which that query begins.
    leading_rows: Mapping[int, int] = field(default_factory=dict)
    #: For sparse rows, the most entries in one of them.
    longest_row: int | None = None

    @classmethod
    def from_survey(
        cls, share: DatasetShard, survey: Survey, layout: Layout, readers: Mapping[int, int]
    ) -> "SurveyedDataset":
        source = share.source
        column_stats = (survey.column_stats.get(feature.name) for feature in layout.features)
        nulls = tuple(survey.rows if tally is None else tally.missing for tally in column_stats)
        trues = tuple(survey.one_hot.trues.get(feature.name, 0) for feature in layout.features)
        preferred_workers, queries = readers if source.needs_spill else {}, survey.queries
        leads = {} if queries is None else queries.leading_rows(lambda i: source.tables[source.splits[i].file].file.url)
        longest_row = None
        if survey.entries is not None:
            longest_row = max(survey.entries.longest_row, survey.weightless_entries.longest_row)
        share = replace(share, roles=survey.roles)
        return cls(
            share, dict(survey.kept_rows), survey.unlabelled_rows, nulls, trues, preferred_workers, leads, longest_row
        )

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())

    def shard_for(self, splits: Iterable[int], workers: Sequence[str]) -> DatasetShard:
        """What one rank reads to train on these splits."""
        taken = query_windows(self.split_rows, self.leading_rows, splits)
        spill_owners = {
            split: workers[home]
            for split in taken
            if (home := self.preferred_workers.get(split, len(workers))) < len(workers)
        }
        return replace(
            self.shard.select_splits(taken), spill_owners=spill_owners, windows=taken if self.leading_rows else {}
        )


@dataclass(frozen=True)
class DataManifest:
    #: The training set, then each distinct eval set.
    datasets: tuple[SurveyedDataset, ...]
    packing: Packing
    bins: Bins
    warnings: tuple[str, ...] = ()

    @property
    def layout(self) -> Layout:
        return self.packing.layout

    def resolve_params(self, settings: BoosterParams) -> BoosterParams:
        return objectives.resolve_params(settings, self.datasets[0].shard.roles, self.layout.classes)

    def workload(self, settings: BoosterParams, device: str, workers: Sequence[str], *, continues: bool) -> Workload:
        settings, roles = self.resolve_params(settings), self.datasets[0].shard.roles
        # Where Dask computes a partition is chance, and row sampling must not depend on chance.
        train, *evals = (self.shape(table, () if settings.samples_rows else workers) for table in self.datasets)
        extras, single_worker_reason = (
            objectives.extra_row_bytes(settings, roles, continues),
            objectives.single_worker_reason(settings, roles),
        )
        return Workload(
            train, tuple(evals), settings.trees, device == "cuda", settings.grouped, extras, single_worker_reason
        )

    def describe_plan(self, plan: Plan, settings: BoosterParams) -> Plan:
        unlabelled, notes = self.datasets[0].unlabelled_rows, plan.notes + self.packing.notes
        if float(share := settings.values.get("subsample", 1)) < 1:
            offer = " --tier sampled does." * any(own.tier == "sampled" for own in plan.tiers)
            notes += (
                f"subsample={share} gives each tree only that share of the sample. You may want to leave it out."
                if plan.tier == "sampled"
                else f"subsample={share} does not save memory or reading: every row stays in the matrix.{offer}",
            )
        return replace(plan, unlabelled_rows=unlabelled, columns=self._columns(), notes=notes, warnings=self.warnings)

    def _columns(self) -> tuple[ColumnPlan, ...]:
        train = self.datasets[0]
        roles, classes, number = train.shard.roles, self.layout.classes, Kind.NUMBER.value
        if roles.sparse:
            columns = [ColumnPlan(f"0 to {self.layout.width - 1}", "feature", "sparse", len(self.layout.features))]
        else:
            columns = [
                ColumnPlan(feature.name, "feature", feature.kind.value, len(feature.levels) or None, nulls)
                for feature, nulls in zip(self.layout.features, train.nulls, strict=True)
            ]
        kind = number if roles.label_kind in (Kind.PRECISE, Kind.BOUND) else roles.label_kind.value
        columns += [
            ColumnPlan(name, "label", kind, len(classes or ()) or None, train.unlabelled_rows) for name in roles.labels
        ]
        columns += [ColumnPlan(name, "weight", number, None, 0) for name in filter(None, [roles.weight])]
        columns += [ColumnPlan(name, "margin", number, None, 0) for name in roles.margins]
        columns += [ColumnPlan(name, "qid", Kind.CATEGORY.value, None, 0) for name in filter(None, [roles.qid])]
        return (*columns, *(ColumnPlan(name, "unused", reason) for name, reason in roles.unused))

    def shape(self, table: SurveyedDataset, workers: Sequence[str] = ()) -> TableShape:
        """A collection's splits have their homes where they are, if ``workers`` are given."""
        source, roles, rows = table.shard.source, table.shard.roles, table.rows
        # An eval set may hold a level that training lacks, which is then missing.
        unseen = (table.shard.key > 0 and kind is Kind.CATEGORY for kind in self.layout.kinds.values())
        present = [1 - max(pair) / rows for pair in zip(table.nulls, unseen, strict=True)]
        features = feature_shapes(self.packing, self.bins, present, [trues / rows for trues in table.trues])
        split_rows, preferred_workers = (
            rows_with_whole_queries(table.split_rows, table.leading_rows),
            table.preferred_workers,
        )
        if workers and (holders := source.holders):
            preferred_workers = {
                split: workers.index(home) for split, home in rebalance(split_rows, workers, holders).items()
            }
        read = row_bytes(kind for kind in roles.column_kinds.values() if kind is not Kind.SPARSE)
        return TableShape(
            split_rows=split_rows,
            features=tuple(features),
            row_bytes=(read + roles.sparse * 8 * (1 + sum(present))) * (1 + table.unlabelled_rows / rows),
            decoder_bytes=len(roles.column_kinds) * max(file.decoder_bytes for file in source.tables.values()),
            all_float=self.packing.is_plain and set(self.layout.kinds.values()) <= {Kind.NUMBER, Kind.TIME},
            weighted=roles.weight is not None or bool(roles.class_weights),
            spilled=source.needs_spill,
            preferred_workers=preferred_workers,
            sparse=roles.sparse,
            longest_row=table.longest_row,
        )
