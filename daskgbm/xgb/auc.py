"""AUC and AUCPR over the rows of all ranks. XGBoost would report the mean of each rank's own.

The rows may be NumPy's or CuPy's. Only histograms, whose size does not depend on the rows, come to the host.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskgbm.array_module import Array, array_module, sum_by_index, to_host
from daskgbm.planning.memory import GPU_AUC_CHUNK_ROWS

Floats = NDArray[np.float32]
Sums = NDArray[np.float64]
#: Adds an array up over all ranks.
Total = Callable[[Sums], Sums]
#: Some rows' scores, how positive each is, and their weights.
Chunk = tuple[Floats, NDArray[Any], Floats | None]
#: Walks all of a rank's rows anew on each call.
Chunks = Callable[[], Iterable[Chunk]]

_HALF = 16
_CHUNK_ROWS = 2**18


def compute_aucs(scores: Floats, labels: Floats, weights: Floats | None, total: Total) -> dict[str, float]:
    """Both metrics as XGBoost defines them."""
    step = _CHUNK_ROWS if isinstance(scores, np.ndarray) else GPU_AUC_CHUNK_ROWS

    def chunked(own: Floats, positive: Callable[[slice], NDArray[Any]]) -> Chunks:
        cuts = [slice(start, start + step) for start in range(0, len(own), step)]
        return lambda: ((own[rows], positive(rows), None if weights is None else weights[rows]) for rows in cuts)

    if scores.ndim == 1:
        return compute_multiclass_aucs([chunked(scores, labels.__getitem__)], total)
    if labels.ndim == 1:
        return compute_multiclass_aucs([chunked(own, _is_class(labels, k)) for k, own in enumerate(scores.T)], total)
    # Several targets count alike.
    each = [_areas(chunked(own, labels[:, k].__getitem__), total) for k, own in enumerate(scores.T)]
    return dict(zip(("auc", "aucpr"), np.mean(each, axis=0).tolist(), strict=False))


def compute_multiclass_aucs(classes: Sequence[Chunks], total: Total) -> dict[str, float]:
    """Of several classes, each against the rest: only AUC weighs them by size."""
    aucs, aucprs, sizes = np.array([_areas(chunks, total) for chunks in classes]).T
    if len(classes) == 1:
        return {"auc": float(aucs[0]), "aucpr": float(aucprs[0])}
    # A class with no rows has no area, and no weight either.
    auc, aucpr = np.average(aucs[sizes > 0], weights=sizes[sizes > 0]), aucprs[sizes > 0].mean()
    return {"auc": float(auc), "aucpr": float(aucpr)}


def _is_class(labels: Floats, k: int) -> Callable[[slice], Floats]:
    return lambda rows: labels[rows] == k


def _areas(chunks: Chunks, total: Total) -> tuple[float, float, float]:
    """AUC, AUCPR and the weight of the positives."""
    negatives, positives = _histograms(chunks, total)[:, ::-1]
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


def _histograms(chunks: Chunks, total: Total) -> Sums:
    """The weight of the negatives and of the positives in bins of rising score.

    The high half of a score's bits picks a bucket, and each bucket is divided in proportion to its weight.
    Scores that crowd together are therefore told apart, down to the last bit if need be.
    """
    buckets = np.zeros(2**_HALF)
    for scores, _, weights in chunks():
        buckets += to_host(sum_by_index(ordered_bits(scores) >> _HALF, weights, 2**_HALF))
    buckets = total(buckets)
    used = np.flatnonzero(buckets)
    shifts, starts = np.full(2**_HALF, _HALF, np.uint32), np.zeros(2**_HALF, np.int64)
    shifts[used] = np.minimum(np.floor(np.log2(buckets.sum() / buckets[used])), _HALF)
    widths = 2**_HALF >> shifts[used].astype(np.int64)
    starts[used] = np.cumsum(widths) - widths

    bin_count = max(1, int(widths.sum()))
    counts: Array = None
    for scores, positive, weights in chunks():
        if counts is None:  # The first chunk shows where the rows are.
            arrays = array_module(scores)
            counts, starts, shifts = arrays.zeros((2, bin_count)), arrays.asarray(starts), arrays.asarray(shifts)
        keys = ordered_bits(scores)
        bucket = keys >> _HALF
        bins = starts[bucket] + ((keys & (2**_HALF - 1)) >> shifts[bucket])
        share, weight = positive.astype(np.float64), 1.0 if weights is None else weights
        counts[0] += sum_by_index(bins, (1 - share) * weight, bin_count)
        counts[1] += sum_by_index(bins, share * weight, bin_count)
    return total(np.zeros((2, bin_count)) if counts is None else to_host(counts))


def ordered_bits(scores: Floats) -> NDArray[np.uint32]:
    """The scores as integers in the same order."""
    bits = (scores + np.float32(0)).view(np.int32)  # Adding zero turns -0 into 0.
    return (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)
