"""Parameters that speak of columns: from the user's names to the positions that XGBoost trains on."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskgbm.encoding.packing import ColumnEncoding, Packing
from daskgbm.errors import InputError
from daskgbm.text import did_you_mean
from daskgbm.xgb.params import BoosterParams

Weights = Mapping[str, float] | Sequence[float]


def resolve_constraints(settings: BoosterParams, features: Sequence[str]) -> BoosterParams:
    """The settings with their constraints in the one spelling that XGBoost takes without feature names."""
    params = dict(settings.values)
    for name, resolve in (("monotone_constraints", _monotone), ("interaction_constraints", _interactions)):
        if name in params:
            try:
                params[name] = resolve(_parsed(params[name]), features)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name}={params[name]!r} is not valid: {error}") from None
    return replace(settings, values=params)


def monotone_features(settings: BoosterParams, features: Sequence[str]) -> set[str]:
    signs = _parsed(resolve_constraints(settings, features).values.get("monotone_constraints", []))
    return {name for name, sign in zip(features, signs, strict=False) if sign}


def params_for_packing(settings: BoosterParams, packing: Packing) -> BoosterParams:
    """The settings for the booster that trains on a packing's columns."""
    layout = packing.layout
    params = dict(resolve_constraints(settings, layout.names).values if settings.constrains else settings.values)
    places = [int(layout.places[column.features[0]]) for column in packing.columns]
    if "monotone_constraints" in params:
        signs = _parsed(params["monotone_constraints"])
        params["monotone_constraints"] = f"({','.join(str(signs[place]) for place in places)})"
    if "interaction_constraints" in params:
        columns = {place: column for column, place in enumerate(places)}
        groups = (
            [columns[place] for place in own if place in columns] for own in _parsed(params["interaction_constraints"])
        )
        params["interaction_constraints"] = json.dumps([group for group in groups if group])
    codes = [len(column.features) + 1 for column in packing.columns if column.way is ColumnEncoding.BUNDLE]
    if codes and max(codes) >= settings.max_cat_to_onehot:
        params["max_cat_to_onehot"] = max(codes) + 1
    return replace(settings, values=params)


def feature_weights(given: Weights, features: Sequence[str]) -> list[float]:
    if isinstance(given, Mapping):
        if strangers := given.keys() - set(features):
            name = min(strangers)
            raise InputError(f"feature_weights names {name!r}, which is no feature.{did_you_mean(name, features)}")
        return [given.get(name, 1.0) for name in features]
    if len(given) != len(features):
        raise InputError(f"There are {len(given):,} feature_weights for {len(features):,} features.")
    return list(given)


def column_weights(given: Weights | None, packing: Packing) -> list[float] | None:
    """They matter only with column sampling, under which each column is one feature."""
    if given is None:
        return None
    weights = feature_weights(given, packing.layout.names)
    return [weights[packing.layout.places[column.features[0]]] for column in packing.columns]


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
