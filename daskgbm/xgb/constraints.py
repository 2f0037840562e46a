"""Translating monotone constraints, interaction constraints and feature weights for the booster.

The user refers to features by name or by position. The booster has no feature names, and trains on the columns of a
packing, which need not be the features. So names become the positions of features, and those become columns.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskgbm.encoding.packing import ColumnEncoding, Packing
from daskgbm.errors import InputError
from daskgbm.text import did_you_mean
from daskgbm.xgb.params import BoosterParams

#: A weight for some features by name, or for every feature in order.
FeatureWeights = Mapping[str, float] | Sequence[float]


def resolve_constraints(params: BoosterParams, features: Sequence[str]) -> BoosterParams:
    """Return the parameters with their constraints by position, as the text that XGBoost takes without names."""
    values = dict(params.values)
    resolvers = {"monotone_constraints": _resolve_monotone, "interaction_constraints": _resolve_interactions}
    for name, resolve in resolvers.items():
        if name in values:
            try:
                values[name] = resolve(_parse_constraints(values[name]), features)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name}={values[name]!r} is not valid: {error}") from None
    return replace(params, values=values)


def monotone_features(params: BoosterParams, features: Sequence[str]) -> set[str]:
    """Return the names of the features that have a monotone constraint."""
    signs = _parse_constraints(resolve_constraints(params, features).values.get("monotone_constraints", []))
    return {name for name, sign in zip(features, signs, strict=False) if sign}


def params_for_packing(params: BoosterParams, packing: Packing) -> BoosterParams:
    """Return the parameters for a booster that trains on the packing's columns."""
    if params.constrains:
        params = resolve_constraints(params, packing.layout.names)
    values = dict(params.values)
    feature_positions = _list_feature_positions(packing)

    if "monotone_constraints" in values:
        signs = _parse_constraints(values["monotone_constraints"])
        values["monotone_constraints"] = _format_signs([signs[position] for position in feature_positions])

    if "interaction_constraints" in values:
        column_by_position = {position: column for column, position in enumerate(feature_positions)}
        column_groups = [
            [column_by_position[position] for position in group if position in column_by_position]
            for group in _parse_constraints(values["interaction_constraints"])
        ]
        values["interaction_constraints"] = json.dumps([group for group in column_groups if group])

    # A bundle offers the splits of its one-hot columns only if XGBoost splits one category against the rest.
    category_counts = [len(column.features) + 1 for column in packing.columns if column.way is ColumnEncoding.BUNDLE]
    if category_counts and max(category_counts) >= params.max_cat_to_onehot:
        values["max_cat_to_onehot"] = max(category_counts) + 1
    return replace(params, values=values)


def feature_weights(weights: FeatureWeights, features: Sequence[str]) -> list[float]:
    """Return a weight for every feature. A feature that a mapping leaves out has the weight 1."""
    if isinstance(weights, Mapping):
        if unknown_names := weights.keys() - set(features):
            name = min(unknown_names)
            raise InputError(f"feature_weights names {name!r}, which is not a feature.{did_you_mean(name, features)}")
        return [weights.get(name, 1.0) for name in features]

    if len(weights) != len(features):
        raise InputError(f"There are {len(weights):,} feature_weights for {len(features):,} features.")
    return list(weights)


def column_weights(weights: FeatureWeights | None, packing: Packing) -> list[float] | None:
    """Return the feature weight of each of the packing's columns.

    The weights matter only with column sampling, and then each column of the packing is exactly one feature.
    """
    if weights is None:
        return None
    weight_by_position = feature_weights(weights, packing.layout.names)
    return [weight_by_position[position] for position in _list_feature_positions(packing)]


def _list_feature_positions(packing: Packing) -> list[int]:
    """Return, for each of the packing's columns, the position in the model of its first feature."""
    return [int(packing.layout.model_indices[column.features[0]]) for column in packing.columns]


def _parse_constraints(value: Any) -> Any:
    """Return text such as ``(1,0,-1)`` or ``[[0, 1]]`` as lists, and any other value as it is."""
    if not isinstance(value, str):
        return value
    return json.loads(value.replace("(", "[").replace(")", "]").replace(",]", "]"))


def _format_signs(signs: Sequence[int]) -> str:
    return f"({','.join(map(str, signs))})"


def _resolve_monotone(constraints: Any, features: Sequence[str]) -> str:
    signs = [0] * len(features)
    pairs = constraints.items() if isinstance(constraints, Mapping) else enumerate(constraints)
    for feature, sign in pairs:
        if sign not in (-1, 0, 1):
            raise ValueError("each must be -1, 0 or 1.")
        signs[_find_position(feature, features)] = int(sign)
    return _format_signs(signs)


def _resolve_interactions(groups: Any, features: Sequence[str]) -> str:
    if any(isinstance(group, str | int) for group in groups):
        raise ValueError("it must be a list of lists of features.")
    return json.dumps([[_find_position(feature, features) for feature in group] for group in groups])


def _find_position(feature: str | int, features: Sequence[str]) -> int:
    if isinstance(feature, str):
        if feature not in features:
            raise ValueError(f"{feature!r} is not a feature.{did_you_mean(feature, features)}")
        return features.index(feature)

    if not 0 <= feature < len(features):
        raise ValueError(f"there are only {len(features)} features.")
    return int(feature)
