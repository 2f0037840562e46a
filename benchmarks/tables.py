"""Seeded tables for the benchmarks, written once and reused. Each has a binary ``label``."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

FILE_ROWS = 100_000
#: Makes so many rows.
Maker = Callable[[np.random.Generator, int], pa.Table]


def numbers(random: np.random.Generator, rows: int, width: int = 50) -> pa.Table:
    x = random.standard_normal((width, rows), np.float32)
    return _labelled(random, _named(x), _signal(x))


def one_hot(random: np.random.Generator, rows: int) -> pa.Table:
    """20 numbers, and 400 booleans that encode 20 variables of 5 to 60 levels."""
    x = random.standard_normal((20, rows), np.float32)
    columns, margin = _named(x), _signal(x)
    for group, levels in enumerate((5, 8, 12, 15, 60) * 4):
        codes, effect = _levels(random, rows, levels, group)
        columns |= {f"g{group}_{level}": codes == level for level in range(levels)}
        margin += 0.3 * effect
    return _labelled(random, columns, margin)


def messy(random: np.random.Generator, rows: int) -> pa.Table:
    """45 numbers that each lack a tenth of their values, and 5 text columns of 6 to 200 levels."""
    x = random.standard_normal((45, rows), np.float32)
    margin = _signal(x)
    x[random.random(x.shape, np.float32) < 0.1] = np.nan
    columns = _named(x)
    for group, levels in enumerate((6, 12, 30, 80, 200)):
        codes, effect = _levels(random, rows, levels, group)
        columns[f"text{group}"] = pa.array([f"level {level:03}" for level in range(levels)]).take(codes)
        margin += 0.5 * effect
    return _labelled(random, columns, margin)


def written(root: Path, name: str, make: Maker, rows: int) -> Path:
    """A folder of Parquet files."""
    folder = root / f"{name}-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    for part, start in enumerate(range(0, rows, FILE_ROWS)):
        path = folder / f"part-{part}.parquet"
        if not path.exists():
            table = make(np.random.default_rng(part), min(FILE_ROWS, rows - start))
            text = [field.name for field in table.schema if field.type == pa.string()]
            pq.write_table(table, folder / ".partial", use_dictionary=text)
            (folder / ".partial").rename(path)
    return folder


def written_numbers(root: Path, rows: int, width: int) -> Path:
    return written(root, f"numbers{width}", partial(numbers, width=width), rows)


def held_out(make: Maker) -> pa.Table:
    return make(np.random.default_rng(2**32), 200_000)


def evict(folder: Path) -> None:
    """Drop the files from the page cache: a memory cap is not charged for pages that were cached before."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _signal(x: NDArray[np.float32]) -> NDArray[np.float64]:
    # Trees find a product with no main effect only by luck: one bin more or less then moves XGBoost's AUC by 0.01.
    return (x[0] + 0.5) * (x[1] + 0.5) + np.sin(2 * x[2]) + (x[3] > 0.5) * x[4] + x[5:].sum(axis=0) / np.sqrt(len(x))


def _levels(random: np.random.Generator, rows: int, levels: int, group: int) -> tuple[NDArray, NDArray]:
    """Each row's level, the first ones being the most frequent, and its effect on the margin."""
    shares = 1 / np.arange(1, levels + 1)
    codes = random.choice(levels, rows, p=shares / shares.sum())
    return codes, np.random.default_rng(group).standard_normal(levels)[codes]


def _named(x: NDArray[np.float32]) -> dict[str, object]:
    return {f"x{i}": column for i, column in enumerate(x)}


def _labelled(random: np.random.Generator, columns: dict[str, object], margin: NDArray[np.float64]) -> pa.Table:
    return pa.table(columns | {"label": (margin > random.logistic(size=len(margin))).astype(np.int8)})
