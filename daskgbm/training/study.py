"""Everything that is fixed about a run's data before the first tree: its rows, layout and bins."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import xgboost

from daskgbm.cluster.crew import Crew
from daskgbm.data.kinds import Kind, row_bytes
from daskgbm.data.layout import Layout
from daskgbm.data.packing import Packing
from daskgbm.data.roles import Roles, evaluation_roles, training_roles
from daskgbm.data.source import Source
from daskgbm.data.survey import Survey
from daskgbm.errors import counted, some
from daskgbm.events import Listener, notice
from daskgbm.planning.facts import Resources, TableShape, Workload
from daskgbm.planning.plan import ColumnPlan, Plan
from daskgbm.streaming.bins import Bins
from daskgbm.streaming.feed import Share
from daskgbm.training import surveying
from daskgbm.training.arranging import arrange, shapes
from daskgbm.training.constraints import with_positions
from daskgbm.training.labels import check_label, find_classes, with_classes
from daskgbm.training.params import Settings


@dataclass(frozen=True)
class Table:
    """A surveyed dataset."""

    share: Share
    #: The labelled rows of each split.
    split_rows: Mapping[int, int]
    unlabelled_rows: int
    #: For each feature, the labelled rows that lack it.
    nulls: tuple[int, ...]
    #: For each feature that is a flag, the labelled rows in which it is set.
    trues: tuple[int, ...]
    #: As `TableShape.homes`.
    homes: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, share: Share, survey: Survey, layout: Layout, readers: Mapping[int, int]) -> "Table":
        tallies = (survey.tallies.get(feature.name) for feature in layout.features)
        nulls = tuple(survey.rows if tally is None else tally.missing for tally in tallies)
        trues = tuple(survey.flags.trues.get(feature.name, 0) for feature in layout.features)
        homes = readers if share.source.costly else {}
        return cls(share, dict(survey.kept), survey.unlabelled_rows, nulls, trues, homes)

    @property
    def rows(self) -> int:
        return sum(self.split_rows.values())


@dataclass(frozen=True)
class Study:
    #: The training set, then each distinct eval set.
    tables: tuple[Table, ...]
    packing: Packing
    bins: Bins

    @property
    def layout(self) -> Layout:
        return self.packing.layout

    def workload(self, settings: Settings, device: str) -> Workload:
        train, *evals = map(self.shape, self.tables)
        return Workload(train, tuple(evals), with_classes(settings, self.layout.classes).trees, device == "cuda")

    def described(self, plan: Plan) -> Plan:
        unlabelled, notes = self.tables[0].unlabelled_rows, plan.notes + self.packing.notes
        return replace(plan, unlabelled_rows=unlabelled, columns=self._columns(), notes=notes)

    def _columns(self) -> tuple[ColumnPlan, ...]:
        train = self.tables[0]
        roles, classes = train.share.roles, self.layout.classes
        columns = [
            ColumnPlan(feature.name, "feature", feature.kind.value, len(feature.levels) or None, nulls)
            for feature, nulls in zip(self.layout.features, train.nulls, strict=True)
        ]
        kind = Kind.NUMBER if roles.label_kind is Kind.PRECISE else roles.label_kind
        columns.append(ColumnPlan(roles.label, "label", kind.value, len(classes or ()) or None, train.unlabelled_rows))
        if roles.weight is not None:
            columns.append(ColumnPlan(roles.weight, "weight", Kind.NUMBER.value, None, 0))
        return (*columns, *(ColumnPlan(name, "unused", reason) for name, reason in roles.unused))

    def shape(self, table: Table) -> TableShape:
        source, roles, rows = table.share.source, table.share.roles, table.rows
        # An eval set may hold a level that training lacks, which is then missing.
        unseen = (table.share.key > 0 and kind is Kind.CATEGORY for kind in self.layout.kinds.values())
        present = [1 - max(pair) / rows for pair in zip(table.nulls, unseen, strict=True)]
        features = shapes(self.packing, self.bins, present, [trues / rows for trues in table.trues])
        return TableShape(
            split_rows=table.split_rows,
            features=tuple(features),
            row_bytes=row_bytes(roles.reading.values()) * (1 + table.unlabelled_rows / rows),
            decoder_bytes=len(roles.reading) * max(file.decoder_bytes for file in source.tables.values()),
            all_float=self.packing.is_plain and set(self.layout.kinds.values()) <= {Kind.NUMBER, Kind.TIME},
            weighted=roles.weight is not None,
            spilled=source.costly,
            homes=table.homes,
        )


def conduct(
    crew: Crew,
    workers: Sequence[Resources],
    sources: Sequence[Source],
    settings: Settings,
    spills: bool,
    gpu: bool,
    listener: Listener,
) -> Study:
    """Survey the training set and then each eval set, and apply the table rules."""

    def survey(key: int, roles: Roles, blank: Survey) -> tuple[Share, Survey, dict[int, int]]:
        share = Share(key, sources[key], roles)
        return share, *surveying.survey(crew, workers, share, blank, spills, listener)

    source, roles = sources[0], training_roles(sources[0])
    # A misspelt or missing column should not wait for the end of a long pass.
    with_positions(settings, list(roles.features))
    for other in sources[1:]:
        evaluation_roles(other, roles)
    share, training, readers = survey(0, roles, Survey.for_training(source, roles, settings.max_bin))
    if late := training.late_kinds():
        roles = roles.retyped(late)
        share, training, readers = survey(0, roles, Survey.for_training(source, roles, settings.max_bin))

    training.check(source)
    classes = find_classes(training, settings)
    settings = with_classes(settings, classes)
    numeric = frozenset(name for name in source.spec.categorical if source.holds_numbers(name))
    layout = Layout.of(training, numeric, classes)
    _remark(layout, roles)
    surveys = [(share, training, readers)]
    for key in range(1, len(sources)):
        own = evaluation_roles(sources[key], roles.retyped(layout.kinds))
        surveys.append(survey(key, own, Survey.for_evaluation(own, training.flags)))
        surveys[-1][1].check(sources[key])
        surveying.compare_levels(crew, sources[key], layout)
    for share, surveyed, _ in surveys:
        where = ", ".join(share.source.spec.paths)
        check_label(surveyed, where, settings, classes)
        if surveyed.unlabelled_rows:
            left_out = counted(surveyed.unlabelled_rows, "row")
            warnings.warn(f"Leaving out {left_out} of {where} with no {share.roles.label!r}.", stacklevel=1)
    tables = tuple(Table.of(share, surveyed, layout, readers) for share, surveyed, readers in surveys)
    bins = Bins.sketch(training, layout, settings.max_bin)
    return Study(tables, arrange(layout, bins, [surveyed for _, surveyed, _ in surveys], settings, gpu), bins)


def _remark(layout: Layout, roles: Roles) -> None:
    if unnamed := [name for name, reason in roles.unused if reason == "unnamed"]:
        notice(f"Leaving out the unnamed columns {some(unnamed)}. Name them with --feature to use them.")
    if empty := [feature.name for feature in layout.features if feature.kind is Kind.EMPTY]:
        notice(f"These features have no values: {some(empty)}.")
    if renamed := [f.model_name for f in layout.features if f.model_name != f.name]:
        notice(f"XGBoost refuses some characters in names, so the model has {some(renamed, 3)}.")
    foreign = [feature.name for feature in layout.features if not "".join(feature.levels).isascii()]
    if foreign and xgboost.__version__.startswith("3.2."):
        notice(
            f"XGBoost 3.2 garbles category names that are not ASCII, as in {some(foreign, 3)}. "
            "daskgbm predicts correctly from this model; to do so with XGBoost alone, train with 3.4."
        )
