"""The user's description of a table."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fsspec.core import split_protocol

from daskgbm.errors import InputError

FORMATS = ("parquet", "csv")
Name = str | int
Location = str | os.PathLike[str]

#: What pandas reads as missing, so that a model sees the same table through either reader.
NA_VALUES = (
    *("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)


@dataclass(frozen=True)
class TextOptions:
    """How to read CSV. ``None`` leaves a choice to detection."""

    delimiter: str | None = None
    header: bool | None = None
    na_values: tuple[str, ...] = NA_VALUES
    decimal: str = "."
    date_format: str | None = None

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
    """A `Dataset`'s arguments, checked and in one spelling."""

    paths: tuple[str, ...]
    label: str | None = None
    weight: str | None = None
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    format: str | None = None
    text: TextOptions = TextOptions()
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def read_like(self, training: TextOptions) -> "Spec":
        """With the training set's missing values and date format too: without them -999 would be a number."""
        na_values = tuple(dict.fromkeys(self.text.na_values + training.na_values))
        date_format = self.text.date_format or training.date_format
        return replace(self, text=replace(self.text, na_values=na_values, date_format=date_format))


class Dataset:
    """A table in Parquet or CSV files. Creating one reads nothing; only the workers need to reach the files.

    Args:
        data: A file, folder or glob, or a list of them, read in the order given.
        label: The column to predict. Rows where it is missing are left out of training.
        weight: A column of row weights.
        features: The columns to learn from. By default, all but the label and the weight.
        exclude: Columns to leave out of the features.
        categorical: Columns to take as categories, whatever their type.
        format: ``"parquet"`` or ``"csv"``. By default each file's first bytes decide.
        storage_options: Passed to fsspec.
        delimiter: The CSV separator. By default it is detected.
        header: Whether CSV files name their columns. By default it is detected.
        na_values: CSV cells that mean missing, besides those that pandas knows. Numbers apply to Parquet too.
        decimal: The decimal mark in CSV numbers.
        date_format: The ``strptime`` format of CSV dates that are not ISO 8601.
    """

    def __init__(
        self,
        data: Location | Iterable[Location],
        label: Name | None = None,
        *,
        weight: Name | None = None,
        features: Name | Iterable[Name] | None = None,
        exclude: Name | Iterable[Name] = (),
        categorical: Name | Iterable[Name] = (),
        format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        na_values: str | float | Iterable[str | float] = (),
        decimal: str = ".",
        date_format: str | None = None,
    ) -> None:
        if format not in (None, *FORMATS):
            raise InputError(f"Unknown format {format!r}: use {' or '.join(FORMATS)}.")
        self._spec = Spec(
            paths=_paths(data),
            label=None if label is None else _name(label),
            weight=None if weight is None else _name(weight),
            features=None if features is None else column_names(features),
            exclude=column_names(exclude),
            categorical=column_names(categorical),
            format=format,
            text=TextOptions(
                delimiter, header, column_names((*NA_VALUES, *column_names(na_values))), decimal, date_format
            ),
            storage_options=dict(storage_options or {}),
        )

    def __repr__(self) -> str:
        paths = self._spec.paths
        return f"Dataset({paths[0] if len(paths) == 1 else list(paths)!r}, label={self._spec.label!r})"


def spec_of(dataset: object, argument: str) -> Spec:
    if not isinstance(dataset, Dataset):
        raise InputError(f"{argument} must be a daskgbm.Dataset, not {type(dataset).__name__}.")
    return dataset._spec


def _paths(data: Location | Iterable[Location]) -> tuple[str, ...]:
    # A DataFrame iterates over its column names, which would pass for paths.
    listed = isinstance(data, Iterable) and not isinstance(data, str) and not hasattr(data, "columns")
    entries: list[Any] = list(data) if listed else [data]  # type: ignore[arg-type]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        raise InputError(f"A Dataset takes a file, folder, glob or a list of them, not {type(data).__name__}.")
    if not entries or "" in entries:
        raise InputError("No files: the Dataset was given an empty path or an empty list.")
    return tuple(anchored(entry) for entry in entries)


def anchored(location: Location) -> str:
    """A URL as it is, or a path made absolute: workers have their own working directories."""
    path = os.fspath(location)
    return path if split_protocol(path)[0] else os.path.abspath(os.path.expanduser(path))


def _name(name: object) -> str:
    if not isinstance(name, str | int):
        raise InputError(f"Columns are given by name, not as {type(name).__name__}.")
    return str(name)


def column_names(names: str | float | Iterable[str | float]) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str | int | float) else names
    return tuple(dict.fromkeys(str(name) for name in listed))
