"""From the booster that was trained on packed columns to a plain XGBoost model over the user's own."""

from typing import Any

import xgboost

from daskgbm.data.core.kinds import Kind
from daskgbm.encoding.layout import Feature, Layout
from daskgbm.encoding.packing import Packing
from daskgbm.model.schema import ATTRIBUTE, Schema
from daskgbm.model.unpack import unpack_trees
from daskgbm.model.warm_start import InitModel, join_trees
from daskgbm.xgb.model_json import booster_from_json, booster_to_json, get_forest, set_width


def export_model(
    model: bytes, packing: Packing, schema: Schema, rounds: int, init_model: InitModel | None
) -> xgboost.Booster:
    booster, layout = xgboost.Booster(model_file=bytearray(model)), packing.layout
    attributes = booster.attributes()
    if rounds < booster.num_boosted_rounds():
        booster = booster[:rounds]
    categorical = Kind.CATEGORY in layout.kinds.values()
    if categorical or init_model or not packing.is_plain:
        document = booster_to_json(booster)
        set_width(document, layout.width)
        for tree in () if packing.is_plain else get_forest(document)["trees"]:
            unpack_trees(tree, packing)
        if init_model:
            join_trees(document, init_model.aligned(layout))
        if categorical:
            get_forest(document)["cats"] = _categories(layout)
            document["learner"]["feature_types"] = layout.feature_types
        booster = booster_from_json(document)
    booster.feature_names = [feature.model_name for feature in layout.features] if layout.named else None
    booster.feature_types = layout.feature_types if layout.named or categorical else None
    booster.set_attr(**attributes | {ATTRIBUTE: schema.to_attribute()})
    return booster


def _categories(layout: Layout) -> Any:
    """The category table as this XGBoost writes it. It has no setter, so a stand-in is trained to get one."""
    import pandas as pd

    columns = (pd.Categorical.from_codes([0], _levels(one)) if one.levels else [0.0] for one in layout.features)
    frame = pd.DataFrame({str(i): column for i, column in enumerate(columns)})
    stand_in = xgboost.train({"nthread": 1}, xgboost.DMatrix(frame, label=[0], enable_categorical=True, nthread=1), 1)
    return get_forest(booster_to_json(stand_in))["cats"]


def _levels(feature: Feature) -> list[Any]:
    return list(map(int, feature.levels)) if feature.integer_levels else list(feature.levels)
