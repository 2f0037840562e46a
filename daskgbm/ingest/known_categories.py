"""Dropping the text of rows as soon as they are read for training, because a matrix needs only their category codes.

A batch has a fixed number of rows, and the planner counts four bytes for each category in it. Without this step, a
batch would also hold the text of every distinct value, including the values that `max_categories` has left out.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskgbm.data.core.splits import Piece
from daskgbm.data.pieces.conversion import SMALL_DICTIONARY_BYTES
from daskgbm.encoding.layout import Feature
from daskgbm.streaming.loader import DatasetShard
from daskgbm.streaming.spill import Spill

#: Recoding looks every category up once more, so a piece keeps a dictionary of up to this many bytes for each row.
_KEPT_TEXT_BYTES_PER_ROW = 16


@dataclass(frozen=True)
class RecodedShard(DatasetShard):
    """A shard whose pieces share the layout's categories, wherever their own dictionaries would be large."""

    #: The layout's categorical features that the shard reads.
    features: tuple[Feature, ...] = ()

    def read(self, spill: Spill | None) -> Generator[Piece, None, None]:
        with closing(super().read(spill)) as pieces:
            yield from map(self._recode, pieces)

    def _recode(self, piece: Piece) -> Piece:
        rows = piece.rows
        max_bytes = max(SMALL_DICTIONARY_BYTES, _KEPT_TEXT_BYTES_PER_ROW * rows.num_rows)
        for feature in self.features:
            position = rows.schema.get_field_index(feature.name)
            values = rows.column(position)
            if values.dictionary.nbytes > max_bytes:
                recoded = pa.DictionaryArray.from_arrays(feature.codes(values), feature.category_array, safe=False)
                rows = rows.set_column(position, feature.name, recoded)
        if rows is piece.rows:
            return piece
        # The columns of a spilled or cached piece share one buffer with its text, which only a copy lets go of.
        return piece._replace(rows=rows.take(np.arange(rows.num_rows)))
