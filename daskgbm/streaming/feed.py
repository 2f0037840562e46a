"""One rank's rows of one dataset, as the batches that XGBoost takes."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.data.batches import Batch, batches, labelled
from daskgbm.data.blocks import Block
from daskgbm.data.packing import Changed, Packing
from daskgbm.data.roles import Roles
from daskgbm.data.source import Source
from daskgbm.data.splits import Piece
from daskgbm.errors import InputError
from daskgbm.planning.memory import read_ahead_bytes
from daskgbm.streaming import cudf_parquet
from daskgbm.streaming.device import Device
from daskgbm.streaming.read_ahead import read_ahead
from daskgbm.streaming.spill import Spill


@dataclass(frozen=True)
class Share:
    """Some splits of a run's dataset. The training set has key 0."""

    key: int
    source: Source
    roles: Roles

    def narrowed(self, splits: Iterable[int]) -> "Share":
        """Some splits of a whole dataset, by their indices."""
        return replace(self, source=self.source.share(self.source.splits[index] for index in splits))

    def read(self, spill: Spill | None) -> Iterator[Piece]:
        if spill is not None and self.source.costly:
            return spill.read(self.key, self.source, self.roles.reading)
        return self.source.read(self.roles.reading)


class Rows(NamedTuple):
    #: Compact `Block`s on the host at first, then a float32 matrix on the device.
    features: Any
    label: NDArray[np.float32] | None
    weight: NDArray[np.float32] | None


def blank(rows: int, width: int) -> Rows:
    """A batch of zeros that takes no memory."""
    return Rows(np.broadcast_to(np.float32(0), (rows, width)), None, None)


class Feed:
    """Replays the same batches on every pass, reading ahead while XGBoost bins."""

    def __init__(
        self, share: Share, rows: int, packing: Packing, batch_rows: int, device: Device, spill: Spill | None
    ) -> None:
        self.rows = rows
        self.packing = packing
        self._share, self.device, self._spill = share, device, spill
        # Even batches: a sliver at the end would be a page of its own.
        self._batch_rows = -(-rows // -(-rows // batch_rows)) if rows else 1
        self.batches = -(-rows // self._batch_rows)
        self._with_cudf = False

    def prefer_cudf(self, notice: Callable[[str], None]) -> None:
        """Decode on the GPU from now on, if cuDF can and its first batch equals Arrow's."""
        source, layout = self._share.source, self.packing.layout
        if self.device.name != "cuda" or not self.packing.is_plain or not cudf_parquet.applies(source, layout):
            return
        first = next(batches(self._share.read(None), self._batch_rows))
        expected = self.device.to_host(self.device.widen(self.packing.encode(first.table)))
        try:
            found = self.device.to_host(cudf_parquet.decode(source, layout, first.stretches))
            problem = None if np.array_equal(found, expected, equal_nan=True) else "its values differ from Arrow's"
        except Exception as error:  # Arrow has just read the same rows, so nothing is lost but speed.
            problem = f"{type(error).__name__}: {error}"
        self._with_cudf = problem is None
        if problem:
            notice(f"Decoding with Arrow, not cuDF: {problem}.")

    def __iter__(self) -> Generator[Rows, None, None]:
        seen = 0
        with closing(self._decoded_on_device() if self._with_cudf else self._decoded_on_host()) as decoded:
            for rows in decoded:
                seen += len(rows.features)
                if seen > self.rows:
                    break
                if len(rows.features):
                    yield rows
                del rows
        if seen != self.rows:
            raise self._changed()
        if not seen:
            # XGBoost refuses a matrix of no batches, but takes one of no rows.
            nothing = np.empty(0, np.float32)
            width = len(self.packing.columns)
            empty = self.device.widen([Block(list(range(width)), np.empty((width, 0), np.float32))])
            yield Rows(empty, nothing, None if self._share.roles.weight is None else nothing)

    def blanks(self) -> Generator[Rows, None, None]:
        """Batches of the same shapes, for which nothing is read."""
        for start in range(0, self.rows, self._batch_rows):
            yield blank(min(self._batch_rows, self.rows - start), len(self.packing.columns))

    def _changed(self) -> InputError:
        return InputError(f"{', '.join(self._share.source.spec.paths)} changed while it was being read.")

    def _decoded_on_host(self) -> Generator[Rows, None, None]:
        encoded = map(self._encode, batches(map(self._labelled, self._share.read(self._spill)), self._batch_rows))
        budget = read_ahead_bytes(self._batch_rows * len(self.packing.columns))
        with closing(read_ahead(encoded, _weigh, budget)) as ready:
            yield from map(self._widen, ready)

    def _widen(self, rows: Rows) -> Rows:
        return rows._replace(features=self.device.widen(rows.features))

    def _labelled(self, piece: Piece) -> Piece:
        present = labelled(piece.rows, self._share.roles.label)
        return piece if present is None else piece._replace(rows=piece.rows.filter(present))

    def _encode(self, batch: Batch) -> Rows:
        try:
            return self._rows(self.packing.encode(batch.table, self.device.allocate), batch.table)
        except Changed:
            raise self._changed() from None

    def _decoded_on_device(self) -> Generator[Rows, None, None]:
        source, roles = self._share.source, self._share.roles
        targets = {name: kind for name, kind in roles.reading.items() if name not in roles.features}
        for batch in batches(source.read(targets), self._batch_rows):
            features, table = cudf_parquet.decode(source, self.packing.layout, batch.stretches), batch.table
            if (present := labelled(table, roles.label)) is not None:
                features, table = features[np.flatnonzero(present)], table.filter(present)
            yield self._rows(features, table)

    def _rows(self, features: Any, table: pa.Table) -> Rows:
        roles = self._share.roles
        weight = None if roles.weight is None else table[roles.weight].to_numpy()
        return Rows(features, self.packing.layout.encode_label(table[roles.label]), weight)


def _weigh(rows: Rows) -> int:
    return int(sum(block.values.nbytes for block in rows.features))
