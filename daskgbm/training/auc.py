"""AUC and AUCPR over the rows of all ranks. XGBoost would report the mean of each rank's own."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Sums = NDArray[np.float64]
#: Adds an array up over all ranks.
Total = Callable[[Sums], Sums]

_HALF = 16
_CHUNK_ROWS = 2**18


def areas(scores: Floats, labels: Floats, weights: Floats | None, total: Total) -> dict[str, float]:
    """Both metrics as XGBoost defines them. Of several classes, each against the rest: only AUC weighs them by size."""
    if scores.ndim == 1:
        auc, aucpr, _ = _areas(scores, lambda rows: labels[rows], weights, total)
    elif labels.ndim == 2:  # Several targets count alike.
        each = [_areas(own, labels[:, k].__getitem__, weights, total) for k, own in enumerate(scores.T)]
        auc, aucpr, _ = np.mean(each, axis=0)
    else:
        each = [_areas(scores[:, k], _is_class(labels, k), weights, total) for k in range(scores.shape[1])]
        aucs, aucprs, sizes = np.array(each).T
        # A class with no rows has no area, and no weight either.
        auc, aucpr = np.average(aucs[sizes > 0], weights=sizes[sizes > 0]), aucprs[sizes > 0].mean()
    return {"auc": float(auc), "aucpr": float(aucpr)}


def _is_class(labels: Floats, k: int) -> Callable[[slice], Floats]:
    return lambda rows: labels[rows] == k


def _areas(
    scores: Floats, positive: Callable[[slice], Floats], weights: Floats | None, total: Total
) -> tuple[float, float, float]:
    """AUC, AUCPR and the weight of the positives."""
    negatives, positives = _histograms(scores, positive, weights, total)[:, ::-1]
    if not positives.sum() or not negatives.sum():
        return np.nan, np.nan, positives.sum()
    false_before, true_before = np.cumsum(negatives) - negatives, np.cumsum(positives) - positives
    auc = (negatives * (true_before + positives / 2)).sum() / (positives.sum() * negatives.sum())

    # Between two thresholds false positives grow in step with true ones (Davis and Goadrich, 2006).
    steps = positives > 0
    gain, true_before, false_before = positives[steps], true_before[steps], false_before[steps]
    slope = 1 + negatives[steps] / gain
    called = true_before + false_before
    growth = np.log1p(np.divide(slope * gain, called, out=np.zeros_like(gain), where=called > 0))
    aucpr = ((gain - (called / slope - true_before) * growth) / slope).sum() / positives.sum()
    return auc, aucpr, positives.sum()


def _histograms(scores: Floats, positive: Callable[[slice], Floats], weights: Floats | None, total: Total) -> Sums:
    """The weight of the negatives and of the positives in bins of rising score.

    The high half of a score's bits picks a bucket, and each bucket is divided in proportion to its weight.
    Scores that crowd together are therefore told apart, down to the last bit if need be.
    """
    buckets = np.zeros(2**_HALF)
    for rows, keys in _keys(scores):
        buckets += np.bincount(keys >> _HALF, None if weights is None else weights[rows], 2**_HALF)
    buckets = total(buckets)
    used = np.flatnonzero(buckets)
    shifts, starts = np.full(2**_HALF, _HALF, np.uint32), np.zeros(2**_HALF, np.int64)
    shifts[used] = np.minimum(np.floor(np.log2(buckets.sum() / buckets[used])), _HALF)
    widths = 2**_HALF >> shifts[used].astype(np.int64)
    starts[used] = np.cumsum(widths) - widths

    counts = np.zeros((2, max(1, widths.sum())))
    for rows, keys in _keys(scores):
        bucket = keys >> _HALF
        bins = starts[bucket] + ((keys & (2**_HALF - 1)) >> shifts[bucket])
        share, weight = positive(rows).astype(np.float64), 1.0 if weights is None else weights[rows]
        counts[0] += np.bincount(bins, (1 - share) * weight, counts.shape[1])
        counts[1] += np.bincount(bins, share * weight, counts.shape[1])
    return total(counts)


def _keys(scores: Floats) -> Iterator[tuple[slice, NDArray[np.uint32]]]:
    """The scores as integers in the same order, a chunk at a time."""
    for start in range(0, len(scores), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        bits = (scores[rows] + np.float32(0)).view(np.int32)  # Adding zero turns -0 into 0.
        yield rows, (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)
