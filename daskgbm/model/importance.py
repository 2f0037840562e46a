"""How much a model uses each feature."""

from typing import Any

import xgboost

from daskgbm.model.schema import read_schema


def feature_importance(booster: xgboost.Booster, importance_type: str) -> dict[str, float]:
    """Return ``Booster.get_score`` under the user's own feature names, with the highest score first.

    A feature that no tree uses is left out.
    """
    # The model's names differ from the user's where XGBoost refuses a character.
    user_names = dict(zip(booster.feature_names or (), read_schema(booster).layout.names, strict=False))
    scores: dict[str, Any] = booster.get_score(importance_type=importance_type)
    ranked_names = sorted(scores, key=lambda name: -scores[name])
    # Without names, XGBoost calls the features f0, f1 and so on, and daskgbm calls them 0, 1 and so on.
    return {user_names.get(name, name[1:]): float(scores[name]) for name in ranked_names}
