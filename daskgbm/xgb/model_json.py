"""A booster as the JSON that XGBoost saves, which is the only way to change its trees."""

import json
from typing import Any

import xgboost

Document = dict[str, Any]


def document_of(booster: xgboost.Booster) -> Document:
    return dict(json.loads(booster.save_raw("json")))


def booster_from(document: Document) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(json.dumps(document, ensure_ascii=False).encode()))


def objective_params(booster: xgboost.Booster) -> dict[str, Any]:
    """Its objective, and that objective's own parameters."""
    objective = json.loads(booster.save_config())["learner"]["objective"]
    nested = (own for own in objective.values() if isinstance(own, dict))
    return {"objective": objective["name"]} | {name: value for own in nested for name, value in own.items()}


def forest_of(document: Document) -> Any:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def dropout_weights(document: Document) -> list[float]:
    """The document's own list, which is empty without dropout. Versions keep it in different places."""
    booster = document["learner"]["gradient_booster"]
    weights: list[float] = booster.get("weight_drop") or forest_of(document).get("weight_drop") or []
    return weights


def set_width(document: Document, width: int) -> None:
    """Also drops the features' names and types."""
    learner = document["learner"]
    learner["learner_model_param"]["num_feature"] = str(width)
    learner["feature_names"], learner["feature_types"] = [], []
    for tree in forest_of(document)["trees"]:
        tree["tree_param"]["num_feature"] = str(width)


def first_rounds(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    """A slice that keeps the categories, which XGBoost 3.2's own drops."""
    document = document_of(booster[:rounds])
    forest_of(document)["cats"] = forest_of(document_of(booster))["cats"]
    return booster_from(document)
