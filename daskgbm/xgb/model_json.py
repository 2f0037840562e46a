"""A booster as the JSON that XGBoost saves, which is the only way to change its trees."""

import json
from typing import Any

import xgboost

ModelJson = dict[str, Any]


def booster_to_json(booster: xgboost.Booster) -> ModelJson:
    return dict(json.loads(booster.save_raw("json")))


def booster_from_json(document: ModelJson) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(json.dumps(document, ensure_ascii=False).encode()))


def objective_params(booster: xgboost.Booster) -> dict[str, Any]:
    """Its objective, and that objective's own parameters."""
    objective = json.loads(booster.save_config())["learner"]["objective"]
    nested = (own for own in objective.values() if isinstance(own, dict))
    return {"objective": objective["name"]} | {name: value for own in nested for name, value in own.items()}


def get_forest(document: ModelJson) -> Any:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def dropout_weights(document: ModelJson) -> list[float]:
    """The document's own list, which is empty without dropout. Versions keep it in different places."""
    booster = document["learner"]["gradient_booster"]
    weights: list[float] = booster.get("weight_drop") or get_forest(document).get("weight_drop") or []
    return weights


def set_width(document: ModelJson, width: int) -> None:
    """Also drops the features' names and types."""
    learner = document["learner"]
    learner["learner_model_param"]["num_feature"] = str(width)
    learner["feature_names"], learner["feature_types"] = [], []
    for tree in get_forest(document)["trees"]:
        tree["tree_param"]["num_feature"] = str(width)


def first_rounds(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    """A slice that keeps the categories, which XGBoost 3.2's own drops."""
    document = booster_to_json(booster[:rounds])
    get_forest(document)["cats"] = get_forest(booster_to_json(booster))["cats"]
    return booster_from_json(document)
