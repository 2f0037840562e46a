"""Noticing a dataset whose categories are spelt differently from the training set's."""

import warnings
from collections.abc import Collection, Generator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from daskgbm.data.core.kinds import Kind, find_word_among_numbers
from daskgbm.data.core.splits import Piece
from daskgbm.encoding.layout import Layout
from daskgbm.text import excerpt, format_list

_FEWEST_VALUES = 10


def find_unseen_categories(pieces: Generator[Piece, None, None], layout: Layout) -> dict[str, list[str]]:
    """The categorical features whose first values are mostly unknown to training, with examples of those."""
    if Kind.CATEGORY not in layout.kinds.values():
        return {}
    with closing(pieces):
        first = next(pieces, None)
    return {} if first is None else find_unseen_in_batch(first.rows, layout)


def find_unseen_in_batch(rows: pa.RecordBatch, layout: Layout) -> dict[str, list[str]]:
    found = {}
    for feature in (feature for feature in layout.features if feature.kind is Kind.CATEGORY and not feature.capped):
        values = rows.column(feature.name).drop_null()
        unknown = values.filter(pc.is_null(feature.codes(values)))
        if len(values) >= _FEWEST_VALUES and len(unknown) >= len(values) / 2:
            found[feature.name] = list(dict.fromkeys(unknown[:100].to_pylist()))[:3]
    return found


def warn_of_unseen_categories(unknown: dict[str, list[str]], where: str, layout: Layout) -> None:
    for feature in layout.features:
        if feature.name in unknown:
            warnings.warn(
                f"Most of the first values of {feature.name!r} in {where} count as missing: "
                f"it has {format_list(unknown[feature.name])}, where training had {format_list(feature.levels, 3)}.",
                stacklevel=1,
            )


def warn_of_words_among_numbers(layout: Layout, declared: Collection[str]) -> None:
    """Warn about each feature that one word has made categorical, because that word may be a null marker."""
    for feature in layout.features:
        if feature.name not in declared and (word := find_word_among_numbers(feature.levels)) is not None:
            warnings.warn(
                f"Column {feature.name!r} is read as categories, although it holds only numbers and {excerpt(word)}. "
                "If that means missing, name it with --na-value in CSV, or store it as null. "
                "To confirm the categories, use --categorical.",
                stacklevel=1,
            )
