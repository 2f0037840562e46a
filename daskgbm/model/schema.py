"""What a model records about its input columns, and matching those columns to a dataset's.

A model that daskgbm trained stores its schema in a booster attribute. The schema of any other model is derived from
the feature names, types and categories that XGBoost stores.
"""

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

#: The booster attribute that holds the schema as JSON.
ATTRIBUTE = "daskgbm"
_FORMAT_VERSION = 1
#: XGBoost's feature type for a categorical feature.
_CATEGORICAL = "c"


@dataclass(frozen=True)
class Schema:
    """All that is needed, besides the trees, to score raw rows."""

    layout: Layout
    #: The null markers and the date format of the training set.
    text: TextOptions = field(default_factory=TextOptions)
    #: The positions of the categorical features whose categories the model did not store. They are read as codes.
    code_only_features: frozenset[int] = frozenset()
    #: The evaluation metrics that the training parameters named.
    metrics: tuple[str, ...] = ()

    def to_attribute(self) -> str:
        """Return the JSON that `read_schema` reads."""
        # The features of a sparse model are only numbered columns, of which there may be millions.
        layout = replace(self.layout, features=()) if self.layout.sparse_width else self.layout
        text: dict[str, object] = {
            "na_values": self.text.user_na_values,
            "date_format": self.text.date_format,
            "missing": self.text.missing,
        }
        if self.text.keep_default_na is False:
            text["keep_default_na"] = False
        return json.dumps({"format": _FORMAT_VERSION, **layout.to_json(), **text, "metrics": self.metrics})

    def select_features(self, spec: DatasetSpec) -> DatasetSpec:
        """Return a spec that reads the model's categories as training did.

        A condition compares categories as text, in which 010 is not 10. A CSV cell that spells a known category is not
        missing, even if it is also a null marker.
        """
        categorical = (feature.name for feature in self.layout.features if feature.levels)
        used_by_selection = [name for name in categorical if name in spec.selection.columns]
        return replace(
            spec,
            categorical=tuple(dict.fromkeys([*spec.categorical, *used_by_selection])),
            model_features=frozenset(self.layout.kinds),
            text=spec.text.with_known_categories(self.layout.categories_by_column(spec.labels), self.text),
        )

    def match_roles(
        self, spec: DatasetSpec, columns: Sequence[str], categorical: Collection[str], droppable: Collection[str]
    ) -> Layout:
        """Return the model's layout under a dataset's column names.

        The columns are matched by position if the model or the dataset has no names.

        Args:
            spec: The dataset.
            columns: The names of all of the dataset's columns.
            categorical: The columns that the dataset stores as categories.
            droppable: The columns to leave out if there are otherwise too many to match by position.
        """
        layout = self.layout
        if ENTRIES in columns:
            if Kind.CATEGORY in layout.kinds.values():
                raise InputError(
                    f"The model has categorical features, which the sparse {spec.display_name} cannot hold."
                )
            return replace(layout, features=(), sparse_width=layout.width)

        features = layout.features or tuple(Feature(name, Kind.NUMBER) for name in layout.names)
        if not (layout.named and spec.named):
            features = _match_by_position(features, spec, columns, droppable)
        self.refuse_categories_for_codes(features, categorical)
        return replace(layout, features=features, sparse_width=0)

    def refuse_categories_for_codes(self, features: Sequence[Feature], categorical: Collection[str]) -> None:
        """Raise an error if a feature that takes codes is a ``categorical`` column, whose values would pass for codes.

        ``features`` are the model's features under the dataset's names, and are empty for sparse rows.
        """
        if not features:
            return
        for position in self.code_only_features:
            if (name := features[position].name) in categorical:
                raise InputError(f"The model does not know the categories of {name!r}. Give that column as its codes.")


def _match_by_position(
    features: Sequence[Feature], spec: DatasetSpec, columns: Sequence[str], droppable: Collection[str]
) -> tuple[Feature, ...]:
    """Return the features, each renamed to the dataset's feature column at the same position."""
    non_features = {*spec.non_feature_columns, *spec.exclude}
    names = [name for name in spec.features or columns if name not in non_features]
    if len(names) != len(features):
        names = [name for name in names if name not in droppable]
    if len(names) != len(features):
        raise InputError(
            f"{spec.display_name} has {format_count(len(names), 'column')} ({format_list(names, 4)}) "
            f"for the model's {format_count(len(features), 'feature')}. "
            "One of them has no names, so they are matched by position: leave the other columns out with `exclude=`."
        )
    return tuple(replace(feature, name=name) for feature, name in zip(features, names, strict=True))


def read_schema(booster: xgboost.Booster) -> Schema:
    """Return the schema of any XGBoost model, whether or not daskgbm trained it."""
    attribute = booster.attr(ATTRIBUTE)
    if attribute is None:
        return _derive_schema(booster)

    stored = json.loads(attribute)
    if stored["format"] > _FORMAT_VERSION:
        raise InputError("This model was written by a newer daskgbm. Upgrade to read it.")
    text = TextOptions(date_format=stored["date_format"], missing=stored.get("missing"))
    text = text.with_na_values(stored["na_values"], stored.get("keep_default_na"))
    return Schema(Layout.from_json(stored), text, metrics=tuple(stored.get("metrics", ())))


def _derive_schema(booster: xgboost.Booster) -> Schema:
    """Return the schema of a model that stock XGBoost trained."""
    names = booster.feature_names
    feature_types = booster.feature_types or ()
    width = booster.num_features()
    if not names and _CATEGORICAL not in feature_types:
        # The features are not listed, because such a model may be as wide as a sparse matrix.
        return Schema(Layout((), label="", named=False, sparse_width=width))

    features = [Feature(name, Kind.NUMBER) for name in names or map(str, range(width))]
    if _CATEGORICAL in feature_types:
        for position, categories in enumerate(_read_categories(booster)):
            if categories is not None:
                features[position] = _make_categorical_feature(features[position].name, categories)

    code_only_features = frozenset(
        position
        for position, feature_type in enumerate(feature_types)
        if feature_type == _CATEGORICAL and not features[position].levels
    )
    return Schema(Layout(tuple(features), label="", named=bool(names)), code_only_features=code_only_features)


def _read_categories(booster: xgboost.Booster) -> list[pa.Array | None]:
    """Return each feature's categories, with ``None`` for a number. The list is empty if the model stores none."""
    stored = booster.get_categories(export_to_arrow=True)
    if stored.empty():
        return []
    return [categories for _, categories in stored.to_arrow() or ()]


def _make_categorical_feature(name: str, categories: pa.Array) -> Feature:
    try:
        texts = tuple(map(str, categories.to_pylist()))
    except UnicodeDecodeError:
        raise InputError(
            f"The categories of {name!r} are not ASCII, and XGBoost 3.2 has garbled them in this model."
        ) from None
    return Feature(name, Kind.CATEGORY, texts, pa.types.is_integer(categories.type))
