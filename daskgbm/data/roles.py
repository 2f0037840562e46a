"""Which columns are features, which is the label, and how each is read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from daskgbm.data.kinds import Kind, common_kind
from daskgbm.data.source import Source
from daskgbm.errors import InputError


@dataclass(frozen=True)
class Roles:
    features: Mapping[str, Kind]
    label: str
    label_kind: Kind
    weight: str | None
    #: Features that the user or the files call categorical, so that their text is not second-guessed.
    declared: frozenset[str] = frozenset()
    #: Columns that are not read, each with the reason.
    unused: tuple[tuple[str, str], ...] = ()

    @property
    def reading(self) -> dict[str, Kind]:
        weight = {} if self.weight is None else {self.weight: Kind.NUMBER}
        return {**self.features, self.label: self.label_kind, **weight}

    def retyped(self, kinds: Mapping[str, Kind]) -> "Roles":
        """With the kinds of columns whose first values stood deep in a text file."""
        features = {name: kinds.get(name, kind) for name, kind in self.features.items()}
        return replace(self, features=features, label_kind=_label_kind(kinds.get(self.label, self.label_kind)))


def training_roles(source: Source) -> Roles:
    spec = source.spec
    label = _label(source)
    for option, names in (("--exclude column", spec.exclude), ("--categorical column", spec.categorical)):
        for name in set(names) - set(source.stored_columns):
            source.require(name, option)
    if clash := {label, spec.weight} & set(spec.features or ()):
        raise InputError(f"Column {clash.pop()!r} cannot be a feature as well as the label or the weight.")

    keys, tables = source.partition_keys, source.tables.values()
    unnamed = {name for table in tables for name in table.unnamed}
    unused, features = {}, {}
    for name in dict.fromkeys([*(spec.features or ()), *source.stored_columns, *keys]):
        named = name in (spec.features or ()) or name in spec.categorical
        if name in (label, spec.weight):
            continue
        if name in spec.exclude:
            unused[name] = "excluded"
        elif spec.features is not None and name not in spec.features:
            unused[name] = "not chosen"
        elif name in unnamed and not named:
            unused[name] = "unnamed"
        elif name in keys and not named and source.kind(name) is Kind.TIME:
            unused[name] = "date partition"
        else:
            kind = _kind(source, name, "feature")
            # Converting a nested column fails with an example of its values.
            features[name] = Kind.NUMBER if kind is Kind.NESTED else kind
    if not features:
        raise InputError(f"No features: {', '.join(spec.paths)} has no usable column besides the label.")

    kind = _kind(source, label, "label")
    if kind in (Kind.TIME, Kind.NESTED):
        raise InputError(f"The label {label!r} is a {kind} column. It must hold numbers, booleans or text.")
    declared = frozenset(spec.categorical).union(*(table.declared_categories for table in tables))
    return Roles(features, label, _label_kind(kind), spec.weight, declared, tuple(unused.items()))


def evaluation_roles(source: Source, training: Roles) -> Roles:
    """The training set's features, read from another dataset with its own label and weight."""
    label = _label(source, default=training.label)
    if clash := {label, source.spec.weight} & set(training.features):
        raise InputError(f"Column {clash.pop()!r} is a feature, so it cannot be an eval set's label or weight.")
    kind = training.label_kind
    if kind is not Kind.CATEGORY and (stored := source.kind(label)) in (Kind.BOOLEAN, Kind.NUMBER):
        kind = _label_kind(stored)
    return Roles(feature_reading(source, training.features), label, kind, source.spec.weight)


def feature_reading(source: Source, features: Mapping[str, Kind]) -> dict[str, Kind]:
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


def _label(source: Source, default: str | None = None) -> str:
    spec = source.spec
    label = spec.label or default
    if label is None:
        raise InputError("Training needs a label: pass label= to the Dataset.")
    source.require(label, "label")
    if spec.weight == label:
        raise InputError(f"Column {label!r} cannot be both the label and the weight.")
    if spec.weight is not None:
        source.require(spec.weight, "weight")
    return label


def _kind(source: Source, name: str, role: str) -> Kind:
    if name not in source.spec.categorical:
        return source.kind(name, role)
    source.require(name, role)
    return Kind.CATEGORY


def _label_kind(kind: Kind) -> Kind:
    return Kind.PRECISE if kind is Kind.NUMBER else kind
