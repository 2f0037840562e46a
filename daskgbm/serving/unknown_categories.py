"""Warning when most values of a categorical feature are unknown to the model, however small the batches are."""

import math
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
_MIN_VALUES_IN_BATCH = 10
#: Smaller batches are added up to this many values, so that a few rare categories in a row cause no warning.
_MIN_VALUES_OVER_CALLS = 20
_NUM_EXAMPLES = 3


class UnknownCategoryMonitor:
    """Counts one feature's known and unknown values. It lives as long as its `Model`, and threads may share it."""

    def __init__(self, feature: Feature, markers: Collection[str]) -> None:
        self._feature = feature
        self._markers = frozenset(markers)
        self._message: str | None = None
        #: The lock guards the counts of the small batches that have not been judged yet.
        self._lock = threading.Lock()
        self._num_known = 0
        self._num_unknown = 0

    def add_values(self, values: Sequence[Any], codes: Sequence[float]) -> None:
        """Count raw values, whose codes are NaN where they are missing or unknown."""
        without_code = [value for value, code in zip(values, codes, strict=True) if math.isnan(code)]
        unknown = [value for value in without_code if not self._is_missing(value)]
        self._add_counts(len(codes) - len(without_code), len(unknown), unknown)

    def add_column(self, values: pa.DictionaryArray) -> None:
        """Count the values of a converted column."""
        codes = self._feature.codes(values)
        counts = pc.value_counts(values.filter(codes.is_null())).to_pylist()
        unknown = {entry["values"]: entry["counts"] for entry in counts if not self._is_missing(entry["values"])}
        self._add_counts(len(codes) - codes.null_count, sum(unknown.values()), list(unknown))

    def _is_missing(self, value: Any) -> bool:
        return value.strip() in self._markers if isinstance(value, str) else bool(pd.isna(value))

    def _add_counts(self, num_known: int, num_unknown: int, examples: Sequence[Any]) -> None:
        """Judge a large batch at once, and a small batch together with the small batches before it."""
        if num_known + num_unknown < _MIN_VALUES_IN_BATCH:
            with self._lock:
                self._num_known += num_known
                self._num_unknown += num_unknown
                num_known, num_unknown = self._num_known, self._num_unknown
                if num_known + num_unknown < _MIN_VALUES_OVER_CALLS:
                    return
                if num_unknown >= num_known and not examples:
                    return  # The warning waits for a batch that has an unknown value to quote.
                self._num_known = self._num_unknown = 0

        if num_unknown >= num_known:
            self._warn(examples)

    def _warn(self, examples: Sequence[Any]) -> None:
        # The text stays the same, so that Python shows a long-running service the warning only once.
        if self._message is None:
            distinct_examples = list(dict.fromkeys(map(str, examples)))
            self._message = (
                f"Most values of {self._feature.name!r} in the rows are unknown to the model, and count as missing: "
                f"it has {format_list(distinct_examples[:_NUM_EXAMPLES])}, "
                f"where training had {format_list(self._feature.levels, _NUM_EXAMPLES)}."
            )
        warnings.warn(self._message, stacklevel=1)
