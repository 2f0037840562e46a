"""Seeded tables for the benchmarks, written once and reused."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FILE_ROWS = 100_000


def numbers(root: Path, rows: int, width: int, *, missing: float = 0.0) -> Path:
    """A folder of Parquet files with ``width`` float32 features and a binary ``label``."""
    folder = root / f"numbers-{rows}x{width}-{missing}"
    folder.mkdir(parents=True, exist_ok=True)
    for part, start in enumerate(range(0, rows, FILE_ROWS)):
        path = folder / f"part-{part}.parquet"
        if path.exists():
            continue
        random, count = np.random.default_rng(part), min(FILE_ROWS, rows - start)
        x = random.standard_normal((width, count), np.float32)
        margin = x[0] * x[1] + np.sin(2 * x[2]) + (x[3] > 0.5) * x[4] + x[5:].sum(axis=0) / np.sqrt(width)
        label = (margin > random.logistic(size=count)).astype(np.int8)
        if missing:
            x[random.random(x.shape, np.float32) < missing] = np.nan
        table = pa.table({f"x{i}": column for i, column in enumerate(x)} | {"label": label})
        pq.write_table(table, folder / ".partial", use_dictionary=False)
        (folder / ".partial").rename(path)
    return folder


def evict(folder: Path) -> None:
    """Drop the files from the page cache: a memory cap is not charged for pages that were cached before."""
    os.sync()
    for path in folder.iterdir():
        with path.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
