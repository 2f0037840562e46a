"""Passing over the files and row groups in which no row can match a condition."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.types as types

from daskgbm.data.core.convert import BadValue
from daskgbm.data.core.files import File, partition_values
from daskgbm.data.core.kinds import Kind, kind_of_folders
from daskgbm.data.core.selection import Expression
from daskgbm.data.core.spec import DatasetSpec, TextOptions
from daskgbm.data.filtering.expressions import COMPARISONS, evaluate_predicate, make_comparable
from daskgbm.errors import InputError

#: What a condition may be for some row: true, false or null.
Outcomes = set[bool | None]
_ANY: Outcomes = {True, False, None}


class Bounds(NamedTuple):
    #: The least and the greatest value, or the only one.
    values: pa.Array
    has_nulls: bool


def matching_files(spec: DatasetSpec, files: Sequence[File], stored: Callable[[File], Collection[str]]) -> list[File]:
    """By the names of their Hive folders. ``stored`` gives a file's own columns, which take precedence."""
    if (term := spec.selection.term) is None:
        return list(files)
    keys = [partition_values(file.url) for file in files]

    def kept(names: Collection[str]) -> list[File]:
        counts = {name: Counter(filter(None, (values.get(name) for values in keys))) for name in names}
        kinds = {name: kind_of_folders(counts[name], spec.text.na_values) for name in names}
        kinds |= {name: Kind.CATEGORY for name in names if name in spec.categorical}
        folders = [tuple((name, own[name]) for name in names if name in own) for own in keys]
        verdicts = {folder: _may_match(term, _of_folder(folder, kinds, spec.text)) for folder in set(folders)}
        return [replace(file, key_kinds=kinds) for file, folder in zip(files, folders, strict=True) if verdicts[folder]]

    if not (names := [name for name in term.columns if any(name in own for own in keys)]):
        return list(files)
    own = stored((kept(names) or files)[0])
    if not (found := kept([name for name in names if name not in own])):
        raise InputError(spec.selection.no_rows(spec.display_name))
    return found


def pruned_row_groups(spec: DatasetSpec, parquet: pq.ParquetFile) -> frozenset[int]:
    """By their statistics."""
    if (term := spec.selection.term) is None:
        return frozenset()
    metadata, schema = parquet.metadata, parquet.schema_arrow
    wanted = set(term.columns) & set(schema.names)
    places = {name: i for i in range(metadata.num_columns) if (name := metadata.schema.column(i).path) in wanted}

    def bounds(group: pq.RowGroupMetaData) -> dict[str, Bounds]:
        each = {n: _of_chunk(group.column(i).statistics, schema.field(n).type, spec.text) for n, i in places.items()}
        return {name: own for name, own in each.items() if own is not None}

    return frozenset(i for i in range(metadata.num_row_groups) if not _may_match(term, bounds(metadata.row_group(i))))


def _of_folder(
    keys: Sequence[tuple[str, str | None]], kinds: Mapping[str, Kind], text: TextOptions
) -> dict[str, Bounds]:
    found = {}
    for name, value in keys:
        with suppress(BadValue):  # Reading will name it.
            found[name] = Bounds(make_comparable(pa.array([value], pa.string()), kinds[name], text), False)
    return found


def _of_chunk(statistics: pq.Statistics | None, dtype: pa.DataType, text: TextOptions) -> Bounds | None:
    if statistics is None or not statistics.has_min_max:
        return None
    dtype = dtype.value_type if types.is_dictionary(dtype) else dtype
    try:
        values = make_comparable(pa.array([statistics.min, statistics.max], dtype), None, text)
    except (pa.ArrowException, ValueError, OverflowError):  # Not every type's statistics come as its values.
        return None
    # Statistics leave NaN out, and do not know what else the user takes for missing.
    has_nulls = statistics.null_count != 0 or types.is_floating(dtype) or bool(text.na_numbers)
    return None if values.null_count else Bounds(values[: 1 + (values[0] != values[1] or has_nulls)], has_nulls)


def _may_match(term: Expression, bounds: Mapping[str, Bounds]) -> bool:
    return True in _outcomes(term, bounds)


def _outcomes(term: Expression, bounds: Mapping[str, Bounds]) -> Outcomes:
    """All that can occur, and perhaps more."""
    operation = term.operation
    if operation in ("not", "is_true"):
        inner = _outcomes(term.operands[0], bounds)
        return {own if own is None else not own for own in inner} if operation == "not" else set(map(bool, inner))
    if operation in ("and", "or"):
        decisive = operation == "or"
        found: Outcomes = {not decisive}
        for operand in term.operands:
            pairs = itertools.product(found, _outcomes(operand, bounds))
            found = {decisive if decisive in pair else None if None in pair else not decisive for pair in pairs}
        return found
    if not set(term.columns) <= set(bounds):
        return _ANY
    values = {name: bounds[name].values for name in term.columns}
    if all(len(own) == 1 for own in values.values()):
        return _found(term, values)
    plain = [operand for operand in term.operands if operand.operation == "column"]
    constants = [operand for operand in term.operands if not operand.columns]
    if operation not in (*COMPARISONS, "in") or len(plain) != 1 or len(plain + constants) != len(term.operands):
        return _ANY
    return _within(term, plain[0], constants, bounds[plain[0].value])


def _within(term: Expression, column: Expression, constants: list[Expression], bounds: Bounds) -> Outcomes:
    """Of a comparison of one column with constants."""
    constants = constants or [Expression("literal", value=value) for value in term.value]
    if types.is_string(bounds.values.type) and not all(isinstance(own.value, str) for own in constants):
        return _ANY  # The text is taken as numbers or dates, which have another order.
    nulls: Outcomes = {None} if bounds.has_nulls else set()
    if term.operation not in ("equal", "in"):
        return _found(term, {column.value: bounds.values}) | nulls
    if len(constants) > 100:
        return _ANY
    low, high = ({column.value: bounds.values[at : at + 1]} for at in (0, 1))
    outside = (
        _found(Expression("greater", (column, own)), low) | _found(Expression("less", (column, own)), high)
        for own in constants
    )
    return {False} | nulls if all(True in own for own in outside) else _ANY


def _found(term: Expression, values: Mapping[str, pa.Array]) -> Outcomes:
    found = evaluate_predicate(term, values)
    return {found.as_py()} if isinstance(found, pa.Scalar) else set(found.to_pylist())
