"""Building XGBoost's binned matrix from a loader's batches, in the planned tier."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from daskgbm.devices.cpu import Device
from daskgbm.encoding.bin_codes import BinEncoder, CodeFormat
from daskgbm.planning.tier_config import TierConfig
from daskgbm.streaming.cache_space import CacheSpace
from daskgbm.streaming.dense_csr import DenseToCsr
from daskgbm.streaming.loader import BatchLoader, EncodedBatch
from daskgbm.streaming.page_file import PageFile
from daskgbm.streaming.placeholders import Placeholder

#: The batches of one of XGBoost's passes over the data.
Pass = Generator[EncodedBatch, None, None]
#: A function that starts the pass with a given number. The first pass has the number 0.
StartPass = Callable[[int], Pass]

#: The number of the pass in which XGBoost bins the values. The other passes only count the missing values.
_BINNING_PASS = 1


def count_passes(device: str, tier: str) -> int:
    """Return how many passes over a loader it takes to build a matrix on known bins, or to fill a page store."""
    if tier == "sampled":
        return 1
    return 3 if device == "cpu" and tier == "memory" else 2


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

    Args:
        loader: The rank's rows.
        ref: The matrix whose bin edges are used.
        max_bin: The ``max_bin`` with which ``ref`` was built.
        tier_config: Where the matrix is kept.
        cache: The prefix of XGBoost's cache files.
        progress: It is called with the number of rows of each batch, in every pass.
        placeholder: What replaces the data in the counting passes, so that the data is read only once.
        space: The disk space that is reserved for the cache, in the ``disk`` tier.
    """
    if not loader.rows:
        # A paged matrix of no rows fails XGBoost's own check of its row length on a GPU. Both kinds of matrix make
        # the same collective calls, so the other ranks can page theirs.
        tier_config = replace(tier_config, tier="memory")
    # XGBoost takes the labels of a lone batch from its last pass, so every pass gets that batch, which is read once.
    lone_batch = list(loader) if loader.device.name == "cpu" and loader.batch_count < 2 else None
    if loader.rows < 2:
        placeholder = None  # One row cannot be complete and have a missing value too.

    def start_pass(number: int) -> Pass:
        is_binning = number == _BINNING_PASS
        if lone_batch is not None:
            batches = (batch for batch in lone_batch)
        else:
            batches = iter(loader) if is_binning or placeholder is None else loader.iter_placeholders(placeholder)
        with closing(batches):
            for batch in batches:
                if is_binning and space is not None:
                    space.make_room(cache, int(batch.features.shape[0] * tier_config.cache_row_bytes))
                yield batch
                del batch  # The batch is freed before the next one is made.

    matrix = _construct_matrix(
        start_pass,
        feature_types=loader.packing.feature_types,
        ref=ref,
        max_bin=max_bin,
        device=loader.device,
        tier_config=tier_config,
        cache=cache,
        progress=progress,
    )
    loader.meta_info.set_on(matrix)
    return matrix


def build_matrix_from_codes(
    codes: PageFile,
    bin_encoder: BinEncoder,
    *,
    code_format: CodeFormat,
    device: Device,
    check_canceled: Callable[[], None],
) -> xgboost.DMatrix:
    """Build a matrix without labels in the device's memory, from pages of bin codes. This is a collective call.

    ``check_canceled`` is called after each page.
    """

    def start_pass(number: int) -> Pass:
        for page_number in range(len(codes)):
            page = codes[page_number]
            if len(page):
                yield EncodedBatch(code_format.to_xgboost(device.upload(page)), None, None)

    iterator = _BatchIterator(start_pass, bin_encoder.types, lambda rows: check_canceled())
    matrix = xgboost.QuantileDMatrix(
        iterator,
        ref=bin_encoder.reference,
        max_bin=bin_encoder.max_bin,
        missing=code_format.xgboost_missing,
        enable_categorical=True,
    )
    matrix.feature_types = bin_encoder.types
    return matrix


def placeholder_is_safe(kind: Placeholder, device: Device, tier_config: TierConfig, folder: Path) -> bool:
    """Return whether the installed XGBoost grows the same tree on a tiny table with placeholders as without them.

    Placeholders rely on the order of XGBoost's passes, which is not documented. Call this outside the communicator.
    """
    batch_rows = 32
    feature_types = ["float", "c"]
    width = len(feature_types)

    values = np.random.default_rng(0).integers(0, 8, (2, batch_rows, width)).astype(np.float32)
    labels = values.prod(axis=2)
    weights = 1 + values[:, :, 0]
    ref = xgboost.QuantileDMatrix(
        np.concatenate(values), feature_types=feature_types, enable_categorical=True, nthread=1
    )
    if kind is Placeholder.FULL_ROWS:
        # No row is complete, so that XGBoost would by itself choose sparse rows.
        values[:, ::2, 0] = np.nan
        values[:, 1::2, 1] = np.nan

    real_batches = list(map(EncodedBatch, map(device.upload, values), labels, weights))
    placeholder_batches = [
        EncodedBatch(kind.make_batch(device, batch_rows, width, last=last), None, None) for last in (False, True)
    ]

    def train_one_round(counting_batches: list[EncodedBatch]) -> bytearray:
        def start_pass(number: int) -> Pass:
            yield from real_batches if number == _BINNING_PASS else counting_batches

        matrix = _construct_matrix(
            start_pass,
            feature_types=feature_types,
            ref=ref,
            max_bin=256,
            device=device,
            tier_config=tier_config,
            cache=folder / "trial",
            progress=lambda rows: None,
        )
        return xgboost.train({"device": device.name, "nthread": 1}, matrix, 1).save_raw()

    expected_model = train_one_round(real_batches)
    try:
        return train_one_round(placeholder_batches) == expected_model
    except xgboost.core.XGBoostError:
        return False


def _construct_matrix(
    start_pass: StartPass,
    *,
    feature_types: list[str],
    ref: xgboost.DMatrix,
    max_bin: int,
    device: Device,
    tier_config: TierConfig,
    cache: Path,
    progress: Callable[[int], None],
) -> xgboost.DMatrix:
    is_paged = tier_config.tier != "memory"
    cache_prefix = str(cache) if is_paged else None
    iterator = _BatchIterator(
        start_pass, feature_types, progress, cache_prefix=cache_prefix, **device.iterator_options(tier_config)
    )

    matrix_class = xgboost.ExtMemQuantileDMatrix if is_paged else xgboost.QuantileDMatrix
    try:
        matrix = matrix_class(
            iterator, ref=ref, max_bin=max_bin, enable_categorical=True, **device.matrix_options(tier_config)
        )
    finally:
        iterator.reset()  # This ends the threads of a pass that an error has interrupted.
    matrix.feature_types = feature_types
    return matrix


class _BatchIterator(xgboost.DataIter):
    """Feeds the batches of one matrix to XGBoost on a worker, and numbers XGBoost's passes."""

    def __init__(
        self, start_pass: StartPass, feature_types: list[str], progress: Callable[[int], None], **options: Any
    ) -> None:
        super().__init__(**options)
        self._start_pass = start_pass
        self._feature_types = feature_types
        self._progress = progress
        self._passes_started = 0
        self._current_pass: Pass | None = None
        #: This is set during the binning pass. The other passes gain nothing from CSR.
        self._to_csr: DenseToCsr | None = None

    def reset(self) -> None:
        self._to_csr = None
        if self._current_pass is not None:
            self._current_pass.close()
            self._current_pass = None

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._current_pass is None:
            self._current_pass = self._start_pass(self._passes_started)
            self._to_csr = DenseToCsr() if self._passes_started == _BINNING_PASS else None
            self._passes_started += 1

        batch = next(self._current_pass, None)
        if batch is None:
            return False
        if self._to_csr is not None and isinstance(batch.features, np.ndarray) and batch.features.size:
            batch = batch._replace(features=self._to_csr.convert(batch.features))
        input_data(data=batch.features, label=batch.label, weight=batch.weight, feature_types=self._feature_types)
        self._progress(batch.features.shape[0])
        return True
