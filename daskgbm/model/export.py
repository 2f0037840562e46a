"""Turning the booster that was trained on packed columns into a plain XGBoost model over the user's own features."""

from typing import Any

import xgboost

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.encoding.packing import Packing
from daskgbm.model.schema import ATTRIBUTE, Schema
from daskgbm.model.unpack import unpack_tree
from daskgbm.model.warm_start import InitModel, prepend_trees
from daskgbm.xgb.model_json import booster_from_json, booster_to_json, get_forest, set_width


def export_model(
    model: bytes, packing: Packing, schema: Schema, rounds: int, init_model: InitModel | None
) -> xgboost.Booster:
    """Return the model that the user gets, which stock XGBoost can load and predict with.

    Args:
        model: The booster that the workers trained.
        packing: The columns on which that booster was trained.
        schema: What to store in the model about its raw input.
        rounds: How many of the trained rounds to keep.
        init_model: The model of a warm start, whose trees come before the new ones.
    """
    layout = packing.layout
    booster = xgboost.Booster(model_file=bytearray(model))
    attributes = booster.attributes()  # A slice of a booster loses some attributes.
    if rounds < booster.num_boosted_rounds():
        booster = booster[:rounds]

    has_categories = Kind.CATEGORY in layout.kinds.values()
    if has_categories or init_model or not packing.is_plain:
        document = booster_to_json(booster)
        set_width(document, layout.width)
        if not packing.is_plain:
            for tree in get_forest(document)["trees"]:
                unpack_tree(tree, packing)
        if init_model:
            prepend_trees(document, init_model.adapt_to(layout))
        if has_categories:
            get_forest(document)["cats"] = _build_category_table(layout)
            document["learner"]["feature_types"] = layout.feature_types
        booster = booster_from_json(document)

    booster.feature_names = [feature.model_name for feature in layout.features] if layout.named else None
    booster.feature_types = layout.feature_types if layout.named or has_categories else None
    booster.set_attr(**attributes | {ATTRIBUTE: schema.to_attribute()})
    return booster


def _build_category_table(layout: Layout) -> Any:
    """Return the JSON in which the installed XGBoost stores a model's categories.

    XGBoost has no setter for the table, so it is taken from a model that is trained on one row with these categories.
    """
    import pandas as pd

    columns = {}
    for position, feature in enumerate(layout.features):
        columns[str(position)] = pd.Categorical.from_codes([0], _list_categories(feature)) if feature.levels else [0.0]
    matrix = xgboost.DMatrix(pd.DataFrame(columns), label=[0], enable_categorical=True, nthread=1)
    one_row_model = xgboost.train({"nthread": 1}, matrix, num_boost_round=1)
    return get_forest(booster_to_json(one_row_model))["cats"]


def _list_categories(feature: Feature) -> list[Any]:
    """Return a feature's categories in the type that they have in the user's table."""
    return list(map(int, feature.levels)) if feature.integer_levels else list(feature.levels)
