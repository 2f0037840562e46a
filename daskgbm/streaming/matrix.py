"""Building XGBoost's binned matrix from a feed, in the planned tier."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import xgboost

from daskgbm.planning.memory import Tuning
from daskgbm.streaming.feed import Feed, Rows


def passes(device: str, tier: str) -> int:
    """How often XGBoost walks a feed to build a matrix on given bins."""
    return 3 if device == "cpu" and tier == "memory" else 2


def build_matrix(
    feed: Feed,
    ref: xgboost.DMatrix,
    max_bin: int,
    tuning: Tuning,
    cache: Path,
    progress: Callable[[int], None],
) -> xgboost.DMatrix:
    """A collective call: every rank must make it, with the same tier. ``cache`` is a prefix for files."""
    paged, device = tuning.tier != "memory", feed.device

    def fed(rows: int) -> None:
        if tuning.tier == "disk":
            _require_room(cache, int(1.5 * rows * tuning.cache_row_bytes))
        progress(rows)

    batches = _Batches(feed, fed, cache_prefix=str(cache) if paged else None, **device.iterator_options(tuning))
    build = xgboost.ExtMemQuantileDMatrix if paged else xgboost.QuantileDMatrix
    try:
        matrix = build(batches, ref=ref, max_bin=max_bin, enable_categorical=True, **device.matrix_options(tuning))
    finally:
        batches.reset()
    matrix.feature_types = feed.layout.feature_types
    return matrix


def _require_room(cache: Path, length: int) -> None:
    """Raise the OSError that the next page would meet: XGBoost aborts the process if its own write fails."""
    written = max((path.stat().st_size for path in cache.parent.glob(f"{cache.name}*")), default=0)
    if length and sys.platform == "linux":
        with tempfile.TemporaryFile(dir=cache.parent) as probe:
            os.posix_fallocate(probe.fileno(), written, length)


class _Batches(xgboost.DataIter):
    def __init__(self, feed: Feed, progress: Callable[[int], None], **options: Any) -> None:
        super().__init__(**options)
        self._feed, self._progress = feed, progress
        self._pass: Generator[Rows, None, None] | None = None

    def reset(self) -> None:
        if self._pass is not None:
            self._pass.close()
            self._pass = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._pass is None:
            self._pass = iter(self._feed)
        rows = next(self._pass, None)
        if rows is None:
            return False
        types = self._feed.layout.feature_types
        input_data(data=rows.features, label=rows.label, weight=rows.weight, feature_types=types)
        self._progress(len(rows.label))
        return True
