"""Noticing a dataset whose categories are spelt differently from the training set's."""

import warnings
from collections.abc import Generator
from contextlib import closing

import pyarrow.compute as pc

from daskgbm.data.kinds import Kind
from daskgbm.data.layout import Layout
from daskgbm.data.source import Source
from daskgbm.data.splits import Piece
from daskgbm.errors import some

_FEWEST_VALUES = 10


def unknown_levels(pieces: Generator[Piece, None, None], layout: Layout) -> dict[str, list[str]]:
    """The categorical features whose first values are mostly unknown to training, with examples of those."""
    features = [feature for feature in layout.features if feature.kind is Kind.CATEGORY]
    if not features:
        return {}
    found = {}
    with closing(pieces):
        first = next(pieces, None)
    for feature in features if first else ():
        values = first.rows.column(feature.name).drop_null()  # type: ignore[union-attr]
        unknown = values.filter(pc.is_null(feature.codes(values)))
        if len(values) >= _FEWEST_VALUES and len(unknown) >= len(values) / 2:
            found[feature.name] = list(dict.fromkeys(unknown[:100].to_pylist()))[:3]
    return found


def warn_of(unknown: dict[str, list[str]], source: Source, layout: Layout) -> None:
    for feature in layout.features:
        if feature.name in unknown:
            warnings.warn(
                f"Most of the first values of {feature.name!r} in {source.spec.where} count as missing: "
                f"it has {some(unknown[feature.name])}, where training had {some(feature.levels, 3)}.",
                stacklevel=1,
            )
