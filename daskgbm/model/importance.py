"""How much a model uses each feature."""

from typing import Any

import xgboost

from daskgbm.model.schema import read_schema


def feature_importance(booster: xgboost.Booster, kind: str) -> dict[str, float]:
    """By the user's own names, the highest first. A feature that no tree uses is left out."""
    layout = read_schema(booster).layout
    names = dict(zip(booster.feature_names or (), layout.names, strict=False))
    scores: dict[str, Any] = booster.get_score(importance_type=kind)
    return {names.get(key, key[1:]): float(scores[key]) for key in sorted(scores, key=lambda key: -scores[key])}
