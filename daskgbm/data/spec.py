"""A `Dataset`'s arguments, checked and in one spelling."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from daskgbm.data.collection import Collection
from daskgbm.data.remote import shown
from daskgbm.data.selection import Selection
from daskgbm.errors import InputError

MOST_DECLARED_LEVELS = 100_000
#: What pandas reads as missing, so that a model sees the same table through either reader.
NA_VALUES = (
    *("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)


@dataclass(frozen=True)
class TextOptions:
    """How to read CSV, and which values mean missing. ``None`` leaves a choice to detection."""

    delimiter: str | None = None
    header: bool | None = None
    na_values: tuple[str, ...] = NA_VALUES
    decimal: str = "."
    date_format: str | None = None
    #: XGBoost's ``missing``. Unlike `na_values` it leaves labels and weights alone.
    missing: float | None = None

    @cached_property
    def na_numbers(self) -> list[float]:
        """The missing values that are numbers. They match by value: -999 is "-999.0" too, and in Parquet."""
        pattern = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf)"
        return [float(value) for value in self.na_values if re.fullmatch(pattern, value, re.IGNORECASE)]

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"The delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.decimal not in (".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")


@dataclass(frozen=True)
class Spec:
    paths: tuple[str, ...] = field(repr=False)
    #: The targets, or the lower and the upper bound.
    labels: tuple[str, ...] = ()
    bounded: bool = False
    weight: str | None = None
    margins: tuple[str, ...] = ()
    qid: str | None = None
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    feature_weights: Mapping[str, float] | tuple[float, ...] | None = None
    max_categories: int | None = None
    selection: Selection = field(default_factory=Selection)
    #: For the training set: ``"balanced"``, or pairs of a label and its weight.
    class_weight: str | tuple[tuple[Any, float], ...] | None = None
    positive_class: Any = None
    format: str | None = None
    text: TextOptions = TextOptions()
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    #: In place of files. It stays with the driver: the workers get the spec `without_collection`.
    collection: Collection | None = field(default=None, repr=False)
    #: Whether columns have names of their own, and the width that a sparse matrix has even if its last are empty.
    named: bool = True
    width: int = 0

    @property
    def where(self) -> str:
        """The dataset, for a message."""
        return ", ".join(map(shown, self.paths))

    @property
    def special(self) -> tuple[str, ...]:
        """The columns that are no features."""
        return (*self.labels, *self.margins, *(name for name in (self.weight, self.qid) if name is not None))

    def read_like(self, training: TextOptions) -> "Spec":
        """With the training set's missing values and date format too: without them -999 would be a number."""
        text = replace(
            self.text,
            na_values=tuple(dict.fromkeys(self.text.na_values + training.na_values)),
            date_format=self.text.date_format or training.date_format,
            missing=training.missing if self.text.missing is None else self.text.missing,
        )
        return replace(self, text=text)

    def without_collection(self) -> "Spec":
        return replace(self, collection=None)

    def options_for(self, location: object) -> Mapping[str, Any]:
        """The storage options, if ``location`` is in the same kind of store as the data."""
        protocol, separator, _ = str(location).partition("://")
        alike = separator and any(path.startswith(protocol + separator) for path in self.paths)
        return self.storage_options if alike else {}
