"""Building XGBoost's binned matrix from a feed, in the planned tier."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder
from daskgbm.planning.memory import TierConfig
from daskgbm.streaming.cache_space import CacheSpace
from daskgbm.streaming.loader import BatchLoader, EncodedBatch
from daskgbm.streaming.page_file import PageFile
from daskgbm.streaming.placeholders import Placeholder

Pass = Generator[EncodedBatch, None, None]
#: This pass bins the values. The others only ask which of them are missing.
_BINNING_PASS = 1


def count_passes(device: str, tier: str) -> int:
    """How often XGBoost walks a feed to build a matrix on given bins, or the sampled tier to page it."""
    return 1 if tier == "sampled" else 3 if device == "cpu" and tier == "memory" else 2


def build_matrix(
    loader: BatchLoader,
    ref: xgboost.DMatrix,
    max_bin: int,
    tier_config: TierConfig,
    cache: Path,
    progress: Callable[[int], None],
    placeholder: Placeholder | None = None,
    space: CacheSpace | None = None,
) -> xgboost.DMatrix:
    """Build a rank's matrix. This is a collective call: every rank must make it.

    ``cache`` is a prefix for files. With a ``placeholder``, the feed is read in only one of XGBoost's passes.
    ``space`` is for the ``disk`` tier.
    """
    if not loader.rows:
        # A paged matrix of no rows fails XGBoost's own check of its row length on a GPU. Both kinds of matrix make
        # the same collective calls, so the other ranks can page theirs.
        tier_config = replace(tier_config, tier="memory")
    if loader.device.name == "cpu" and loader.batches < 2:
        placeholder = None  # XGBoost takes the labels of a lone batch from its last pass, which here only counts.
    if loader.rows < 2:
        placeholder = None  # One row cannot be complete and have a missing value too.

    def walk(number: int) -> Pass:
        counts_only = number != _BINNING_PASS
        with closing(loader.placeholders(placeholder) if placeholder and counts_only else iter(loader)) as batches:
            for rows in batches:
                if space is not None and not counts_only:
                    space.make_room(cache, int(rows.features.shape[0] * tier_config.cache_row_bytes))
                yield rows
                del rows

    matrix = _construct(walk, loader.packing.feature_types, ref, max_bin, loader.device, tier_config, cache, progress)
    loader.facts.set_on(matrix)
    return matrix


def _construct(
    walk: Callable[[int], Pass],
    types: list[str],
    ref: xgboost.DMatrix,
    max_bin: int,
    device: Device,
    tier_config: TierConfig,
    cache: Path,
    progress: Callable[[int], None],
) -> xgboost.DMatrix:
    """``walk`` gives the batches of the pass with a given number."""
    paged = tier_config.tier != "memory"
    options = device.iterator_options(tier_config)
    batches = _Batches(
        map(walk, itertools.count()), types, progress, cache_prefix=str(cache) if paged else None, **options
    )
    build = xgboost.ExtMemQuantileDMatrix if paged else xgboost.QuantileDMatrix
    try:
        matrix = build(batches, ref=ref, max_bin=max_bin, enable_categorical=True, **device.matrix_options(tier_config))
    finally:
        batches.reset()
    matrix.feature_types = types
    return matrix


def build_matrix_from_codes(
    codes: PageFile, bin_encoder: BinEncoder, missing: float, device: Device, check: Callable[[], None]
) -> xgboost.DMatrix:
    """A collective call. The matrix is in the device's memory, and has no labels."""

    def walk() -> Pass:
        pages = (codes[number] for number in range(len(codes)))
        yield from (EncodedBatch(device.upload(page), None, None) for page in pages if len(page))

    batches = _Batches(iter(walk, None), bin_encoder.types, lambda rows: check())
    matrix = xgboost.QuantileDMatrix(
        batches, ref=bin_encoder.reference, max_bin=bin_encoder.max_bin, missing=missing, enable_categorical=True
    )
    matrix.feature_types = bin_encoder.types
    return matrix


def placeholder_is_safe(kind: Placeholder, device: Device, tier_config: TierConfig, folder: Path) -> bool:
    """Try whether this XGBoost grows the same trees if only one pass has the values.

    That rests on the order of its passes, which it does not document. Call this outside the communicator.
    """
    rows, types, max_bin = 32, ["float", "c"], 256
    values = np.random.default_rng(0).integers(0, 8, (2, rows, len(types))).astype(np.float32)
    labels, weights = values.prod(axis=2), 1 + values[:, :, 0]
    ref = xgboost.QuantileDMatrix(np.concatenate(values), feature_types=types, enable_categorical=True, nthread=1)
    if kind is Placeholder.FULL_ROWS:  # No row is complete, so that XGBoost would by itself choose sparse rows.
        values[:, ::2, 0] = values[:, 1::2, 1] = np.nan
    real = list(map(EncodedBatch, map(device.upload, values), labels, weights))
    placeholders = [EncodedBatch(kind.batch(device, rows, len(types), last=last), None, None) for last in (False, True)]

    def train(counted: list[EncodedBatch]) -> bytearray:
        def walk(number: int) -> Pass:
            yield from real if number == _BINNING_PASS else counted

        matrix = _construct(walk, types, ref, max_bin, device, tier_config, folder / "trial", lambda rows: None)
        return xgboost.train({"device": device.name, "nthread": 1}, matrix, 1).save_raw()

    expected = train(real)
    try:
        return train(placeholders) == expected
    except xgboost.core.XGBoostError:
        return False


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
