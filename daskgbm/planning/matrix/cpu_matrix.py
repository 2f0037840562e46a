"""The size of a row in XGBoost's binned matrix on the CPU."""

from collections.abc import Sequence

from daskgbm.planning.matrix.feature_shape import FeatureShape

#: XGBoost stores row indices for a column that has a value in a smaller fraction of the rows.
_SPARSE_COLUMN_THRESHOLD = 0.2


def row_bytes(features: Sequence[FeatureShape]) -> float:
    """Return the size of one row of a matrix with these columns."""
    # The CPU keeps the bins twice. By row, there is an 8-byte offset and then a bin number for each value. By column,
    # there is a slot for each value, with a bin number and one bit that marks a missing value.
    bin_bytes = code_bytes(max(feature.bins for feature in features))
    missing_per_row = sum(1 - feature.present for feature in features)
    if not missing_per_row:
        return 8 + len(features) * (2 * bin_bytes + 1 / 8)

    # With any missing value, a bin number in the copy by row takes 4 bytes.
    by_row = 8 + 4 * (len(features) - missing_per_row)
    slots = sum(1 if feature.present >= _SPARSE_COLUMN_THRESHOLD else feature.present for feature in features)
    # One sparse column gives every slot of every column a row index.
    row_index_bytes = 8 if any(feature.present < _SPARSE_COLUMN_THRESHOLD for feature in features) else 0
    return by_row + slots * (bin_bytes + 1 / 8 + row_index_bytes)


def code_bytes(code_count: int) -> int:
    """Return the size of the smallest unsigned integer that has this many values."""
    return next(size for size in (1, 2, 4) if code_count <= 2 ** (8 * size))
