"""Which columns are features, which is the label, and how each is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from daskgbm.data.core.kinds import ENTRIES, Kind, common_kind
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.source import Source
from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.text import format_list

_PANDAS_INDEX = "pandas index"


@dataclass(frozen=True)
class Roles:
    features: Mapping[str, Kind]
    #: The targets, or the lower and the upper bound.
    labels: tuple[str, ...]
    label_kind: Kind
    weight: str | None
    #: Features that the user or the files call categorical, so that their text is not second-guessed.
    declared: frozenset[str] = frozenset()
    #: Columns that are not read, each with the reason.
    unused: tuple[tuple[str, str], ...] = ()
    margins: tuple[str, ...] = ()
    qid: str | None = None
    #: Whether the features are read as one column of entries. Only the survey then finds out which there are.
    sparse: bool = False
    #: By class index: what a training row's weight is multiplied by.
    class_weights: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.labels[0]

    @property
    def bounded(self) -> bool:
        return self.label_kind is Kind.BOUND

    @property
    def column_kinds(self) -> dict[str, Kind]:
        numbers = dict.fromkeys(filter(None, (self.weight, *self.margins)), Kind.PRECISE)
        qid = {} if self.qid is None else {self.qid: Kind.CATEGORY}
        features = {ENTRIES: Kind.SPARSE} if self.sparse else self.features
        return {**features, **dict.fromkeys(self.labels, self.label_kind), **numbers, **qid}

    def with_kinds(self, kinds: Mapping[str, Kind]) -> "Roles":
        """With the kinds of columns whose first values stood deep in a text file."""
        features = {name: kinds.get(name, kind) for name, kind in self.features.items()}
        return replace(self, features=features, label_kind=_label_kind(kinds.get(self.label, self.label_kind)))


def training_roles(source: Source) -> Roles:
    spec = source.spec
    if not spec.labels:
        hint = f" If {spec.display_name} is LIBSVM, say so with --format libsvm." * source.has_text
        raise InputError(f"Training needs a label: name it with --label, or label= in the Dataset.{hint}")
    roles = _non_feature_columns(source, spec, None)
    if source.sparse:
        if spec.categorical:
            raise InputError("Sparse columns cannot be categorical.")
        return roles
    for option, names in (("--exclude column", spec.exclude), ("--categorical column", spec.categorical)):
        for name in set(names) - set(source.stored_columns):
            source.require(name, option)
    if clash := set(spec.non_feature_columns) & set(spec.features or ()):
        raise InputError(f"Column {clash.pop()!r} cannot be a feature as well as the label, weight, margin or qid.")

    keys, tables = source.partition_keys, source.tables.values()
    unnamed = {name for table in tables for name in table.unnamed}
    weighted = spec.feature_weights if isinstance(spec.feature_weights, Mapping) else ()
    index_columns = source.index_columns.difference(spec.model_features, weighted)
    declared = frozenset(spec.categorical).union(*(table.declared_categories for table in tables))
    unused, features = {}, {}
    for name in dict.fromkeys([*(spec.features or ()), *source.stored_columns, *keys]):
        named = name in (spec.features or ()) or name in spec.categorical
        if name in spec.non_feature_columns:
            continue
        if name in spec.exclude:
            unused[name] = "excluded"
        elif spec.features is not None and name not in spec.features:
            unused[name] = "not chosen"
        elif name in unnamed and not named:
            unused[name] = "unnamed"
        elif name in index_columns and not named:
            unused[name] = _PANDAS_INDEX
        elif name in keys and not named and source.kind(name) is Kind.TIME:
            unused[name] = "date partition"
        else:
            kind = _kind(source, name, "feature")
            kind = Kind.CATEGORY if kind is Kind.NUMBER and name in declared else kind
            # Converting a nested column fails with an example of its values.
            features[name] = Kind.NUMBER if kind is Kind.NESTED else kind
    if left_out := [name for name, reason in unused.items() if reason == _PANDAS_INDEX]:
        notice(
            f"Leaving out {format_list(left_out)}, which pandas stored as the index of {spec.display_name}. To learn from an index, "
            "list it with the other features in --feature, or call reset_index() before saving."
        )
    if not features:
        raise InputError(f"No features: {spec.display_name} has no usable column besides the label.")
    return replace(roles, features=features, declared=declared, unused=tuple(unused.items()))


def evaluation_roles(source: Source, training: Roles) -> Roles:
    """The training set's features, read from another dataset. It has the training set's other roles unless it
    names its own, but is weighted only if it says so."""
    own = source.spec
    spec = replace(
        own,
        labels=own.labels or training.labels,
        bounded=own.bounded if own.labels else training.bounded,
        margins=own.margins or training.margins,
        qid=training.qid and (own.qid or training.qid),
    )
    if (len(spec.labels), spec.bounded) != (len(training.labels), training.bounded):
        raise InputError(f"The labels of {own.display_name} do not correspond to those of the training set.")
    if own.qid and not training.qid:
        raise InputError(f"{own.display_name} has queries, and the training set has none.")
    if clash := set(spec.non_feature_columns) & set(training.features):
        raise InputError(f"Column {clash.pop()!r} is a feature, so an eval set cannot give it another role.")
    if source.sparse and not training.sparse:
        raise InputError(f"{own.display_name} is sparse, and the training set is not.")
    if training.sparse:
        source.require(ENTRIES, "features")
    roles = _non_feature_columns(source, spec, training.label_kind)
    return replace(
        roles, features=training.features if roles.sparse else feature_column_kinds(source, training.features)
    )


def feature_column_kinds(source: Source, features: Mapping[str, Kind]) -> dict[str, Kind]:
    """How to read a model's features from a dataset that it was not trained on."""
    reading: dict[str, Kind] = {}
    for name, kind in features.items():
        source.require(name, "feature")
        if kind in (Kind.NUMBER, Kind.BOOLEAN):
            # Booleans and 0/1 stand in for each other.
            stored = common_kind(table.columns.get(name, Kind.EMPTY) for table in source.tables.values())
            kind = stored if stored in (Kind.NUMBER, Kind.BOOLEAN) else kind
        if kind is not Kind.EMPTY:
            reading[name] = kind
    return reading


def _non_feature_columns(source: Source, spec: DatasetSpec, like: Kind | None) -> Roles:
    """The roles other than the features. ``like`` is the kind of the training set's label."""
    if twice := [name for name in spec.non_feature_columns if spec.non_feature_columns.count(name) > 1]:
        raise InputError(
            f"Column {twice[0]!r} has more than one role: each label, weight, margin and qid needs its own."
        )
    named = {"label": spec.labels, "weight": [spec.weight], "base margin": spec.margins, "qid": [spec.qid]}
    for role, names in named.items():
        for name in filter(None, names):
            source.require(name, role)
    if source.sparse:
        source.require(ENTRIES, "features")
    if spec.bounded:
        kind = Kind.BOUND
    elif len(spec.labels) > 1:
        kind = Kind.PRECISE
    elif like is None:
        kind = _label_kind(_kind(source, spec.labels[0], "label"))
    else:
        stored = like if like is Kind.CATEGORY else source.kind(spec.labels[0])
        kind = _label_kind(stored) if stored in (Kind.BOOLEAN, Kind.NUMBER) else like
    if kind in (Kind.TIME, Kind.NESTED):
        raise InputError(f"The label {spec.labels[0]!r} is a {kind} column. It must hold numbers, booleans or text.")
    return Roles({}, spec.labels, kind, spec.weight, margins=spec.margins, qid=spec.qid, sparse=source.sparse)


def _kind(source: Source, name: str, role: str) -> Kind:
    if name not in source.spec.categorical:
        return source.kind(name, role)
    source.require(name, role)
    return Kind.CATEGORY


def _label_kind(kind: Kind) -> Kind:
    return Kind.PRECISE if kind is Kind.NUMBER else kind
