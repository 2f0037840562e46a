"""Drawing a sample by gradient size, with weights that keep every sum unbiased.

A row's chance follows from its own gradient and from counts over all ranks, and its lot from the seed, the round and
its id. So the workers leave no trace in the sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskgbm.data.batches import OFFSET_BITS
from daskgbm.data.lots import draw
from daskgbm.streaming.tape import Tape
from daskgbm.training import group
from daskgbm.training.sampled.ledger import Ledger
from daskgbm.training.sampled.losses import Floats, Loss, Page

#: This part of the sample is spread evenly. Gradients change while a sample is in use, and it bounds the weights.
EVEN_SHARE = 0.2
#: Gradients are counted by the high bits of their size, which tell it to within 3%.
_SHIFT = 19
_SIZES = ((np.arange(0x7F800000 >> _SHIFT, dtype=np.uint32) << _SHIFT) + (1 << _SHIFT - 1)).view(np.float32)
_SIZES[0] = 0


@dataclass(frozen=True)
class Chances:
    floor: float
    slope: float

    @classmethod
    def giving(cls, fraction: float, counts: NDArray[np.float64]) -> "Chances":
        """Those that draw this fraction of rows whose gradients have these counts."""
        floor, low, high = EVEN_SHARE * fraction, -140.0, 140.0
        for _ in range(40):
            middle = (low + high) / 2
            enough = cls(floor, 2**middle).expected(counts) >= fraction * counts.sum()
            low, high = (low, middle) if enough else (middle, high)
        return cls(1, 0) if fraction >= 1 else cls(floor, 2**high)

    def of(self, sizes: Floats) -> NDArray[np.float64]:
        return np.minimum(self.floor + self.slope * sizes.astype(np.float64), 1)

    def expected(self, counts: NDArray[Any]) -> float:
        return float((counts * self.of(_SIZES)).sum())


class Sample(NamedTuple):
    """The codes are on a tape, since XGBoost walks them several times and keeps its own copy."""

    labels: Floats
    weights: Floats
    margins: Floats
    #: Less than was asked for if a rank had no room for its part.
    fraction: float


class Drawing:
    def __init__(self, ledger: Ledger, loss: Loss, splits: Mapping[int, int], room: int) -> None:
        """``splits`` has the rows of each of the ledger's splits, in order. It may draw ``room`` rows."""
        self._ledger, self._loss, self._room = ledger, loss, room
        self._page_starts, self._split_starts = np.cumsum([0, *ledger.page_rows]), np.cumsum([0, *splits.values()])
        self._shifts = (np.array(list(splits)) << OFFSET_BITS) - self._split_starts[:-1]

    def sample(self, fraction: float, iteration: int, codes: Tape) -> Sample:
        """A collective call."""
        chances, fraction = self._chances(fraction)
        salt = np.random.SeedSequence([self._loss.settings.seed % 2**64, iteration]).generate_state(1, np.uint64)

        def choose(page: Page) -> tuple[NDArray[np.intp], Floats, Floats, Floats]:
            own = chances.of(self._sizes(page))
            drawn = draw(self._ids(page.number) + salt) < own
            weights = drawn / own if page.weights is None else drawn * page.weights / own
            # XGBoost goes wrong on a rank with no rows, so each has its first one, if only with no weight.
            drawn[0] |= page.number == 0
            rows = np.flatnonzero(drawn)
            return rows, page.labels[rows], weights[rows].astype(np.float32), page.margins[:, rows].T

        codes.rewind()
        parts = []
        for (rows, *facts), (_, page) in zip(self._ledger.scan(choose), self._ledger.codes(), strict=True):
            codes.append(page.take(rows, axis=0))
            parts.append(facts)
        labels, weights, margins = map(np.concatenate, zip(*parts, strict=True))
        return Sample(labels, weights, margins, fraction)

    def _chances(self, fraction: float) -> tuple[Chances, float]:
        def count(page: Page) -> NDArray[np.intp]:
            return np.bincount(self._sizes(page).view(np.uint32) >> _SHIFT, minlength=len(_SIZES))

        own = sum(self._ledger.scan(count), np.zeros(len(_SIZES)))
        everyones = group.total(own)
        # The large gradients may all be on one rank, as when the files are sorted by label.
        while group.anyone((chances := Chances.giving(fraction, everyones)).expected(own) > self._room)[0]:
            fraction *= 0.9
        return chances, fraction

    def _sizes(self, page: Page) -> Floats:
        first = self._loss.gradients(page)[0]
        sizes: Floats = np.abs(first[0]) if len(first) == 1 else np.linalg.norm(first, axis=0)
        np.fmin(sizes, _SIZES[-1], out=sizes)
        return sizes

    def _ids(self, number: int) -> NDArray[np.uint64]:
        start, stop = self._page_starts[number : number + 2]
        shifts = np.repeat(self._shifts, np.diff(np.clip(self._split_starts, start, stop)))
        return np.asarray(np.arange(start, stop) + shifts, np.uint64)
