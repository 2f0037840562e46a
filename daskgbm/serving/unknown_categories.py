"""Warning when most values of a categorical feature are unknown to the model, however small the batches are."""

import threading
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.encoding.layout import Feature
from daskgbm.text import format_list

#: A batch with this many values is judged alone, as in batch prediction.
_FEWEST_IN_BATCH = 10
#: Smaller batches are added up to this many values, so that a few rare categories in a row cause no warning.
_FEWEST_OVER_CALLS = 20
_EXAMPLES = 3


class UnknownCategoryMonitor:
    """Counts one feature's known and unknown values. Threads may share it."""

    def __init__(self, feature: Feature, markers: Collection[str]) -> None:
        self._feature, self._markers = feature, frozenset(markers)
        self._lock = threading.Lock()
        self._known = self._unknown = 0
        self._message: str | None = None

    def add_values(self, values: Sequence[Any], codes: Sequence[float]) -> None:
        """Count raw values, whose codes are NaN where they are missing or unknown."""
        uncoded = [value for value, code in zip(values, codes, strict=True) if code != code]
        unknown = [value for value in uncoded if not self._is_missing(value)]
        self._add(len(codes) - len(uncoded), len(unknown), unknown)

    def add_column(self, values: pa.DictionaryArray) -> None:
        codes = self._feature.codes(values)
        counts = pc.value_counts(values.filter(codes.is_null())).to_pylist()
        unknown = {entry["values"]: entry["counts"] for entry in counts if not self._is_missing(entry["values"])}
        self._add(len(codes) - codes.null_count, sum(unknown.values()), list(unknown))

    def _is_missing(self, value: Any) -> bool:
        return value.strip() in self._markers if isinstance(value, str) else bool(pd.isna(value))

    def _add(self, known: int, unknown: int, examples: Sequence[Any]) -> None:
        if known + unknown < _FEWEST_IN_BATCH:
            with self._lock:
                self._known += known
                self._unknown += unknown
                if self._known + self._unknown < _FEWEST_OVER_CALLS or (self._unknown >= self._known and not examples):
                    return
                known, unknown, self._known, self._unknown = self._known, self._unknown, 0, 0
        if unknown >= known:
            # The text stays the same, so that Python shows a long-running service the warning only once.
            self._message = self._message or (
                f"Most values of {self._feature.name!r} in the rows are unknown to the model, and count as missing: "
                f"it has {format_list(list(dict.fromkeys(map(str, examples)))[:_EXAMPLES])}, "
                f"where training had {format_list(self._feature.levels, _EXAMPLES)}."
            )
            warnings.warn(self._message, stacklevel=1)
