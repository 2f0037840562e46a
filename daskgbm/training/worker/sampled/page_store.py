"""Keeping one rank's rows of one dataset in pages on the scratch disk, so that no per-row state is in memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xgboost

from daskgbm.array_module import Array, to_host
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder, CodeFormat, Codes
from daskgbm.planning.usage.memory import GPU_PAGES_SCANNED_AT_ONCE
from daskgbm.streaming.loader import BatchLoader
from daskgbm.streaming.page_file import PageFile
from daskgbm.streaming.prefetch import prefetch_one
from daskgbm.xgb.gradients import Floats, Page

T = TypeVar("T")

_CPU_PAGES_PER_THREAD = 4


@dataclass(frozen=True)
class RankResources:
    """What the parts of the sampled tier share on one rank, for the length of an attempt."""

    #: The folder for scratch files.
    folder: Path
    device: Device
    bin_encoder: BinEncoder
    threads: int
    #: The pool's threads are outside the communicator, so XGBoost's calls in them are not collective.
    pool: ThreadPoolExecutor
    #: Raises if the rank has been told to stop.
    check_canceled: Callable[[], None]

    @property
    def pages_at_once(self) -> int:
        """How many pages a scan hands to the pool together. On a GPU each of them takes VRAM."""
        return _CPU_PAGES_PER_THREAD * self.threads if self.device.name == "cpu" else GPU_PAGES_SCANNED_AT_ONCE


class _MarginUpdate(NamedTuple):
    """One round's addition to the margins."""

    #: Each row's leaf index in each of the round's trees.
    leaves: PageFile
    #: The leaf values of each of the round's trees, on the device.
    leaf_values: Sequence[Array]


class PageStore:
    """One rank's rows of one dataset: their bin codes, labels, weights, margins, and leaves in the newest trees.

    A page store lives on a worker for one attempt. Each of these fields has a file of its own, so that a scan reads
    only what it needs, and the pages with the same number hold the same rows.
    """

    def __init__(self, resources: RankResources, code_format: CodeFormat) -> None:
        self._resources = resources
        self.code_format = code_format
        #: The number of rows in each page.
        self.page_rows: list[int] = []

        self._codes = PageFile(resources.folder)
        #: If this is set, it yields the codes, and their file stays empty.
        self._in_place_loader: BatchLoader | None = None
        self._labels = PageFile(resources.folder)
        #: This file stays empty if the rows have no weights.
        self._weights = PageFile(resources.folder)
        #: The pages of the margins and of the leaves have the shape (outputs, rows).
        self._margins = PageFile(resources.folder)
        #: There is one file of leaf indices for each round that was grown on the latest sample.
        self._leaves: list[PageFile] = []
        #: The stored margins lack these updates. The next scan applies them, which saves a pass over the pages.
        self._pending_updates: list[_MarginUpdate] = []

    def close(self) -> None:
        for file in (self._codes, self._labels, self._weights, self._margins, *self._leaves):
            file.close()

    def fill(
        self, loader: BatchLoader, outputs: int, progress: Callable[[int], None], *, in_place: bool = False
    ) -> None:
        """Store each of the loader's batches as a page, and call ``progress`` with its number of rows.

        With ``in_place``, the loader reads a quantized dataset. The codes are then not copied, but read from there.
        """
        if not loader.rows:
            return

        resources = self._resources
        yields_codes = loader.prefer_bin_codes(resources.bin_encoder, self.code_format)
        self._in_place_loader = loader if in_place else None
        with closing(iter(loader)) as batches:
            for features, labels, weights, margins in batches:
                assert labels is not None
                if not yields_codes:
                    features = resources.bin_encoder.encode(features, self.code_format, resources.pool.map)
                if not in_place:
                    self._codes.append(features)
                self._labels.append(labels)
                if weights is not None:
                    self._weights.append(weights)
                if margins is None:
                    margins = np.zeros((len(labels), outputs), np.float32)
                self._margins.append(margins.reshape(-1, outputs).T)
                self.page_rows.append(len(labels))
                progress(len(labels))

    def reset_margins(self, intercept: Floats) -> None:
        """Set every row's margins to the intercept. This is for rows that have no base margins."""
        for number, rows in enumerate(self.page_rows):
            self._margins[number] = np.repeat(intercept[:, None], rows, axis=1)

    def iter_codes(self) -> Iterator[Codes]:
        """Yield the bin codes of each page, while a thread reads the next page."""
        with closing(prefetch_one(self._read_codes())) as prefetched:
            for codes in prefetched:
                self._resources.check_canceled()
                yield codes

    def _read_codes(self) -> Iterator[Codes]:
        if self._in_place_loader is None:
            yield from (self._codes[number] for number in range(len(self._codes)))
            return
        with closing(iter(self._in_place_loader)) as batches:
            yield from (batch.features for batch in batches)

    def scan(self, function: Callable[[Page], T]) -> Iterator[T]:
        """Yield ``function(page)`` for each page, in order. The function runs in several threads.

        The caller must exhaust the iterator, because a scan also applies the pending updates to the margins.
        """
        resources = self._resources

        def process_pages(numbers: range) -> list[T]:
            with resources.device.in_thread():
                return [function(self._load_and_update_page(number)) for number in numbers]

        # Setting a thread up for the device takes as long as working on a small page, so a task has several pages.
        pages_per_task = max(1, resources.pages_at_once // resources.threads)
        for start in range(0, len(self.page_rows), resources.pages_at_once):
            resources.check_canceled()
            numbers = range(len(self.page_rows))[start : start + resources.pages_at_once]
            tasks = [numbers[first : first + pages_per_task] for first in range(0, len(numbers), pages_per_task)]
            for results in resources.pool.map(process_pages, tasks):
                yield from results
        self._pending_updates = []

    def add_tree_margins(self, booster: xgboost.Booster) -> None:
        """Add to the margins the predictions of a booster that splits on bin codes."""
        self._apply_pending_updates()
        for number, codes in enumerate(self.iter_codes()):
            self._margins[number] = to_host(self._predict_margins(booster, codes, self._margins[number].T).T)

    def assign_leaves(self, leaf_index_model: xgboost.Booster, rounds: int, dtype: np.dtype[Any]) -> None:
        """Record each row's leaf index in the trees of the next ``rounds`` rounds, in place of the earlier rounds'.

        ``leaf_index_model`` has one output for each of those trees.
        """
        self._apply_pending_updates()
        while len(self._leaves) < rounds:
            self._leaves.append(PageFile(self._resources.folder))
        for file in self._leaves:
            file.clear()

        for codes in self.iter_codes():
            # The model predicts float32. Converting on the device leaves fewer bytes to copy to the host.
            leaves_by_tree = self._predict_margins(leaf_index_model, codes, None).T.astype(dtype, order="C")
            leaves_by_round = to_host(leaves_by_tree).reshape(rounds, -1, len(codes))
            for file, leaves in zip(self._leaves, leaves_by_round, strict=False):
                file.append(leaves)

    def read_leaves(self, step: int, page: Page) -> Array:
        """Return the page's leaf indices on the device, in the round of index ``step`` among the assigned rounds."""
        return self._resources.device.upload(self._leaves[step][page.number])

    def add_leaf_values(self, step: int, leaf_values: Sequence[Floats]) -> None:
        """Add to the margins each output's leaf values, for the round of index ``step`` among the assigned rounds."""
        on_device = [self._resources.device.upload(values) for values in leaf_values]
        self._pending_updates.append(_MarginUpdate(self._leaves[step], on_device))

    def _apply_pending_updates(self) -> None:
        if self._pending_updates:
            list(self.scan(lambda page: None))

    def _load_and_update_page(self, number: int) -> Page:
        upload = self._resources.device.upload
        margins = upload(self._margins[number])
        for update in self._pending_updates:
            leaves = upload(update.leaves[number])
            for output, values in enumerate(update.leaf_values):
                margins[output] += values.take(leaves[output])
        if self._pending_updates:
            self._margins[number] = to_host(margins)

        weights = upload(self._weights[number]) if self._weights else None
        return Page(number, margins, upload(self._labels[number]), weights)

    def _predict_margins(self, booster: xgboost.Booster, codes: Codes, base_margins: Floats | None) -> Array:
        """Return the booster's margins on the device, in the shape (rows, outputs)."""
        upload = self._resources.device.upload
        if base_margins is not None:
            base_margins = upload(np.ascontiguousarray(base_margins))
        margins = booster.inplace_predict(
            self.code_format.to_xgboost(upload(codes)),
            predict_type="margin",
            missing=self.code_format.xgboost_missing,
            base_margin=base_margins,
        )
        return margins.reshape(len(codes), -1)
