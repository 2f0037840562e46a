"""From the booster that was trained on codes to a plain XGBoost model over the user's own columns, and back."""

import json
from dataclasses import dataclass
from typing import Any

import xgboost

from daskgbm.data.dataset import NA_VALUES, TextOptions
from daskgbm.data.kinds import Kind
from daskgbm.data.layout import Feature, Layout
from daskgbm.data.packing import Packing
from daskgbm.errors import InputError
from daskgbm.model.unpack import unpack

#: The booster attribute that holds the schema, and the version of its content.
ATTRIBUTE = "daskgbm"
FORMAT = 1


@dataclass(frozen=True)
class Schema:
    """What it takes to score raw rows."""

    layout: Layout
    text: TextOptions


def export(model: bytes, packing: Packing, text: TextOptions, rounds: int) -> xgboost.Booster:
    booster, layout = xgboost.Booster(model_file=bytearray(model)), packing.layout
    if rounds < booster.num_boosted_rounds():
        booster = booster[:rounds]
    categorical = Kind.CATEGORY in layout.kinds.values()
    if categorical or not packing.is_plain:
        document = json.loads(booster.save_raw("json"))
        if not packing.is_plain:
            unpack(document["learner"], _trees(document)["trees"], packing)
        if categorical:
            _trees(document)["cats"] = _categories(layout)
        document["learner"]["feature_types"] = layout.feature_types
        booster = xgboost.Booster(model_file=bytearray(json.dumps(document, ensure_ascii=False).encode()))
    booster.feature_names = [feature.model_name for feature in layout.features]
    booster.feature_types = layout.feature_types
    na_values = [value for value in text.na_values if value not in NA_VALUES]
    schema = {"format": FORMAT, **layout.to_json(), "na_values": na_values, "date_format": text.date_format}
    booster.set_attr(**{ATTRIBUTE: json.dumps(schema)})
    return booster


def schema_of(booster: xgboost.Booster) -> Schema:
    attribute = booster.attr(ATTRIBUTE)
    if attribute is None:
        raise InputError("This model was not trained by daskgbm, so it does not say how to read raw columns.")
    stored = json.loads(attribute)
    if stored["format"] > FORMAT:
        raise InputError("This model was written by a newer daskgbm. Upgrade to read it.")
    text = TextOptions(na_values=(*NA_VALUES, *stored["na_values"]), date_format=stored["date_format"])
    return Schema(Layout.from_json(stored), text)


def _categories(layout: Layout) -> Any:
    """The category table as this XGBoost writes it. It has no setter, so a stand-in is trained to get one."""
    import pandas as pd

    columns = (pd.Categorical.from_codes([0], _levels(one)) if one.levels else [0.0] for one in layout.features)
    frame = pd.DataFrame({str(i): column for i, column in enumerate(columns)})
    stand_in = xgboost.train({"nthread": 1}, xgboost.DMatrix(frame, label=[0], enable_categorical=True, nthread=1), 1)
    return _trees(json.loads(stand_in.save_raw("json")))["cats"]


def _levels(feature: Feature) -> list[Any]:
    return list(map(int, feature.levels)) if feature.integer_levels else list(feature.levels)


def _trees(document: Any) -> Any:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]
