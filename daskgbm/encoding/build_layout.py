"""Building a model's `Layout` from the survey of its training set, on the driver.

This is apart from `daskgbm.encoding.layout` so that loading a model does not import the survey and the file readers.
"""

import re
from collections.abc import Collection, Iterable

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Class, Feature, Layout
from daskgbm.errors import InputError
from daskgbm.survey.survey import Survey

# pandas writes the integers of a column with missing values as "3.0", which is still the category 3.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")


def build_layout(
    survey: Survey, numeric_columns: Collection[str], classes: tuple[Class, ...] | None, capped_columns: Collection[str]
) -> Layout:
    """Return the layout for a surveyed training set.

    ``numeric_columns`` are the categorical features that the user's table stores as numbers. ``capped_columns`` are
    the features of which only the most frequent categories were kept.
    """
    roles = survey.roles
    features = tuple(
        _build_feature(
            name, kind, list(survey.categories(name)), numeric=name in numeric_columns, capped=name in capped_columns
        )
        for name, kind in roles.features.items()
    )
    _check_model_names_are_unique(features)

    has_several_targets = len(roles.labels) > 1 and not roles.bounded
    return Layout(
        features=features,
        label=roles.label,
        classes=classes,
        targets=roles.labels if has_several_targets else (),
        margins=roles.margins,
    )


def _build_feature(name: str, kind: Kind, categories: list[str], *, numeric: bool, capped: bool) -> Feature:
    if kind is Kind.CATEGORY and not categories:
        kind = Kind.EMPTY

    are_integers = bool(categories) and numeric and all(map(_INTEGER.fullmatch, categories))
    if are_integers:
        categories = sorted({category.removesuffix(".0") for category in categories}, key=int)
    else:
        categories = sorted(categories)
    return Feature(name, kind, tuple(categories), are_integers, capped)


def _check_model_names_are_unique(features: Iterable[Feature]) -> None:
    columns_by_model_name: dict[str, str] = {}
    for feature in features:
        first_column = columns_by_model_name.setdefault(feature.model_name, feature.name)
        if first_column != feature.name:
            raise InputError(f"Columns {first_column!r} and {feature.name!r} get one name in the model. Rename one.")
