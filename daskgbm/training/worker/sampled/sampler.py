"""Drawing a sample by gradient size, with weights that keep every sum unbiased.

A row's chance follows from its own gradient and from counts over all ranks, and its lot from the seed, the round and
its id. So the workers leave no trace in the sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskgbm.array_module import Array, array_module, sum_by_index, to_host
from daskgbm.data.batches import OFFSET_BITS
from daskgbm.data.core.hashing import hash_uniform
from daskgbm.streaming.page_file import PageFile
from daskgbm.training.worker.sampled.page_store import PageStore
from daskgbm.xgb import collective
from daskgbm.xgb.gradients import Floats, Loss, Page

#: This part of the sample is spread evenly. Gradients change while a sample is in use, and it bounds the weights.
EVEN_SHARE = 0.2
#: Gradients are counted by the high bits of their size, which tell it to within 3%.
_SHIFT = 19
_SIZES = ((np.arange(0x7F800000 >> _SHIFT, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32)
_SIZES[0] = 0


@dataclass(frozen=True)
class InclusionProbabilities:
    floor: float
    slope: float

    @classmethod
    def giving(cls, fraction: float, counts: NDArray[np.float64]) -> "InclusionProbabilities":
        """Those that draw this fraction of rows whose gradients have these counts."""
        floor, low, high = EVEN_SHARE * fraction, -140.0, 140.0
        for _ in range(40):
            middle = (low + high) / 2
            enough = cls(floor, 2**middle).expected(counts) >= fraction * counts.sum()
            low, high = (low, middle) if enough else (middle, high)
        return cls(1, 0) if fraction >= 1 else cls(floor, 2**high)

    def of(self, sizes: Array) -> Array:
        return array_module(sizes).minimum(self.floor + self.slope * sizes.astype(np.float64), 1)

    def expected(self, counts: NDArray[Any]) -> float:
        return float((counts * self.of(_SIZES)).sum())


class DrawnSample(NamedTuple):
    """The codes are on a tape, since XGBoost walks them several times and keeps its own copy."""

    labels: Floats
    weights: Floats
    margins: Floats
    #: Less than was asked for if a rank had no room for its part.
    fraction: float


class GradientSampler:
    def __init__(self, page_store: PageStore, loss: Loss, splits: Mapping[int, int], room: int) -> None:
        """``splits`` has the rows of each of the ledger's splits, in order. It may draw ``room`` rows."""
        self._page_store, self._loss, self._room = page_store, loss, room
        self._page_starts, self._split_starts = np.cumsum([0, *page_store.page_rows]), np.cumsum([0, *splits.values()])
        #: What turns a row's position on this rank into its id, for each split.
        self._shifts = (np.array(list(splits)) << OFFSET_BITS) - self._split_starts[:-1]

    def sample(self, fraction: float, iteration: int, codes: PageFile) -> DrawnSample:
        """A collective call."""
        chances, fraction = self._chances(fraction)
        salt = np.random.SeedSequence([self._loss.params.seed % 2**64, iteration]).generate_state(1, np.uint64)

        def choose(page: Page) -> list[NDArray[Any]]:
            """Return the positions, labels, weights and margins of the drawn rows. Only these leave the device."""
            arrays = array_module(page.labels)
            row_chances = chances.of(self._sizes(page))
            drawn = hash_uniform(self._ids(page.number, arrays) + salt[0]) < row_chances
            weights = drawn / row_chances if page.weights is None else drawn * page.weights / row_chances
            if page.number == 0:
                # XGBoost goes wrong on a rank with no rows, so each has its first one, if only with no weight.
                drawn[0] = True
            rows = arrays.flatnonzero(drawn)
            facts = (rows, page.labels[rows], weights[rows].astype(np.float32), page.margins[:, rows].T)
            return list(map(to_host, facts))

        codes.rewind()
        parts = []
        for (rows, *facts), (_, page) in zip(self._page_store.scan(choose), self._page_store.codes(), strict=True):
            codes.append(page.take(rows, axis=0))
            parts.append(facts)
        labels, weights, margins = map(np.concatenate, zip(*parts, strict=True))
        return DrawnSample(labels, weights, margins, fraction)

    def _chances(self, fraction: float) -> tuple[InclusionProbabilities, float]:
        def count(page: Page) -> NDArray[np.float64]:
            return to_host(sum_by_index(self._sizes(page).view(np.uint32) >> _SHIFT, None, len(_SIZES)))

        own = sum(self._page_store.scan(count), np.zeros(len(_SIZES)))
        everyones = collective.allreduce_sum(own)
        # The large gradients may all be on one rank, as when the files are sorted by label.
        while collective.allreduce_any(
            (chances := InclusionProbabilities.giving(fraction, everyones)).expected(own) > self._room
        )[0]:
            fraction *= 0.9
        return chances, fraction

    def _sizes(self, page: Page) -> Array:
        first = self._loss.gradients(page)[0]
        arrays = array_module(first)
        sizes = abs(first[0]) if len(first) == 1 else arrays.sqrt((first * first).sum(axis=0))
        return arrays.fmin(sizes, _SIZES[-1], out=sizes)

    def _ids(self, number: int, arrays: Any) -> Array:
        """Return the ids of a page's rows, which are consecutive within each split."""
        start, stop = self._page_starts[number : number + 2]
        edges = np.clip(self._split_starts, start, stop)
        runs = [
            arrays.arange(int(edges[split + 1] - edges[split]), dtype=np.uint64)
            + np.uint64(edges[split] + self._shifts[split])
            for split in np.flatnonzero(np.diff(edges))
        ]
        return arrays.concatenate(runs)
