"""Drawing a sample that favors rows with large gradients, with weights that keep every sum unbiased.

A row's probability follows from its own gradient and from a histogram of all ranks' gradients. Its random number
follows from the seed, the round and its row id. So the sample does not depend on how the workers share the rows.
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

#: This share of the sample is drawn uniformly. That bounds the weights, and it covers the rows whose gradients grow
#: while the sample is in use.
EVEN_SHARE = 0.2
#: The fraction shrinks by this factor until every rank has room for its part of the sample.
_SHRINK_FACTOR = 0.9

#: The slope of the probabilities is found by bisecting its base-2 logarithm, over about the range of float32.
_MAX_LOG_SLOPE = 140.0
_BISECTION_STEPS = 40

#: A gradient's bin in the histogram is its norm's float32 bits without this many low bits, which is right to 3%.
_DROPPED_BITS = 19
_FLOAT32_INFINITY_BITS = 0x7F800000


def _compute_bin_centers() -> Floats:
    """Return the norm in the middle of each bin of the histogram. The first bin stands for zero."""
    bins = np.arange(_FLOAT32_INFINITY_BITS >> _DROPPED_BITS, dtype=np.uint32)
    centers = ((bins << _DROPPED_BITS) + (1 << (_DROPPED_BITS - 1))).view(np.float32)
    centers[0] = 0
    return centers


_BIN_CENTERS = _compute_bin_centers()


@dataclass(frozen=True)
class InclusionProbabilities:
    """The probability that a row is drawn, as ``min(floor + slope * norm, 1)`` of the norm of its gradient."""

    floor: float
    slope: float

    @classmethod
    def for_fraction(cls, fraction: float, histogram: NDArray[np.float64]) -> "InclusionProbabilities":
        """Return the probabilities that are expected to draw this fraction of the histogram's rows."""
        if fraction >= 1:
            return cls(floor=1, slope=0)

        floor = EVEN_SHARE * fraction
        low, high = -_MAX_LOG_SLOPE, _MAX_LOG_SLOPE
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            if cls(floor, 2**middle).estimate_rows(histogram) >= fraction * histogram.sum():
                high = middle
            else:
                low = middle
        return cls(floor, 2**high)

    def evaluate(self, norms: Array) -> Array:
        return array_module(norms).minimum(self.floor + self.slope * norms.astype(np.float64), 1)

    def estimate_rows(self, histogram: NDArray[np.float64]) -> float:
        """Return how many of the histogram's rows are expected to be drawn."""
        return float((histogram * self.evaluate(_BIN_CENTERS)).sum())


class DrawnSample(NamedTuple):
    """One rank's part of a sample, without its bin codes."""

    labels: Floats
    #: Each row's own weight, divided by its probability.
    weights: Floats
    #: The shape is (rows, outputs).
    margins: Floats
    #: This is less than the requested fraction if some rank had no room for its part.
    fraction: float


class _PageSample(NamedTuple):
    """The rows that are drawn from one page, on the host."""

    #: The rows' positions within the page.
    positions: NDArray[np.intp]
    labels: Floats
    weights: Floats
    margins: Floats


class GradientSampler:
    """Draws one rank's part of each sample from the training set's page store. It lives on a worker for one attempt."""

    def __init__(self, page_store: PageStore, loss: Loss, split_rows: Mapping[int, int], max_rows: int) -> None:
        """Create a sampler that is expected to draw at most ``max_rows`` rows.

        ``split_rows`` has the number of rows of each split by split index, in the order of the page store.
        """
        self._page_store = page_store
        self._loss = loss
        self._max_rows = max_rows
        self._page_starts = np.cumsum([0, *page_store.page_rows])
        self._split_starts = np.cumsum([0, *split_rows.values()])
        #: For each split, the number that turns a row's position on this rank into its row id.
        self._id_offsets = (np.array(list(split_rows)) << OFFSET_BITS) - self._split_starts[:-1]

    def sample(self, fraction: float, iteration: int, codes: PageFile) -> DrawnSample:
        """Draw the sample for a round, and write its bin codes to ``codes``. This is a collective call.

        The codes go to a file, because XGBoost passes over them several times and then keeps its own copy.
        """
        probabilities, fraction = self._choose_probabilities(fraction)
        (salt,) = np.random.SeedSequence([self._loss.params.seed % 2**64, iteration]).generate_state(1, np.uint64)
        page_samples = self._page_store.scan(lambda page: self._sample_page(page, probabilities, salt))

        codes.clear()
        labels, weights, margins = [], [], []
        for page_sample, page_codes in zip(page_samples, self._page_store.iter_codes(), strict=True):
            codes.append(page_codes.take(page_sample.positions, axis=0))
            labels.append(page_sample.labels)
            weights.append(page_sample.weights)
            margins.append(page_sample.margins)
        return DrawnSample(np.concatenate(labels), np.concatenate(weights), np.concatenate(margins), fraction)

    def _choose_probabilities(self, fraction: float) -> tuple[InclusionProbabilities, float]:
        """Return probabilities for which every rank has room, and the fraction of all rows that they draw."""

        def count_page(page: Page) -> NDArray[np.float64]:
            bins = self._compute_gradient_norms(page).view(np.uint32) >> _DROPPED_BITS
            return to_host(sum_by_index(bins, None, len(_BIN_CENTERS)))

        rank_histogram = sum(self._page_store.scan(count_page), np.zeros(len(_BIN_CENTERS)))
        global_histogram = collective.allreduce_sum(rank_histogram)

        # The large gradients may all be on one rank, as when the files are sorted by label.
        while True:
            probabilities = InclusionProbabilities.for_fraction(fraction, global_histogram)
            (overflows,) = collective.allreduce_any(probabilities.estimate_rows(rank_histogram) > self._max_rows)
            if not overflows:
                return probabilities, fraction
            fraction *= _SHRINK_FACTOR

    def _sample_page(self, page: Page, probabilities: InclusionProbabilities, salt: np.uint64) -> _PageSample:
        """Draw rows from a page. Only the drawn rows leave the device."""
        arrays = array_module(page.labels)
        row_probabilities = probabilities.evaluate(self._compute_gradient_norms(page))
        is_drawn = hash_uniform(self._compute_row_ids(page.number, arrays) + salt) < row_probabilities
        drawn_weights = is_drawn if page.weights is None else is_drawn * page.weights
        weights = drawn_weights / row_probabilities

        if page.number == 0:
            # XGBoost goes wrong on a rank with no rows. So each rank keeps its first row, with no weight if not drawn.
            is_drawn[0] = True

        positions = arrays.flatnonzero(is_drawn)
        return _PageSample(
            positions=to_host(positions),
            labels=to_host(page.labels[positions]),
            weights=to_host(weights[positions].astype(np.float32)),
            margins=to_host(page.margins[:, positions].T),
        )

    def _compute_gradient_norms(self, page: Page) -> Array:
        """Return the norm of each row's gradient over the outputs. Infinity and NaN count as the last bin's norm."""
        grad = self._loss.compute_derivatives(page).grad
        arrays = array_module(grad)
        norms = abs(grad[0]) if len(grad) == 1 else arrays.sqrt((grad * grad).sum(axis=0))
        return arrays.fmin(norms, _BIN_CENTERS[-1], out=norms)

    def _compute_row_ids(self, page_number: int, arrays: Any) -> Array:
        """Return the ids of a page's rows, which are consecutive within each split."""
        page_start, page_stop = self._page_starts[page_number : page_number + 2]
        edges = np.clip(self._split_starts, page_start, page_stop)

        runs = []
        for split in np.flatnonzero(np.diff(edges)):
            first_id = np.uint64(edges[split] + self._id_offsets[split])
            runs.append(arrays.arange(int(edges[split + 1] - edges[split]), dtype=np.uint64) + first_id)
        return arrays.concatenate(runs)
