"""``daskgbm demo``: writing a table that two small workers could not hold as floats, and training on it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskgbm.cluster.local import local_cluster
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.reporting.progress import summarize_result
from daskgbm.text import format_size
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training

_WORKERS = 2
_MEMORY_LIMIT = 512 * 2**20
_FILES = 30
_FILE_ROWS = 100_000
_NUMERIC_FEATURES = 20
_ONE_HOT_FEATURES = 80
_ROUNDS = 10
_PARAMS = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": 5, "eta": 0.5, "device": "cpu"}


def run_demo(scratch: str | None, print_plan: Callable[[str], None]) -> None:
    try:
        temporary_folder = tempfile.TemporaryDirectory(prefix="daskgbm-demo-", dir=scratch)
    except OSError as error:
        raise InputError(f"Cannot use {scratch} for scratch files: {error}") from error

    with temporary_folder:
        folder = Path(temporary_folder.name)
        _write_files(folder)
        options = TrainOptions(
            evals=[(Dataset(folder / "valid.parquet"), "valid")], memory_limit=_MEMORY_LIMIT, print_plan=print_plan
        )
        request = TrainRequest.build(_PARAMS, Dataset(folder / "train-*.parquet", label="label"), _ROUNDS, options)
        result = run_training(request, local_cluster("cpu", _WORKERS, _MEMORY_LIMIT, scratch))
    print(summarize_result(_ROUNDS, result.plan.rows, result.history))


def _write_files(folder: Path) -> None:
    rows = _FILES * _FILE_ROWS
    features = _NUMERIC_FEATURES + _ONE_HOT_FEATURES
    print(
        f"Writing {rows:,} rows x {features} features, {format_size(4 * rows * features)} as float32, "
        f"for {_WORKERS} workers with {format_size(_MEMORY_LIMIT)} each.\n",
        flush=True,
    )
    pq.write_table(_make_table(seed=0), folder / "valid.parquet", use_dictionary=False)
    for seed in range(1, _FILES + 1):
        pq.write_table(_make_table(seed), folder / f"train-{seed}.parquet", use_dictionary=False)


def _make_table(seed: int) -> pa.Table:
    """Return one file's rows, whose label depends on three of the numbers and on the one-hot encoded shop."""
    random = np.random.default_rng(seed)
    numbers = random.standard_normal((_NUMERIC_FEATURES, _FILE_ROWS), np.float32)
    shop = random.integers(_ONE_HOT_FEATURES, size=_FILE_ROWS)
    margin = 2 * numbers[0] * (numbers[1] > 0) + np.abs(numbers[2]) - 1 + 2 * (shop < 4)

    columns: dict[str, object] = {f"x{index}": values for index, values in enumerate(numbers)}
    columns |= {f"shop_{index}": shop == index for index in range(_ONE_HOT_FEATURES)}
    columns["label"] = (margin > random.logistic(size=_FILE_ROWS)).astype(np.int8)
    return pa.table(columns)
