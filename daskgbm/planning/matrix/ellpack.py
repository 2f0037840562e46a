"""The size of a row in XGBoost's GPU matrix, which XGBoost calls ELLPACK.

The matrix has one of two layouts. With full rows, every feature has a field, and each feature's bins are numbered from
zero. With sparse rows, there are only as many fields as the longest row has values, but each field must tell the bins
of all features apart. Left to itself, a rank takes full rows if one of its rows has no missing value. Placeholder
batches can make a rank take full rows in any case, so the plan chooses the smaller layout for all ranks.
"""

from collections.abc import Sequence

from daskgbm.planning.matrix.feature_shape import FeatureShape

#: A row is assumed to set at most this multiple of the average number of sparse flags, and then some spare ones.
_SET_FLAGS_FACTOR = 3
_SPARE_SET_FLAGS = 8


def has_own_field_widths(xgboost_version: str) -> bool:
    """Return whether this XGBoost makes a field only as wide as its own feature needs. It does from version 3.5."""
    return tuple(map(int, xgboost_version.split(".")[:2])) >= (3, 5)


def row_bytes(features: Sequence[FeatureShape], longest_row: int | None = None) -> float:
    """Return a row's size in the smaller layout. ``longest_row`` is the most values that a row has, if known."""
    return min(_full_row_bits(features), _sparse_row_bits(features, longest_row)) / 8


def worst_case_row_bytes(features: Sequence[FeatureShape], longest_row: int | None = None) -> float:
    """Return the most that a row takes if XGBoost chooses the layout."""
    full_bits = _full_row_bits(features)
    if _is_dense(features):
        return full_bits / 8

    sparse_bits = _sparse_row_bits(features, longest_row)
    can_be_full = _count_sparse_fields(features, longest_row) == len(features)
    return (max(full_bits, sparse_bits) if can_be_full else sparse_bits) / 8


def prefers_full_rows(features: Sequence[FeatureShape], longest_row: int | None = None) -> bool:
    """Return whether the layout with full rows is the smaller one."""
    return _full_row_bits(features) <= _sparse_row_bits(features, longest_row)


def _full_row_bits(features: Sequence[FeatureShape]) -> int:
    # One missing value anywhere gives every field a symbol for missing.
    missing_symbols = 0 if _is_dense(features) else 1
    widths = [_count_bits(feature.bins + missing_symbols) for feature in features]
    if all(feature.own_field_width for feature in features):
        return sum(widths)
    return len(widths) * max(1, *widths)


def _sparse_row_bits(features: Sequence[FeatureShape], longest_row: int | None) -> int:
    return _count_sparse_fields(features, longest_row) * _count_bits(sum(feature.bins for feature in features) + 1)


def _count_sparse_fields(features: Sequence[FeatureShape], longest_row: int | None) -> int:
    if longest_row is not None:
        return min(longest_row, len(features))
    # Flags that are stored only where they are set are seldom all set in one row. Any other feature may be present.
    set_fractions = [feature.present for feature in features if feature.sparse]
    set_flags = min(len(set_fractions), int(_SET_FLAGS_FACTOR * sum(set_fractions)) + _SPARE_SET_FLAGS)
    return len(features) - len(set_fractions) + set_flags


def _is_dense(features: Sequence[FeatureShape]) -> bool:
    return all(feature.present == 1 for feature in features)


def _count_bits(symbols: int) -> int:
    """Return the number of bits that are needed to store one of ``symbols`` different values."""
    return max(symbols - 1, 0).bit_length()
