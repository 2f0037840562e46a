"""Dropping the rows that a dataset does not select, before they are converted."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskgbm.data.core.checksum import Hashes, hash_categories
from daskgbm.data.core.convert import BadValue
from daskgbm.data.core.files import partition_values
from daskgbm.data.core.hashing import hash_uniform, splitmix64
from daskgbm.data.core.kinds import Kind, has_no_values
from daskgbm.data.core.spec import DatasetSpec
from daskgbm.data.core.splits import Piece, Split, TableFile
from daskgbm.data.filtering.expressions import evaluate_predicate, make_comparable
from daskgbm.errors import InputError

#: Keeps a row's lot for the limit apart from that for the holdout.
_LIMIT_SALT = 0x5EED5EED5EED


@dataclass(frozen=True)
class RowFilter:
    """What a row's fate depends on is the same for every worker."""

    spec: DatasetSpec
    #: The columns that decide, each with its kind where it is written as text.
    kinds: Mapping[str, Kind]
    #: Rows with one value in this column share their lot.
    group: str | None
    #: The share of the rows to keep for the limit's sake.
    thinning: float

    def filter_batch(self, table: TableFile, splits: Sequence[Split], pieces: Iterable[Piece]) -> Iterator[Piece]:
        """The selected rows, which are numbered within their splits as if there were no others."""
        starts, passed = {split.index: split.start for split in splits}, Counter[int]()
        for piece in pieces:
            if len(rows := piece.rows.filter(self._chosen(table, starts[piece.split], piece))):
                yield Piece(piece.split, passed[piece.split], rows)
                passed[piece.split] += len(rows)

    def _chosen(self, table: TableFile, start: int, piece: Piece) -> NDArray[np.bool_]:
        selection, chosen = self.spec.selection, np.ones(len(piece.rows), np.bool_)
        columns = {name: self._column(table, name, piece.rows) for name in self.kinds}
        if (term := selection.term) is not None:
            found = evaluate_predicate(term, columns)
            chosen &= bool(found.as_py()) if isinstance(found, pa.Scalar) else found.fill_null(False).to_numpy(False)
        if selection.holdout is None and self.thinning == 1:
            return chosen
        keys = _places(table, start, piece) if self.group is None else hash_categories(_as_text(columns[self.group]))
        if (holdout := selection.holdout) is not None:
            chosen &= (_lots(keys, holdout.seed) < holdout.fraction) == holdout.held
        return chosen & (_lots(keys, _LIMIT_SALT) < self.thinning)

    def _column(self, table: TableFile, name: str, rows: pa.RecordBatch) -> pa.Array:
        stored = name in table.columns
        values = rows.column(name) if stored else pa.array([partition_values(table.file.url)[name]], pa.string())
        if stored and not table.is_text and has_no_values(values):
            return pa.nulls(len(rows))  # Its type may not be the one that the column has in other files.
        try:
            values = make_comparable(values, self.kinds[name] if table.is_text or not stored else None, self.spec.text)
        except (BadValue, pa.ArrowInvalid) as problem:
            raise InputError(f"Column {name!r} of {table.file.url} {problem}") from None
        return values if stored else values.take(pa.repeat(0, len(rows)))


def _as_text(values: pa.Array) -> pa.Array:
    """A whole number is spelt alike whether it is stored as an integer or, as pandas does beside gaps, as a float."""
    text = values.cast(pa.string())
    if not pa.types.is_floating(values.type):
        return text
    whole = pc.and_(pc.equal(pc.trunc(values), values), pc.less(pc.abs(values), 2.0**63))
    return pc.if_else(whole, pc.if_else(whole, values, 0).cast(pa.int64(), safe=False).cast(pa.string()), text)


def _places(table: TableFile, start: int, piece: Piece) -> Hashes:
    """A row of Parquet keeps its place when other files are added. Text counts from a byte, where its split begins."""
    file = splitmix64(np.array([zlib.crc32(table.file.relative.encode(errors="replace"))], np.uint64))
    first = splitmix64(file + np.uint64(start)) if table.is_text else file + np.uint64(start)
    return np.asarray(first + np.arange(piece.offset, piece.offset + len(piece.rows), dtype=np.uint64), np.uint64)


def _lots(keys: Hashes, seed: int) -> NDArray[np.float64]:
    return hash_uniform(splitmix64(keys) ^ splitmix64(np.array([seed % 2**64], np.uint64)))
