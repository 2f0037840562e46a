"""Seeded tables for the benchmarks, which are written once and reused. Each table has a binary ``label``."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

FILE_ROWS = 100_000
#: A function that makes a table with the given number of rows.
TableMaker = Callable[[np.random.Generator, int], pa.Table]


def make_numbers(random: np.random.Generator, rows: int, width: int = 50) -> pa.Table:
    """Return ``width`` columns of normally distributed float32."""
    x = random.standard_normal((width, rows), np.float32)
    return _add_label(random, _name_columns(x), _compute_signal(x))


def make_one_hot(random: np.random.Generator, rows: int) -> pa.Table:
    """Return 20 numbers, and 400 booleans that encode 20 variables of 5 to 60 categories."""
    x = random.standard_normal((20, rows), np.float32)
    columns = _name_columns(x)
    margin = _compute_signal(x)
    for group, num_categories in enumerate((5, 8, 12, 15, 60) * 4):
        codes, effect = _draw_categories(random, rows, num_categories, group)
        columns |= {f"g{group}_{code}": codes == code for code in range(num_categories)}
        margin += 0.3 * effect
    return _add_label(random, columns, margin)


def make_messy(random: np.random.Generator, rows: int) -> pa.Table:
    """Return 45 numbers that each lack a tenth of their values, and 5 text columns of 6 to 200 categories."""
    x = random.standard_normal((45, rows), np.float32)
    margin = _compute_signal(x)
    x[random.random(x.shape, np.float32) < 0.1] = np.nan
    columns = _name_columns(x)
    for group, num_categories in enumerate((6, 12, 30, 80, 200)):
        codes, effect = _draw_categories(random, rows, num_categories, group)
        columns[f"text{group}"] = pa.array([f"level {code:03}" for code in range(num_categories)]).take(codes)
        margin += 0.5 * effect
    return _add_label(random, columns, margin)


def write_table(root: Path, name: str, make: TableMaker, rows: int) -> Path:
    """Return a folder of Parquet files that hold the table, and write the files that do not exist yet."""
    folder = root / f"{name}-{rows}"
    folder.mkdir(parents=True, exist_ok=True)
    for part, start in enumerate(range(0, rows, FILE_ROWS)):
        path = folder / f"part-{part}.parquet"
        if not path.exists():
            table = make(np.random.default_rng(part), min(FILE_ROWS, rows - start))
            text_columns = [field.name for field in table.schema if field.type == pa.string()]
            pq.write_table(table, folder / ".partial", use_dictionary=text_columns)
            (folder / ".partial").rename(path)
    return folder


def write_numbers(root: Path, rows: int, width: int) -> Path:
    return write_table(root, f"numbers{width}", partial(make_numbers, width=width), rows)


def make_held_out(make: TableMaker) -> pa.Table:
    return make(np.random.default_rng(2**32), 200_000)


def evict_from_page_cache(folder: Path) -> None:
    """Drop the files from the page cache, because a memory cap is not charged for pages that were cached before."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _compute_signal(x: NDArray[np.float32]) -> NDArray[np.float64]:
    # Trees find a product with no main effect only by luck: one bin more or less then moves XGBoost's AUC by 0.01.
    return (x[0] + 0.5) * (x[1] + 0.5) + np.sin(2 * x[2]) + (x[3] > 0.5) * x[4] + x[5:].sum(axis=0) / np.sqrt(len(x))


def _draw_categories(
    random: np.random.Generator, rows: int, num_categories: int, group: int
) -> tuple[NDArray, NDArray]:
    """Return each row's category code and its effect on the margin. The lowest codes are the most frequent."""
    shares = 1 / np.arange(1, num_categories + 1)
    codes = random.choice(num_categories, rows, p=shares / shares.sum())
    return codes, np.random.default_rng(group).standard_normal(num_categories)[codes]


def _name_columns(x: NDArray[np.float32]) -> dict[str, object]:
    return {f"x{i}": column for i, column in enumerate(x)}


def _add_label(random: np.random.Generator, columns: dict[str, object], margin: NDArray[np.float64]) -> pa.Table:
    return pa.table(columns | {"label": (margin > random.logistic(size=len(margin))).astype(np.int8)})
