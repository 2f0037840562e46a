"""Seeded training jobs of random shapes, and their tables, for the sweep of the memory plan."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import scipy.sparse
from numpy.typing import NDArray
from sklearn.datasets import dump_svmlight_file

#: The most values in a table of each format. Text is slow to write and to read.
_MAX_VALUES = {"parquet": 80_000_000, "csv": 12_000_000, "libsvm": 6_000_000}
_MIN_VALUES = 300_000
_MAX_ROWS = 5_000_000
_COLUMN_TYPES = ("float32", "float64", "integer", "flag", "one-hot", "text", "time")
_ONE_HOT_GROUP = 12
_MAX_TEXT_COLUMNS = 8


@dataclass(frozen=True)
class Shape:
    """A table, and how to train on it."""

    seed: int
    format: str
    rows: int
    #: For LIBSVM, this is the number of values in a row, and the table is ``sparse_width`` wide.
    columns: int
    sparse_width: int
    files: int
    row_groups: int
    types: tuple[str, ...]
    #: The fraction of the values that is missing in every third column.
    missing: float
    categories: int
    #: One class means regression.
    classes: int
    weighted: bool
    depth: int
    #: Whether trees split wherever they can, and so come close to their largest possible size.
    unregularized: bool
    eval_sets: int
    auc: bool
    tier: str
    workers: int
    memory_limit_mib: int
    rounds: int

    def describe_table(self) -> str:
        if self.format == "libsvm":
            return f"{self.rows:,} x {self.sparse_width:,} LIBSVM, {self.columns} in a row"
        missing = f", {self.missing:.0%} missing" if self.missing else ""
        return f"{self.rows:,} x {self.columns} {self.format} ({', '.join(self.types)}{missing})"


def draw_shape(seed: int) -> Shape:
    random = np.random.default_rng(seed)

    def choose(*options):
        return options[random.integers(len(options))]

    def draw_size(low: float, high: float) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    file_format = choose(*["parquet"] * 7, "csv", "csv", "libsvm")
    columns = draw_size(4, 100 if file_format == "libsvm" else 800)
    # The larger of two draws favors the tables whose memory is more than that of an empty worker.
    values = max(draw_size(_MIN_VALUES, _MAX_VALUES[file_format]) for _ in range(2))
    classes = choose(1, 2, 2, 2, 3, 5, 10)
    rows = min(values // columns, _MAX_ROWS // max(1, classes // 2))
    return Shape(
        seed=seed,
        format=file_format,
        rows=rows,
        columns=columns,
        sparse_width=draw_size(10 * columns, 50_000),
        files=min(draw_size(1, 200), rows // 10),
        row_groups=choose(1, 1, 3, 10),
        types=tuple(map(str, random.choice(_COLUMN_TYPES, choose(1, 1, 2, 3, 5), replace=False))),
        missing=choose(0, 0, 0, 0.01, 0.3, 0.9),
        categories=draw_size(3, 3000),
        classes=classes,
        weighted=file_format != "libsvm" and choose(False, False, True),
        depth=choose(3, 6, 6, 6, 8, 8, 10, 12, 16),
        unregularized=choose(False, False, False, True),
        eval_sets=choose(0, 1, 1, 2),
        auc=classes > 1 and choose(False, True),
        tier=choose("memory", "disk") if file_format == "libsvm" else choose("memory", "disk", "sampled"),
        workers=choose(1, 1, 2, 3),
        memory_limit_mib=choose(512, 768, 1024, 2048, 4096),
        rounds=max(2, choose(4, 8, 12) // max(1, classes // 2)),
    )


def write_tables(shape: Shape, folder: Path) -> list[Path]:
    """Write the training set and then each eval set, of a fifth of the rows, and return their folders."""
    random = np.random.default_rng(shape.seed)
    sizes = [(shape.rows, shape.files)] + [(shape.rows // 5, math.ceil(shape.files / 5))] * shape.eval_sets
    folders = []
    for index, (rows, files) in enumerate(sizes):
        folders.append(folder / f"table-{index}")
        folders[-1].mkdir(parents=True)
        paths = [folders[-1] / f"part-{part}.{shape.format}" for part in range(files)]
        write = _write_sparse if shape.format == "libsvm" else _write_dense
        write(shape, random, rows, paths)
    return folders


def list_arguments(shape: Shape, folders: list[Path]) -> list[object]:
    """Return the arguments of ``daskgbm train`` for the shape, except for the run folder and the memory limit."""
    training_set, *eval_sets = folders
    objective = {1: "reg:squarederror", 2: "binary:logistic"}.get(shape.classes, "multi:softprob")
    params = {"objective": objective, "max_depth": shape.depth}
    if shape.unregularized:
        params |= {"lambda": 0, "min_child_weight": 0}
    if shape.auc:
        params["eval_metric"] = "auc"

    arguments: list[object] = [training_set, "--rounds", shape.rounds, "--device", "cpu"]
    arguments += ["--tier", shape.tier, "--workers", shape.workers]
    if shape.format != "libsvm":
        arguments += ["--label", "label"]
    if shape.weighted:
        arguments += ["--weight", "weight"]
    for eval_set in eval_sets:
        arguments += ["--valid", eval_set]
    for name, value in params.items():
        arguments += ["-p", f"{name}={value}"]
    return arguments


def _write_dense(shape: Shape, random: np.random.Generator, rows: int, paths: list[Path]) -> None:
    table = _make_table(shape, random, rows)
    for path, start, stop in _cut(paths, rows):
        if shape.format == "csv":
            pyarrow.csv.write_csv(table[start:stop], path)
        else:
            pq.write_table(table[start:stop], path, row_group_size=math.ceil((stop - start) / shape.row_groups))


def _write_sparse(shape: Shape, random: np.random.Generator, rows: int, paths: list[Path]) -> None:
    # Each of a row's values lies in its own band of columns, and the first columns of a band are the most frequent.
    band = shape.sparse_width // shape.columns
    indices = (band * random.random((rows, shape.columns)) ** 3).astype(np.int32) + band * np.arange(shape.columns)
    values = random.standard_normal(indices.shape, np.float32).round(2)
    row_starts = np.arange(rows + 1) * shape.columns
    matrix = scipy.sparse.csr_matrix((values.ravel(), indices.ravel(), row_starts), (rows, shape.sparse_width))
    labels = _make_labels(shape, random, values[:, :4].sum(axis=1))
    for path, start, stop in _cut(paths, rows):
        dump_svmlight_file(matrix[start:stop], labels[start:stop], str(path))


def _cut(paths: list[Path], rows: int) -> list[tuple[Path, int, int]]:
    return [(path, rows * part // len(paths), rows * (part + 1) // len(paths)) for part, path in enumerate(paths)]


def _make_table(shape: Shape, random: np.random.Generator, rows: int) -> pa.Table:
    signal = random.standard_normal(rows, np.float32)
    columns = {"signal": pa.array(signal)}
    for column_type in shape.types:
        count = max(1, (shape.columns - 1) // len(shape.types))
        for index in range(count):
            if column_type == "one-hot":
                if index % _ONE_HOT_GROUP == 0:
                    codes = random.integers(0, _ONE_HOT_GROUP, rows)
                columns[f"one-hot{index}"] = pa.array(codes == index % _ONE_HOT_GROUP)
                continue
            is_missing = random.random(rows, np.float32) < shape.missing if shape.missing and index % 3 == 0 else None
            is_surplus_text = column_type == "text" and index >= _MAX_TEXT_COLUMNS
            values = _make_column("float32" if is_surplus_text else column_type, shape, random, rows, is_missing)
            columns[f"{column_type}{index}"] = values

    columns["label"] = pa.array(_make_labels(shape, random, signal))
    if shape.weighted:
        columns["weight"] = pa.array(random.uniform(0.5, 2, rows))
    return pa.table(columns)


def _make_column(
    column_type: str, shape: Shape, random: np.random.Generator, rows: int, is_missing: NDArray[np.bool_] | None
) -> pa.Array:
    if column_type == "text":
        categories = pa.array([f"category {code}" for code in range(shape.categories)])
        return categories.take(pa.array(random.integers(0, shape.categories, rows), mask=is_missing))
    if column_type == "time":
        return pa.array(random.integers(1_600_000_000, 1_700_000_000, rows).astype("datetime64[s]"), mask=is_missing)
    if column_type == "integer":
        return pa.array(random.integers(0, 10 ** random.integers(1, 5), rows), mask=is_missing)
    if column_type == "flag":
        return pa.array(random.random(rows, np.float32) < random.choice([0.02, 0.5]), mask=is_missing)
    return pa.array(random.standard_normal(rows, np.dtype(column_type)), mask=is_missing)


def _make_labels(shape: Shape, random: np.random.Generator, signal: NDArray[np.float32]) -> NDArray:
    noisy = signal + random.standard_normal(len(signal), np.float32)
    if shape.classes == 1:
        return noisy
    return np.searchsorted(np.quantile(noisy, np.linspace(0, 1, shape.classes + 1)[1:-1]), noisy)
