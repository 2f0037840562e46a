"""Building XGBoost's binned matrix from a feed, in the planned tier."""

import functools
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from daskgbm.planning.memory import Tuning
from daskgbm.streaming.codes import Coding
from daskgbm.streaming.device import Device
from daskgbm.streaming.feed import Feed, Rows, blank
from daskgbm.streaming.tape import Tape

Pass = Generator[Rows, None, None]
#: On the CPU this pass bins the values. The others only ask which of them are missing.
_BINNING_PASS = 1


def passes(device: str, tier: str) -> int:
    """How often XGBoost walks a feed to build a matrix on given bins, or the sampled tier to page it."""
    return 1 if tier == "sampled" else 3 if device == "cpu" and tier == "memory" else 2


def build_matrix(
    feed: Feed,
    ref: xgboost.DMatrix,
    max_bin: int,
    tuning: Tuning,
    cache: Path,
    progress: Callable[[int], None],
    *,
    read_once: bool = False,
) -> xgboost.DMatrix:
    """A collective call: every rank must make it, with the same tier. ``cache`` is a prefix for files.

    ``read_once`` is for a feed with no missing value, on the CPU, if `blanks_are_safe`.
    """
    paged, device = tuning.tier != "memory", feed.device

    def fed(rows: int) -> None:
        if tuning.tier == "disk":
            _require_room(cache, int(1.5 * rows * tuning.cache_row_bytes))
        progress(rows)

    # XGBoost takes the labels of a lone batch from its last pass.
    blanks = read_once and feed.batches > 1
    walks = (feed.blanks() if blanks and number != _BINNING_PASS else iter(feed) for number in itertools.count())
    types, options = feed.packing.feature_types, device.iterator_options(tuning)
    batches = _Batches(walks, types, fed, cache_prefix=str(cache) if paged else None, **options)
    build = xgboost.ExtMemQuantileDMatrix if paged else xgboost.QuantileDMatrix
    try:
        matrix = build(batches, ref=ref, max_bin=max_bin, enable_categorical=True, **device.matrix_options(tuning))
    finally:
        batches.reset()
    matrix.feature_types = types
    feed.facts.set_on(matrix)
    return matrix


def matrix_of_codes(
    codes: Tape, coding: Coding, missing: float, device: Device, check: Callable[[], None]
) -> xgboost.DMatrix:
    """A collective call. The matrix is in the device's memory, and has no labels."""

    def walk() -> Pass:
        pages = (codes[number] for number in range(len(codes)))
        yield from (Rows(device.upload(page), None, None) for page in pages if len(page))

    batches = _Batches(iter(walk, None), coding.types, lambda rows: check())
    matrix = xgboost.QuantileDMatrix(
        batches, ref=coding.reference, max_bin=coding.max_bin, missing=missing, enable_categorical=True
    )
    matrix.feature_types = coding.types
    return matrix


def blanks_are_safe(tier: str, folder: Path) -> bool:
    """Whether this XGBoost grows the same trees if only one pass has the values. Call it outside the communicator."""
    random, types = np.random.default_rng(0), ["float", "c"]
    values = random.integers(0, 8, (2, 32, 2)).astype(np.float32)
    real = [Rows(part, part[:, 0] * part[:, 1], 1 + part[:, 0]) for part in values]
    options: dict[str, Any] = {"enable_categorical": True, "nthread": 1}
    ref = xgboost.QuantileDMatrix(np.concatenate(values), feature_types=types, **options)
    paged = functools.partial(xgboost.ExtMemQuantileDMatrix, **options)
    build = paged if tier == "disk" else functools.partial(xgboost.QuantileDMatrix, **options)

    def model(other: list[Rows]) -> bytearray:
        walks = ((rows for rows in (real if n == _BINNING_PASS else other)) for n in itertools.count())
        cache = str(folder / "trial") if tier == "disk" else None
        matrix = build(_Batches(walks, types, lambda rows: None, cache_prefix=cache, on_host=False), ref=ref)
        return xgboost.train({"nthread": 1}, matrix, 1).save_raw()

    return model(real) == model([blank(32, 2)] * 2)


def _require_room(cache: Path, length: int) -> None:
    """Raise the OSError that the next page would meet: XGBoost aborts the process if its own write fails."""
    written = max((path.stat().st_size for path in cache.parent.glob(f"{cache.name}*")), default=0)
    if length and sys.platform == "linux":
        with tempfile.TemporaryFile(dir=cache.parent) as probe:
            os.posix_fallocate(probe.fileno(), written, length)


class _Batches(xgboost.DataIter):
    def __init__(self, walks: Iterator[Pass], types: list[str], progress: Callable[[int], None], **options: Any):
        super().__init__(**options)
        self._walks, self._types, self._progress = walks, types, progress
        self._pass: Pass | None = None

    def reset(self) -> None:
        if self._pass is not None:
            self._pass.close()
            self._pass = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._pass is None:
            self._pass = next(self._walks)
        rows = next(self._pass, None)
        if rows is None:
            return False
        input_data(data=rows.features, label=rows.label, weight=rows.weight, feature_types=self._types)
        self._progress(rows.features.shape[0])
        return True
