"""One rank's rows of one dataset, in pages on the scratch disk: codes, labels, margins and the newest trees' leaves."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xgboost

from daskgbm.array_module import Array, to_host
from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder, Codes
from daskgbm.planning.memory import GPU_PAGES_SCANNED_AT_ONCE
from daskgbm.streaming.loader import BatchLoader
from daskgbm.streaming.page_file import PageFile
from daskgbm.streaming.prefetch import prefetch
from daskgbm.xgb.gradients import Floats, Page

T = TypeVar("T")


@dataclass(frozen=True)
class RankResources:
    """What a rank works with."""

    folder: Path
    device: Device
    bin_encoder: BinEncoder
    threads: int
    #: Its threads are outside the communicator, so XGBoost works alone in them.
    pool: ThreadPoolExecutor
    #: Raises if the rank is to stop.
    check: Callable[[], None]

    @property
    def pages_at_once(self) -> int:
        """How many pages a scan hands to the pool together. On a GPU each of them takes VRAM."""
        return 4 * self.threads if self.device.name == "cpu" else GPU_PAGES_SCANNED_AT_ONCE


class PageStore:
    def __init__(self, rank_resources: RankResources, dense: bool) -> None:
        self._rank_resources, self._dense = rank_resources, dense
        self.missing = rank_resources.bin_encoder.storage(dense)[1]
        self._codes, self._labels, self._weights, self._margins = (PageFile(rank_resources.folder) for _ in range(4))
        #: A tape for each round of the latest sample.
        self._leaves: list[PageFile] = []
        #: Leaf values that the margins lack, so that the next scan adds them on its way.
        self._owed: list[tuple[PageFile, Sequence[Array]]] = []
        self.page_rows: list[int] = []

    def close(self) -> None:
        for tape in (self._codes, self._labels, self._weights, self._margins, *self._leaves):
            tape.close()

    def fill(self, loader: BatchLoader, outputs: int, progress: Callable[[int], None]) -> None:
        rank_resources = self._rank_resources
        with closing(iter(loader)) as batches:
            for features, labels, weights, margins in batches if loader.rows else ():
                assert labels is not None
                self._codes.append(rank_resources.bin_encoder.encode(features, self._dense, rank_resources.pool.map))
                self._labels.append(labels)
                if weights is not None:
                    self._weights.append(weights)
                own = np.zeros((len(labels), outputs), np.float32) if margins is None else margins
                self._margins.append(own.reshape(-1, outputs).T)
                self.page_rows.append(len(labels))
                progress(len(labels))

    def start_at(self, base: Floats) -> None:
        """For rows that have no margins of their own."""
        for number, rows in enumerate(self.page_rows):
            self._margins[number] = np.repeat(base[:, None], rows, axis=1)

    def codes(self) -> Iterator[tuple[int, Codes]]:
        pages = ((number, self._codes[number]) for number in range(len(self._codes)))
        with closing(prefetch(pages, lambda page: 1, 1)) as ready:
            for page in ready:
                self._rank_resources.check()
                yield page

    def scan(self, look: Callable[[Page], T]) -> Iterator[T]:
        """What ``look`` makes of each page, in order. It runs in several threads. Take the iterator to its end."""
        rank_resources, pages = self._rank_resources, range(len(self.page_rows))

        def look_at(number: int) -> T:
            with rank_resources.device.in_thread():
                return look(self._page(number))

        for start in range(0, len(pages), rank_resources.pages_at_once):
            rank_resources.check()
            yield from rank_resources.pool.map(look_at, pages[start : start + rank_resources.pages_at_once])
        self._owed = []

    def add_tree_margins(self, booster: xgboost.Booster) -> None:
        """Add the values of trees over the codes."""
        self._settle()
        for number, codes in self.codes():
            self._margins[number] = to_host(self._predict(booster, codes, self._margins[number].T).T)

    def assign_leaves(self, router: xgboost.Booster, rounds: int, dtype: np.dtype[Any]) -> None:
        """Note each row's leaf in the trees of so many rounds. ``router`` has an output for each of them."""
        self._settle()
        self._leaves += [PageFile(self._rank_resources.folder) for _ in range(rounds - len(self._leaves))]
        for tape in self._leaves:
            tape.rewind()
        for _, codes in self.codes():
            # Narrowed on the device, where a leaf's number is a float32.
            narrowed = self._predict(router, codes, None).T.astype(dtype, order="C")
            found = to_host(narrowed).reshape(rounds, -1, len(codes))
            for tape, leaves in zip(self._leaves, found, strict=False):
                tape.append(leaves)

    def leaves(self, step: int, page: Page) -> Array:
        return self._rank_resources.device.upload(self._leaves[step][page.number])

    def add_leaf_values(self, step: int, values: Sequence[Floats]) -> None:
        """Add to the margins each output's leaf values for one of the routed rounds."""
        self._owed.append((self._leaves[step], list(map(self._rank_resources.device.upload, values))))

    def _settle(self) -> None:
        if self._owed:
            list(self.scan(lambda page: None))

    def _page(self, number: int) -> Page:
        upload = self._rank_resources.device.upload
        margins = upload(self._margins[number])
        for tape, leaf_values in self._owed:
            leaves = upload(tape[number])
            for output, values in enumerate(leaf_values):
                margins[output] += values.take(leaves[output])
        if self._owed:
            self._margins[number] = to_host(margins)
        weights = upload(self._weights[number]) if self._weights else None
        return Page(number, margins, upload(self._labels[number]), weights)

    def _predict(self, booster: xgboost.Booster, codes: Codes, margins: Floats | None) -> Array:
        device = self._rank_resources.device
        start = None if margins is None else device.upload(np.ascontiguousarray(margins))
        found = booster.inplace_predict(
            device.upload(codes), predict_type="margin", missing=self.missing, base_margin=start
        )
        return found.reshape(len(codes), -1)
