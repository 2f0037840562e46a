"""Warnings about categories that are probably a mistake, such as a dataset that spells them unlike the training set."""

import warnings
from collections.abc import Collection, Generator, Mapping
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.kinds import Kind, find_word_among_numbers
from daskgbm.data.core.splits import Piece
from daskgbm.encoding.layout import Layout
from daskgbm.text import excerpt, format_list

#: Fewer values than this say too little about a column.
_MIN_VALUES = 10
_MAX_EXAMPLES = 3
_VALUES_SEARCHED_FOR_EXAMPLES = 100


def find_unseen_categories(pieces: Generator[Piece, None, None], layout: Layout) -> dict[str, list[str]]:
    """Return the result of `find_unseen_in_batch` for a dataset's first piece. No other piece is read."""
    if Kind.CATEGORY not in layout.kinds.values():
        return {}
    with closing(pieces):
        first_piece = next(pieces, None)
    return {} if first_piece is None else find_unseen_in_batch(first_piece.rows, layout)


def find_unseen_in_batch(rows: pa.RecordBatch, layout: Layout) -> dict[str, list[str]]:
    """Return a few unseen categories of each feature in which training did not see at least half of the values."""
    examples = {}
    for feature in layout.features:
        if feature.kind is not Kind.CATEGORY or feature.capped:
            continue
        values = rows.column(feature.name).drop_null()
        unseen = values.filter(pc.is_null(feature.codes(values)))
        if len(values) >= _MIN_VALUES and len(unseen) >= len(values) / 2:
            distinct = dict.fromkeys(unseen[:_VALUES_SEARCHED_FOR_EXAMPLES].to_pylist())
            examples[feature.name] = list(distinct)[:_MAX_EXAMPLES]
    return examples


def warn_of_unseen_categories(examples: Mapping[str, list[str]], dataset_name: str, layout: Layout) -> None:
    """Warn about each feature that has ``examples`` of unseen categories."""
    for feature in layout.features:
        if feature.name in examples:
            warnings.warn(
                f"Most of the first values of {feature.name!r} in {dataset_name} count as missing: "
                f"it has {format_list(examples[feature.name])}, "
                f"where training had {format_list(feature.levels, _MAX_EXAMPLES)}.",
                stacklevel=1,
            )


def warn_of_words_among_numbers(layout: Layout, declared: Collection[str]) -> None:
    """Warn about each feature that one word has made categorical, because that word may be a null marker."""
    for feature in layout.features:
        if feature.name not in declared and (word := find_word_among_numbers(feature.levels)) is not None:
            warnings.warn(
                f"Column {feature.name!r} is read as categories, although it holds only numbers and {excerpt(word)}. "
                "If that means missing, name it with `na_values=` in CSV, or store it as null. "
                "To confirm the categories, use `categorical=`.",
                stacklevel=1,
            )
