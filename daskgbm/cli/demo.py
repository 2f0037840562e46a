"""``daskgbm demo``: a table that two small workers could not hold, from files to score."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskgbm.cluster.local import local_cluster
from daskgbm.data.dataset import Dataset
from daskgbm.errors import InputError
from daskgbm.reporting.progress import ProgressDisplay, summarize_result
from daskgbm.text import format_size
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver

_WORKERS, _MEMORY_LIMIT = 2, 512 * 2**20
_FILES, _FILE_ROWS, _NUMBERS, _ONE_HOTS = 30, 100_000, 20, 80
_ROUNDS = 10


def run_demo(scratch: str | None) -> None:
    try:
        folder = tempfile.TemporaryDirectory(prefix="daskgbm-demo-", dir=scratch)
    except OSError as error:
        raise InputError(f"Cannot use {scratch} for scratch files: {error}") from error
    with folder:
        root, rows, width = Path(folder.name), _FILES * _FILE_ROWS, _NUMBERS + _ONE_HOTS
        print(
            f"Writing {rows:,} rows x {width} features, {format_size(4 * rows * width)} as float32, "
            f"for {_WORKERS} workers with {format_size(_MEMORY_LIMIT)} each.\n",
            flush=True,
        )
        for seed in range(_FILES + 1):
            name = f"train-{seed}.parquet" if seed else "valid.parquet"
            pq.write_table(_table(seed), root / name, use_dictionary=False)
        request = TrainRequest.of(
            {
                "objective": "binary:logistic",
                "eval_metric": "auc",
                "max_depth": 5,
                "eta": 0.5,
                "device": "cpu",
            },
            Dataset(root / "train-*.parquet", label="label"),
            _ROUNDS,
            evals=[(Dataset(root / "valid.parquet"), "valid")],
            memory_limit=_MEMORY_LIMIT,
        )
        with (
            local_cluster("cpu", _WORKERS, _MEMORY_LIMIT, scratch) as client,
            ProgressDisplay(show_plan=True) as display,
        ):
            result = Driver(client, request, display).train()
    print(summarize_result(_ROUNDS, result.plan.rows, result.history))


def _table(seed: int) -> pa.Table:
    random = np.random.default_rng(seed)
    numbers = random.standard_normal((_NUMBERS, _FILE_ROWS), np.float32)
    shop = random.integers(_ONE_HOTS, size=_FILE_ROWS)
    margin = 2 * numbers[0] * (numbers[1] > 0) + np.abs(numbers[2]) - 1 + 2 * (shop < 4)
    columns = {f"x{i}": values for i, values in enumerate(numbers)} | {f"shop_{i}": shop == i for i in range(_ONE_HOTS)}
    return pa.table(columns | {"label": (margin > random.logistic(size=_FILE_ROWS)).astype(np.int8)})
