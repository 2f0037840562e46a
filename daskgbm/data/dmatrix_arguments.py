"""The arguments of XGBoost's matrices that a `Dataset` accepts, so that code written for XGBoost runs unchanged."""

from collections.abc import Iterable, Sequence

from daskgbm.errors import InputError
from daskgbm.events import notice
from daskgbm.text import format_count

_CATEGORICAL_TYPE = "c"
_NUMERIC_TYPES = ("q", "float", "int", "i")
_DEFAULT_MAX_BIN = 256


def find_categorical(feature_types: str | Iterable[str], features: Sequence[str] | None) -> list[str]:
    """Return the features that XGBoost's ``feature_types`` marks as categorical."""
    if features is None:
        raise InputError(
            "`feature_types=` needs the features in order. For files, also give `features=`, "
            "or name the categorical columns with `categorical=`."
        )
    types = [feature_types] * len(features) if isinstance(feature_types, str) else list(feature_types)
    if len(types) != len(features):
        raise InputError(f"There are {len(types):,} feature_types for {format_count(len(features), 'feature')}.")
    if unknown := [name for name in types if name not in (_CATEGORICAL_TYPE, *_NUMERIC_TYPES)]:
        raise InputError(f"Unknown feature type {unknown[0]!r}: use 'c' for categories, or 'q' for numbers.")
    return [feature for feature, name in zip(features, types, strict=True) if name == _CATEGORICAL_TYPE]


def check_unused_arguments(group: object, max_bin: int | None) -> None:
    """Refuse or point out the arguments that would change the model in XGBoost, and have no effect here."""
    if group is not None:
        raise InputError("`group=` is not supported, as in xgboost.dask. Give each row's query with `qid=`.")
    if max_bin not in (None, _DEFAULT_MAX_BIN):
        notice(f"max_bin={max_bin} has no effect on a Dataset. The bins follow max_bin in the training parameters.")
