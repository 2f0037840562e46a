"""The model's features and classes, which training and prediction share as one stored `Layout`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.kinds import ENTRIES, Kind
from daskgbm.data.core.sparse import arrow_to_scipy
from daskgbm.encoding.blocks import ABSENT, Allocate, Encoded, allocate_blocks, code_type

Class = str | int | float | bool

_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(\.\d+)?(Z|[+-]\d\d:?\d\d)?)?")
_TIME_OF_DAY = re.compile(r"(\d\d:\d\d:\d\d)(\.\d+)?")
# XGBoost refuses the brackets in a name, and writes control characters into JSON that it cannot read back.
_UNSAFE = re.compile(r"[\[\]<\x00-\x1f]")


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Kind
    #: A category's code is its place here.
    levels: tuple[str, ...] = ()
    #: Whether the levels are integers in the user's table.
    integer_levels: bool = False
    #: Whether training left out its rarer levels, so that unknown ones are no surprise.
    capped: bool = False

    @property
    def model_name(self) -> str:
        """The name in the model: as in a URL, ``[`` is ``%5B``, ``]`` is ``%5D`` and ``<`` is ``%3C``."""
        return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", self.name)

    def codes(self, values: pa.DictionaryArray) -> pa.Array:
        """Null for a level that is not among `levels`."""
        seen = values.dictionary
        if self.integer_levels:
            seen = pc.replace_substring_regex(pc.utf8_trim_whitespace(seen), r"\.0$", "")
        codes = pc.index_in(seen, self._level_array)
        if codes.null_count:
            trimmed_levels, trimmed_codes = self._trimmed_arrays
            codes = pc.coalesce(codes, trimmed_codes.take(pc.index_in(pc.utf8_trim_whitespace(seen), trimmed_levels)))
        if codes.null_count and self._by_spelling:
            others = (None if level is None else self.code_by_spelling(level) for level in seen.to_pylist())
            codes = pc.coalesce(codes, pa.array(others, codes.type))
        return codes.take(values.indices)

    def code_by_spelling(self, level: str) -> int | None:
        """Return the code of a category that is written differently, because each reader has its own way.

        The CSV reader trims spaces, and booleans and times have several spellings, such as ``True`` and ``true``.
        """
        trimmed = level.strip()
        code = self._by_trimmed.get(trimmed.removesuffix(".0") if self.integer_levels else trimmed)
        return self._by_spelling.get(_one_spelling(trimmed)) if code is None and self._by_spelling else code

    def block_type(self, table: pa.Table) -> type:
        if self.kind is Kind.CATEGORY:
            return code_type(len(self.levels))
        if self.kind is Kind.EMPTY or pa.types.is_boolean(table.schema.field(self.name).type):
            return np.int8
        return np.float32

    def fill(self, out: NDArray[Any], table: pa.Table) -> None:
        if self.kind is Kind.EMPTY:
            out[:] = ABSENT
            return
        start = 0
        for chunk in table[self.name].chunks:
            if self.kind is Kind.CATEGORY:
                chunk = self.codes(chunk).fill_null(ABSENT)
            elif out.dtype == np.int8:
                chunk = chunk.cast(pa.int8()).fill_null(ABSENT)
            out[start : start + len(chunk)] = chunk.to_numpy(zero_copy_only=False)
            start += len(chunk)

    @cached_property
    def _level_array(self) -> pa.Array:
        return pa.array(self.levels, pa.string())

    @cached_property
    def _by_trimmed(self) -> dict[str, int]:
        """If several categories are the same when trimmed, the one that needs no trimming wins."""
        trimmed = {level.strip(): code for code, level in enumerate(self.levels) if level.strip()}
        return trimmed | {level: code for code, level in enumerate(self.levels) if level in trimmed}

    @cached_property
    def _trimmed_arrays(self) -> tuple[pa.Array, pa.Array]:
        return pa.array(self._by_trimmed.keys(), pa.string()), pa.array(self._by_trimmed.values(), pa.int32())

    @cached_property
    def _by_spelling(self) -> dict[str | None, int]:
        spelt = ((_one_spelling(level), code) for code, level in reversed(list(enumerate(self.levels))))
        return {spelling: code for spelling, code in spelt if spelling is not None}


def _one_spelling(level: str) -> str | None:
    if match := _TIME.fullmatch(level):
        day, minute, second, fraction, zone = match.groups("")
        zone = zone.replace(":", "").removesuffix("Z").removesuffix("+0000")
        return f"{day} {minute or '00:00'}{second or ':00'}{fraction.rstrip('0').rstrip('.')}{zone}"
    if match := _TIME_OF_DAY.fullmatch(level):
        return match[1] + (match[2] or "").rstrip("0").rstrip(".")
    return level.lower() if level.lower() in ("true", "false") else None


@dataclass(frozen=True)
class Layout:
    features: tuple[Feature, ...]
    label: str
    #: The user's label for each class index. ``None`` if labels are used as they are.
    classes: tuple[Class, ...] | None = None
    #: The labels, if there are several targets.
    targets: tuple[str, ...] = ()
    margins: tuple[str, ...] = ()
    #: Whether the model has its features' names. Those of an array are only their places.
    named: bool = True
    #: For sparse rows, the model's columns. `features` then has only those with values, named by their indices.
    sparse_width: int = 0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        features = (
            Feature(
                own["name"], Kind(own["kind"]), tuple(own["levels"]), own["integer_levels"], own.get("capped", False)
            )
            for own in stored["features"]
        )
        classes = None if stored["classes"] is None else tuple(stored["classes"])
        targets, margins = (tuple(stored.get(name, ())) for name in ("targets", "margins"))
        named, width = stored.get("named", True), stored.get("sparse_width", 0)
        return cls(tuple(features), stored["label"], classes, targets, margins, named, width)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def kinds(self) -> dict[str, Kind]:
        return {feature.name: feature.kind for feature in self.features}

    def categories_by_column(self, labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """Return each feature's categories, and text classes under a dataset's own label if it names one."""
        categories = {feature.name: feature.levels for feature in self.features if feature.levels}
        if classes := tuple(label for label in self.classes or () if isinstance(label, str)):
            categories[labels[0] if labels else self.label] = classes
        return categories

    @property
    def width(self) -> int:
        return self.sparse_width or len(self.features)

    @property
    def names(self) -> list[str]:
        """Of each of the model's columns."""
        return list(map(str, range(self.sparse_width))) if self.sparse_width else list(self.kinds)

    @cached_property
    def places(self) -> NDArray[np.int32]:
        """Each feature's column in the model."""
        places = [int(feature.name) for feature in self.features] if self.sparse_width else range(len(self.features))
        return np.array(places, np.int32)

    @property
    def feature_types(self) -> list[str]:
        return ["c" if feature.kind is Kind.CATEGORY else "float" for feature in self.features]

    def encode(self, table: pa.Table, allocate: Allocate = np.empty) -> Encoded:
        """The model's columns of converted rows. Nulls, and levels that training never saw, are missing."""
        if self.sparse_width:
            return arrow_to_scipy(table[ENTRIES], self.sparse_width)
        blocks, outs = allocate_blocks(
            [feature.block_type(table) for feature in self.features], table.num_rows, allocate
        )
        for feature, out in zip(self.features, outs, strict=True):
            feature.fill(out, table)
        return blocks

    def encode_label(self, table: pa.Table, labels: Sequence[str]) -> NDArray[np.float32]:
        if len(labels) > 1:
            return stack_columns(table, labels)
        column = table[labels[0]]
        if self.classes is not None:
            text = pa.types.is_dictionary(column.type)
            common = pa.string() if text else pa.float64()
            column = pc.index_in(column.cast(common), pa.array(self.classes).cast(common, safe=False))
        return np.asarray(column.to_numpy(), np.float32)


def stack_columns(table: pa.Table, names: Sequence[str]) -> NDArray[np.float32]:
    """Some columns of numbers as a matrix, or one as a vector."""
    columns = [table[name].to_numpy().astype(np.float32) for name in names]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)
