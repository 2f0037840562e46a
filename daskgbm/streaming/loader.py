"""One rank's rows of one dataset, as the batches that XGBoost takes."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from daskgbm.array_module import to_host
from daskgbm.data.batches import Batch, iter_batches, labelled_mask
from daskgbm.data.core.splits import Piece
from daskgbm.data.roles import Roles
from daskgbm.data.source import Source
from daskgbm.devices.cpu import Device
from daskgbm.encoding.blocks import Block, densify
from daskgbm.encoding.layout import stack_columns
from daskgbm.encoding.packing import DataChanged, Packing
from daskgbm.errors import InputError
from daskgbm.planning.memory import read_ahead_bytes
from daskgbm.streaming import cudf_parquet
from daskgbm.streaming.meta_info import MarginFunction, MetaInfoBuilder
from daskgbm.streaming.placeholders import Placeholder
from daskgbm.streaming.prefetch import prefetch
from daskgbm.streaming.spill import Spill


@dataclass(frozen=True)
class DatasetShard:
    """Some splits of a run's dataset. The training set has key 0."""

    key: int
    source: Source
    roles: Roles
    #: The worker that may have spilled each split.
    spill_owners: Mapping[int, str] = field(default_factory=dict)
    #: The range of labelled rows to take from a split, if its others belong to another worker's query.
    windows: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    def select_splits(self, splits: Iterable[int]) -> "DatasetShard":
        """Some splits of a whole dataset, by their indices."""
        return replace(self, source=self.source.share(self.source.splits[index] for index in splits))

    def read(self, spill: Spill | None) -> Generator[Piece, None, None]:
        if spill is not None and self.source.needs_spill:
            return spill.read(self.key, self.source, self.roles.column_kinds, self.spill_owners)
        return self.source.read(self.roles.column_kinds)


class EncodedBatch(NamedTuple):
    #: Compact `Block`s on the host at first, then a float32 matrix on the device. Or a sparse matrix.
    features: Any
    label: NDArray[np.float32] | None
    weight: NDArray[np.float32] | None
    #: Only from a paged feed.
    margins: NDArray[np.float32] | None = None


class BatchLoader:
    """Replays the same batches on every pass, reading ahead while XGBoost bins."""

    def __init__(
        self,
        share: DatasetShard,
        rows: int,
        packing: Packing,
        batch_rows: int,
        device: Device,
        spill: Spill | None,
        init_model: MarginFunction | None = None,
        *,
        paged: bool = False,
        encoding_threads: int = 1,
    ) -> None:
        """A ``paged`` feed keeps no `facts`, and its batches are never sparse."""
        self._paged = paged
        self._encoding_threads = encoding_threads
        self.rows = rows
        self.packing = packing
        self._share, self.device, self._spill = share, device, spill
        # Even batches: a sliver at the end would be a page of its own.
        self._batch_rows = -(-rows // -(-rows // batch_rows)) if rows else 1
        self.batches = -(-rows // self._batch_rows)
        self._with_cudf, self._needs_arrow = False, init_model is not None or bool(share.windows)
        #: Complete after one whole pass.
        self.facts, self._has_facts = MetaInfoBuilder(share.roles, init_model), False

    @property
    def uses_cudf(self) -> bool:
        return self._with_cudf

    def prefer_cudf(self, notice: Callable[[str], None]) -> None:
        """Decode on the GPU from now on, if cuDF can and its first batch equals Arrow's."""
        source, layout = self._share.source, self.packing.layout
        if self.device.name != "cuda" or not self.packing.is_plain or self._needs_arrow:
            return
        # cuDF reads ranges of rows. Dropping unlabelled ones afterwards would give batches of other sizes.
        if not self.rows or self.rows != source.rows or not cudf_parquet.can_decode(source, layout):
            return
        first = next(iter_batches(self._share.read(None), self._batch_rows))
        expected = to_host(self.device.widen(self.packing.encode(first.table)))
        try:
            found = to_host(cudf_parquet.decode(source, layout, first.row_ranges))
            problem = None if np.array_equal(found, expected, equal_nan=True) else "its values differ from Arrow's"
        except Exception as error:  # Arrow has just read the same rows, so nothing is lost but speed.
            problem = f"{type(error).__name__}: {error}"
        self._with_cudf = problem is None
        if problem:
            notice(f"Decoding with Arrow, not cuDF: {problem}.")

    def __iter__(self) -> Generator[EncodedBatch, None, None]:
        seen = 0
        if not self._has_facts:
            self.facts.clear()
        with closing(self._decoded_on_device() if self._with_cudf else self._decoded_on_host()) as decoded:
            for rows in decoded:
                # XGBoost places each page by the size that its placeholder had, and does not check it.
                if rows.features.shape[0] != min(self._batch_rows, self.rows - seen):
                    raise self._changed()
                seen += rows.features.shape[0]
                yield rows
                del rows
        if seen != self.rows:
            raise self._changed()
        self._has_facts = True
        if not seen:
            # XGBoost refuses a matrix of no batches, but takes one of no rows.
            width, roles = len(self.packing.columns), self._share.roles
            nothing = pa.table(dict.fromkeys(filter(None, (*roles.labels, roles.weight)), np.empty(0)))
            empty = self.device.widen([Block(list(range(width)), np.empty((width, 0), np.float32))])
            yield self._rows(empty, nothing)

    def placeholders(self, kind: Placeholder) -> Generator[EncodedBatch, None, None]:
        """Yield batches of the same shapes, for which nothing is read."""
        for start in range(0, self.rows, self._batch_rows):
            rows = min(self._batch_rows, self.rows - start)
            last = start + rows == self.rows
            yield EncodedBatch(kind.batch(self.device, rows, len(self.packing.columns), last=last), None, None)

    def _changed(self) -> InputError:
        return InputError(f"{self._share.source.spec.display_name} changed while it was being read.")

    def _decoded_on_host(self) -> Generator[EncodedBatch, None, None]:
        decoded = iter_batches(self._trained_on(self._share.read(self._spill)), self._batch_rows)
        budget = 1 if self._share.roles.sparse else read_ahead_bytes(self._batch_rows * len(self.packing.columns))
        with ExitStack() as stack:
            map_columns: Callable[..., Any] = map
            if self._encoding_threads > 1:
                # Reading then gets a thread of its own, so that it goes on while the pool encodes.
                decoded = stack.enter_context(closing(prefetch(decoded, lambda batch: 1, 1)))
                map_columns = stack.enter_context(ThreadPoolExecutor(self._encoding_threads, "daskgbm-encode")).map
            encoded = map(partial(self._encode, map_columns=map_columns), decoded)
            yield from map(self._widen, stack.enter_context(closing(prefetch(encoded, _weigh, budget))))

    def _widen(self, rows: EncodedBatch) -> EncodedBatch:
        if self._paged and not isinstance(rows.features, list):
            # The sampled tier bins a column at a time.
            return rows._replace(features=densify(rows.features, self.device.arrays, "F"))
        return rows._replace(features=self.device.widen(rows.features))

    def _trained_on(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        before = Counter[int]()
        for split, offset, rows in pieces:
            if (present := labelled_mask(rows, self._share.roles)) is not None:
                rows = rows.filter(present)
            start, stop = (max(0, edge - before[split]) for edge in self._share.windows.get(split, (0, 2**62)))
            before[split] += len(rows)
            yield Piece(split, offset, rows[start:stop])

    def _encode(self, batch: Batch, map_columns: Callable[..., Any]) -> EncodedBatch:
        try:
            return self._rows(self.packing.encode(batch.table, self.device.allocate, map_columns), batch.table)
        except DataChanged:
            raise self._changed() from None

    def _decoded_on_device(self) -> Generator[EncodedBatch, None, None]:
        """Decode one batch ahead of the one that XGBoost is binning."""
        return prefetch(self._decode_with_cudf(), lambda rows: 1, 1)

    def _decode_with_cudf(self) -> Iterator[EncodedBatch]:
        source, roles = self._share.source, self._share.roles
        targets = {name: kind for name, kind in roles.column_kinds.items() if name not in roles.features}
        for batch in iter_batches(source.read(targets), self._batch_rows):
            if labelled_mask(batch.table, roles) is not None:
                raise self._changed()
            with self.device.in_thread():
                features = cudf_parquet.decode(source, self.packing.layout, batch.row_ranges)
                self.device.synchronize()
            yield self._rows(features, batch.table)
            del features

    def _rows(self, features: Any, table: pa.Table) -> EncodedBatch:
        roles = self._share.roles
        if len(table) and not self._has_facts and not self._paged:
            self.facts.add(table)
        weight = None if roles.weight is None or roles.qid is not None else stack_columns(table, [roles.weight])
        if roles.bounded or not len(table):
            return EncodedBatch(features, None if roles.bounded else stack_columns(table, roles.labels), weight)
        margins = self.facts.margins(table) if self._paged else None
        label = self.packing.layout.encode_label(table, roles.labels)
        if roles.class_weights:
            by_class = np.array(roles.class_weights, np.float32)[label.astype(np.intp)]
            weight = by_class if weight is None else weight * by_class
        return EncodedBatch(features, label, weight, margins)


def _weigh(rows: EncodedBatch) -> int:
    blocks = rows.features
    return int(sum(block.values.nbytes for block in blocks) if isinstance(blocks, list) else 8 * blocks.nnz)
