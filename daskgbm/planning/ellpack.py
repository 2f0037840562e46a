"""The size of a row in XGBoost's GPU matrix, which it calls ELLPACK.

The matrix has one of two layouts. With full rows, every feature has a field, and its bins are numbered from zero. With
sparse rows, there are only as many fields as the longest row has values, but each must tell the bins of all features
apart. Left to itself, each rank takes full rows if one of its rows has no missing value. The feed can make it take them
in any case, so the plan chooses the smaller layout for all ranks.
"""

from collections.abc import Sequence

import xgboost

from daskgbm.planning.inputs import FeatureShape

#: From XGBoost 3.5 a field is as wide as its own feature needs. Before, all were as wide as the widest.
FIELDS_HAVE_OWN_WIDTHS = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)


def row_bytes(features: Sequence[FeatureShape], longest_row: int | None = None) -> float:
    """Return a row's size in the smaller layout. ``longest_row`` is the most values that a row has, if known."""
    return min(_full_row_bits(features), _sparse_row_bits(features, longest_row)) / 8


def worst_case_row_bytes(features: Sequence[FeatureShape], longest_row: int | None = None) -> float:
    """Return the most that a row takes if XGBoost chooses the layout."""
    full, sparse = _full_row_bits(features), _sparse_row_bits(features, longest_row)
    if _is_dense(features):
        return full / 8
    can_be_full = _fields_of_sparse_row(features, longest_row) == len(features)
    return (max(full, sparse) if can_be_full else sparse) / 8


def prefers_full_rows(features: Sequence[FeatureShape], longest_row: int | None = None) -> bool:
    return _full_row_bits(features) <= _sparse_row_bits(features, longest_row)


def _full_row_bits(features: Sequence[FeatureShape]) -> int:
    # One missing value anywhere gives every field a symbol for it.
    missing = 0 if _is_dense(features) else 1
    widths = [_bits(feature.bins + missing) for feature in features]
    return sum(widths) if FIELDS_HAVE_OWN_WIDTHS else len(widths) * max(1, *widths)


def _sparse_row_bits(features: Sequence[FeatureShape], longest_row: int | None) -> int:
    return _fields_of_sparse_row(features, longest_row) * _bits(sum(feature.bins for feature in features) + 1)


def _fields_of_sparse_row(features: Sequence[FeatureShape], longest_row: int | None) -> int:
    if longest_row is not None:
        return min(longest_row, len(features))
    # Flags that are stored only where they are set are seldom all set in one row. Any other feature may be present.
    flags = [feature.present for feature in features if feature.sparse]
    return len(features) - len(flags) + min(len(flags), int(3 * sum(flags)) + 8)


def _is_dense(features: Sequence[FeatureShape]) -> bool:
    return all(feature.present == 1 for feature in features)


def _bits(symbols: int) -> int:
    return max(symbols - 1, 0).bit_length()
