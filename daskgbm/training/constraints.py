"""Parameters that speak of columns: from the user's names to the positions that XGBoost trains on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskgbm.data.packing import Packing, Way
from daskgbm.errors import InputError, did_you_mean
from daskgbm.training.params import Settings


def with_positions(settings: Settings, features: Sequence[str]) -> Settings:
    """The settings with their constraints in the one spelling that XGBoost takes without feature names."""
    params = dict(settings.params)
    for name, resolve in (("monotone_constraints", _monotone), ("interaction_constraints", _interactions)):
        if name in params:
            try:
                params[name] = resolve(_parsed(params[name]), features)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name}={params[name]!r} is not valid: {error}") from None
    return replace(settings, params=params)


def monotone_features(settings: Settings, features: Sequence[str]) -> set[str]:
    signs = _parsed(with_positions(settings, features).params.get("monotone_constraints", []))
    return {name for name, sign in zip(features, signs, strict=False) if sign}


def for_columns(settings: Settings, packing: Packing) -> Settings:
    """The settings for the booster that trains on a packing's columns."""
    settings = with_positions(settings, list(packing.layout.kinds))
    params = dict(settings.params)
    if "monotone_constraints" in params:
        signs = _parsed(params["monotone_constraints"])
        params["monotone_constraints"] = f"({','.join(str(signs[column.features[0]]) for column in packing.columns)})"
    codes = [len(column.features) + 1 for column in packing.columns if column.way is Way.BUNDLE]
    if codes and max(codes) >= settings.max_cat_to_onehot:
        params["max_cat_to_onehot"] = max(codes) + 1
    return replace(settings, params=params)


def _parsed(value: Any) -> Any:
    return json.loads(value.replace("(", "[").replace(")", "]").replace(",]", "]")) if isinstance(value, str) else value


def _monotone(given: Any, features: Sequence[str]) -> str:
    signs = [0] * len(features)
    for feature, sign in given.items() if isinstance(given, Mapping) else enumerate(given):
        if sign not in (-1, 0, 1):
            raise ValueError("each must be -1, 0 or 1.")
        signs[_position(feature, features)] = int(sign)
    return f"({','.join(map(str, signs))})"


def _interactions(given: Any, features: Sequence[str]) -> str:
    if any(isinstance(group, str | int) for group in given):
        raise ValueError("it must be a list of lists of features.")
    return json.dumps([[_position(feature, features) for feature in group] for group in given])


def _position(feature: str | int, features: Sequence[str]) -> int:
    if isinstance(feature, str):
        if feature not in features:
            raise ValueError(f"{feature!r} is no feature.{did_you_mean(feature, features)}")
        return features.index(feature)
    if not 0 <= feature < len(features):
        raise ValueError(f"there are only {len(features)} features.")
    return int(feature)
