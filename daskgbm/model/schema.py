"""What a model says of its columns, whoever trained it, and which columns of a dataset those are."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import xgboost

from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.errors import InputError
from daskgbm.text import format_count, format_list

#: The booster attribute that holds the schema, and the version of its content.
ATTRIBUTE = "daskgbm"
FORMAT = 1


@dataclass(frozen=True)
class Schema:
    """What it takes to score raw rows."""

    layout: Layout
    text: TextOptions = field(default_factory=TextOptions)
    #: The places of categorical features whose levels the model did not store. They are read as codes.
    uncoded: frozenset[int] = frozenset()
    #: Those that its training named.
    metrics: tuple[str, ...] = ()

    def to_attribute(self) -> str:
        layout = replace(self.layout, features=()) if self.layout.sparse_width else self.layout
        text: dict[str, object] = {
            "na_values": self.text.user_na_values,
            "date_format": self.text.date_format,
            "missing": self.text.missing,
        }
        if self.text.keep_default_na is False:
            text["keep_default_na"] = False
        return json.dumps({"format": FORMAT, **layout.to_json(), **text, "metrics": self.metrics})

    def select_features(self, spec: DatasetSpec) -> DatasetSpec:
        """Return a spec that reads the model's categories as training did.

        A condition takes them as text, in which 010 is not 10, and a CSV cell that spells one is not missing.
        """
        categories = (feature.name for feature in self.layout.features if feature.levels)
        deciding = [name for name in categories if name in spec.selection.columns]
        return replace(
            spec,
            categorical=tuple(dict.fromkeys([*spec.categorical, *deciding])),
            model_features=frozenset(self.layout.kinds),
            text=spec.text.with_known_categories(self.layout.categories_by_column(spec.labels), self.text),
        )

    def match_roles(
        self, spec: DatasetSpec, columns: Sequence[str], declared: Collection[str], spare: Collection[str]
    ) -> Layout:
        """The layout under a dataset's own names. By position if either has none, leaving out ``spare`` if need be."""
        layout = self.layout
        if ENTRIES in columns:
            if Kind.CATEGORY in layout.kinds.values():
                raise InputError(
                    f"The model has categorical features, which the sparse {spec.display_name} cannot hold."
                )
            return replace(layout, features=(), sparse_width=layout.width)
        features = layout.features or tuple(Feature(name, Kind.NUMBER) for name in layout.names)
        if not (layout.named and spec.named):
            names = [
                name for name in spec.features or columns if name not in (*spec.non_feature_columns, *spec.exclude)
            ]
            names = names if len(names) == len(features) else [name for name in names if name not in spare]
            if len(names) != len(features):
                raise InputError(
                    f"{spec.display_name} has {format_count(len(names), 'column')} ({format_list(names, 4)}) for the model's "
                    f"{format_count(len(features), 'feature')}. One of them has no names, so they are matched by position: "
                    "leave the other columns out with --exclude."
                )
            features = tuple(replace(own, name=name) for own, name in zip(features, names, strict=True))
        if coded := [features[place].name for place in self.uncoded if features[place].name in declared]:
            raise InputError(f"The model does not know the levels of {coded[0]!r}. Give that column as its codes.")
        return replace(layout, features=features, sparse_width=0)


def read_schema(booster: xgboost.Booster) -> Schema:
    attribute = booster.attr(ATTRIBUTE)
    if attribute is None:
        return _stock_schema(booster)
    stored = json.loads(attribute)
    if stored["format"] > FORMAT:
        raise InputError("This model was written by a newer daskgbm. Upgrade to read it.")
    text = TextOptions(date_format=stored["date_format"], missing=stored.get("missing"))
    text = text.with_na_values(stored["na_values"], stored.get("keep_default_na"))
    return Schema(Layout.from_json(stored), text, metrics=tuple(stored.get("metrics", ())))


def _stock_schema(booster: xgboost.Booster) -> Schema:
    names, types, width = booster.feature_names, booster.feature_types or (), booster.num_features()
    if not names and "c" not in types:  # It may be as wide as a sparse matrix.
        return Schema(Layout((), "", named=False, sparse_width=width))
    features = [Feature(name, Kind.NUMBER) for name in names or map(str, range(width))]
    stored = booster.get_categories(export_to_arrow=True) if "c" in types else None
    for place, (_, levels) in enumerate(() if stored is None or stored.empty() else stored.to_arrow() or ()):
        if levels is not None:
            features[place] = _categorical(features[place].name, levels)
    uncoded = (place for place, kind in enumerate(types) if kind == "c" and not features[place].levels)
    return Schema(Layout(tuple(features), "", named=bool(names)), uncoded=frozenset(uncoded))


def _categorical(name: str, levels: pa.Array) -> Feature:
    try:
        return Feature(name, Kind.CATEGORY, tuple(map(str, levels.to_pylist())), pa.types.is_integer(levels.type))
    except UnicodeDecodeError:
        raise InputError(
            f"The levels of {name!r} are not ASCII, and XGBoost 3.2 has garbled them in this model."
        ) from None
