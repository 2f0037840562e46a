"""AUC and AUCPR over the rows of all ranks. XGBoost would report the mean of the ranks' values, which is not the same.

Each rank counts its negatives and positives in a histogram of the scores, and the ranks add their histograms up. The
rows may be in NumPy or CuPy arrays. Only the histograms, whose size does not depend on the rows, come to the host.

This module computes all of `daskgbm.xgb.metrics.GLOBAL_METRICS`, for training and for `evaluate`. To add one, give
`_BinaryMetrics` a field of its name, compute the field in `_compute_binary_metrics`, and say in
`compute_multiclass_aucs` how the classes are averaged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskgbm.array_module import Array, array_module, sum_by_index, to_host
from daskgbm.planning.usage.memory import CPU_AUC_CHUNK_ROWS, GPU_AUC_CHUNK_ROWS
from daskgbm.xgb.metrics import GLOBAL_METRICS

Floats = NDArray[np.float32]
Sums = NDArray[np.float64]
#: A function that adds an array up over all ranks.
AllreduceSum = Callable[[Sums], Sums]
#: Some rows' scores, how positive each row is (from 0 to 1), and the rows' weights.
Chunk = tuple[Floats, NDArray[Any], Floats | None]
#: A function that starts a new pass over all of a rank's rows on each call.
Chunks = Callable[[], Iterable[Chunk]]

#: The high 16 bits of a score choose its bucket, and the low 16 bits choose its bin within the bucket.
_LOW_BITS = 16
_BUCKET_COUNT = 2 ** (32 - _LOW_BITS)


class _BinaryMetrics(NamedTuple):
    """The metrics of one class against the rest. They are NaN unless there are both positives and negatives."""

    auc: float
    aucpr: float
    positive_weight: float

    def to_dict(self) -> dict[str, float]:
        return {name: float(getattr(self, name)) for name in GLOBAL_METRICS}


def compute_aucs(scores: Floats, labels: Floats, weights: Floats | None, allreduce: AllreduceSum) -> dict[str, float]:
    """Return AUC and AUCPR as XGBoost defines them, for one target, several classes or several targets."""
    if scores.ndim == 1:
        return _compute_binary_metrics(_split_into_chunks(scores, labels, weights), allreduce).to_dict()

    if labels.ndim == 1:
        classes = [
            _split_into_chunks(class_scores, labels, weights, positive_class=class_index)
            for class_index, class_scores in enumerate(scores.T)
        ]
        return compute_multiclass_aucs(classes, allreduce)

    # All targets have the same weight in the mean.
    targets = [
        _compute_binary_metrics(_split_into_chunks(target_scores, labels[:, target], weights), allreduce)
        for target, target_scores in enumerate(scores.T)
    ]
    return _BinaryMetrics(*np.mean(targets, axis=0)).to_dict()


def compute_multiclass_aucs(classes: Sequence[Chunks], allreduce: AllreduceSum) -> dict[str, float]:
    """Return the mean metrics of each class against the rest. AUC weights the classes by size, and AUCPR does not."""
    by_class = [_compute_binary_metrics(chunks, allreduce) for chunks in classes]
    if len(by_class) == 1:
        return by_class[0].to_dict()

    # A class with no rows has no curve, so it is left out.
    present = [metrics for metrics in by_class if metrics.positive_weight > 0]
    sizes = [metrics.positive_weight for metrics in present]
    return {
        "auc": float(np.average([metrics.auc for metrics in present], weights=sizes)),
        "aucpr": float(np.mean([metrics.aucpr for metrics in present])),
    }


def ordered_bits(scores: Floats) -> NDArray[np.uint32]:
    """Return the bits of each score as an unsigned integer, such that the integers sort as the scores do."""
    bits = (scores + np.float32(0)).view(np.int32)  # Adding zero turns -0 into 0.
    return (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)


def _split_into_chunks(
    scores: Floats, labels: Floats, weights: Floats | None, positive_class: int | None = None
) -> Chunks:
    """Return the rows in chunks, which bound the temporary arrays. Without ``positive_class``, labels are binary."""
    chunk_rows = CPU_AUC_CHUNK_ROWS if isinstance(scores, np.ndarray) else GPU_AUC_CHUNK_ROWS

    def iter_chunks() -> Iterator[Chunk]:
        for start in range(0, len(scores), chunk_rows):
            rows = slice(start, start + chunk_rows)
            positive = labels[rows] if positive_class is None else labels[rows] == positive_class
            yield scores[rows], positive, None if weights is None else weights[rows]

    return iter_chunks


def _compute_binary_metrics(chunks: Chunks, allreduce: AllreduceSum) -> _BinaryMetrics:
    # The curves start at the highest score.
    negatives, positives = _build_histograms(chunks, allreduce)[:, ::-1]
    if not positives.sum() or not negatives.sum():
        return _BinaryMetrics(auc=np.nan, aucpr=np.nan, positive_weight=positives.sum())

    return _BinaryMetrics(
        auc=_area_under_roc(negatives, positives),
        aucpr=_area_under_precision_recall(negatives, positives),
        positive_weight=positives.sum(),
    )


def _area_under_roc(negatives: Sums, positives: Sums) -> float:
    true_positives_before = np.cumsum(positives) - positives
    return float((negatives * (true_positives_before + positives / 2)).sum() / (positives.sum() * negatives.sum()))


def _area_under_precision_recall(negatives: Sums, positives: Sums) -> float:
    """Integrate precision, with false positives growing in step with true ones in a bin (Davis and Goadrich, 2006)."""
    raises_recall = positives > 0
    gain = positives[raises_recall]
    true_before = (np.cumsum(positives) - positives)[raises_recall]
    false_before = (np.cumsum(negatives) - negatives)[raises_recall]
    predicted_before = true_before + false_before

    slope = 1 + negatives[raises_recall] / gain
    growth = np.divide(slope * gain, predicted_before, out=np.zeros_like(gain), where=predicted_before > 0)
    areas = (gain - (predicted_before / slope - true_before) * np.log1p(growth)) / slope
    return float(areas.sum() / positives.sum())


def _build_histograms(chunks: Chunks, allreduce: AllreduceSum) -> Sums:
    """Return two rows, with the weight of all ranks' negatives and of their positives, in bins of rising score."""
    first_bins, shifts, bin_count = _divide_buckets(chunks, allreduce)

    histograms: Array = None
    for scores, positive, weights in chunks():
        if histograms is None:  # The first chunk shows which device the rows are on.
            arrays = array_module(scores)
            histograms = arrays.zeros((2, bin_count))
            first_bins = arrays.asarray(first_bins)
            shifts = arrays.asarray(shifts)

        keys = ordered_bits(scores)
        buckets = keys >> _LOW_BITS
        bins = first_bins[buckets] + ((keys & (2**_LOW_BITS - 1)) >> shifts[buckets])
        positive_share = positive.astype(np.float64)
        row_weights = 1.0 if weights is None else weights
        histograms[0] += sum_by_index(bins, (1 - positive_share) * row_weights, bin_count)
        histograms[1] += sum_by_index(bins, positive_share * row_weights, bin_count)

    return allreduce(np.zeros((2, bin_count)) if histograms is None else to_host(histograms))


def _divide_buckets(chunks: Chunks, allreduce: AllreduceSum) -> tuple[NDArray[np.int64], NDArray[np.uint32], int]:
    """Return each bucket's first bin, how many low bits of a score each bucket ignores, and the number of bins.

    Each bucket gets bins in proportion to its weight. Scores that crowd together are therefore told apart, down to the
    last bit if necessary.
    """
    bucket_weights = np.zeros(_BUCKET_COUNT)
    for scores, _, weights in chunks():
        bucket_weights += to_host(sum_by_index(ordered_bits(scores) >> _LOW_BITS, weights, _BUCKET_COUNT))
    bucket_weights = allreduce(bucket_weights)
    used = np.flatnonzero(bucket_weights)

    shifts = np.full(_BUCKET_COUNT, _LOW_BITS, np.uint32)
    shifts[used] = np.minimum(np.floor(np.log2(bucket_weights.sum() / bucket_weights[used])), _LOW_BITS)
    bins_per_bucket = 2**_LOW_BITS >> shifts[used].astype(np.int64)

    first_bins = np.zeros(_BUCKET_COUNT, np.int64)
    first_bins[used] = np.cumsum(bins_per_bucket) - bins_per_bucket
    return first_bins, shifts, max(1, int(bins_per_bucket.sum()))
