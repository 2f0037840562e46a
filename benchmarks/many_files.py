"""Train on very many small Parquet files. Exits with 1 if a target is missed.

Each time is the wall time of a whole `daskgbm train` command, from the start of Python to its exit. It includes the
local cluster's start, listing, fingerprints, the survey, the matrix, a checkpoint after each round, and the report.

- With 100,000 files, the driver's process, which also holds the scheduler, stays under 1 GiB. Ten times the files take
  at most twelve times as long. Both also hold for resuming the run for more rounds.
- 1,500 files of 5 rows and 200 columns take at most five times a bare PyArrow read, and the worker stays within its
  plan under a limit of 400 MiB. The bare read is the faster of two loops that decode every file once and keep nothing.
  It runs in this process, so its time includes neither starting Python nor importing PyArrow.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tables
from commands import read_planned_bytes, run_daskgbm
from measure import MIB, Outcome

MAX_DRIVER_BYTES = 1024 * MIB
MAX_TIME_RATIO = 12
MAX_BARE_READ_RATIO = 5
ROUNDS = 5
#: The wide files are timed so many times, and the pair with the median ratio counts.
PAIRS = 3


def write_small_files(root: Path, files: int, rows: int, columns: int) -> Path:
    """Return a folder of so many files, each with rows of its own. One of the columns is the label."""
    folder = root / f"small-{files}x{rows}x{columns}"
    if not folder.exists():
        unfinished = root / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        table = tables.make_numbers(np.random.default_rng(0), files * rows, columns - 1)
        for part in range(files):
            pq.write_table(table.slice(part * rows, rows), unfinished / f"part-{part}.parquet")
        unfinished.rename(folder)
    return folder


def train(root: Path, data: Path, rounds: int, options: Sequence[object], *, resume: bool = False) -> Outcome:
    out = root / "out"
    if not resume:
        shutil.rmtree(out, ignore_errors=True)
    arguments = ["train", data, "--label", "label", "--out", out, "--rounds", rounds, "--checkpoint-every", 1]
    outcome = run_daskgbm([*arguments, "--device", "cpu", "-p", "objective=binary:logistic", *options], root / "log")
    if outcome.status != 0 or resume != ("Resuming after" in outcome.output):
        raise SystemExit(f"The run on {data} did not go as expected:\n{outcome.output}")
    return outcome


def report(description: str, *, is_met: bool) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {description}", flush=True)
    return is_met


def check_scaling(root: Path, files: int, workers: int) -> list[bool]:
    options = ["--workers", workers]
    runs: dict[str, list[Outcome]] = {"train": [], "resume": []}
    for count in (files // 10, files):
        data = write_small_files(root, count, rows=10, columns=8)
        runs["train"].append(train(root, data, ROUNDS, options))
        runs["resume"].append(train(root, data, 2 * ROUNDS, options, resume=True))

    verdicts = []
    for name, (few, many) in runs.items():
        memory = (
            f"{name}, {files:,} files: driver {many.root_peak_bytes // MIB} MiB (limit {MAX_DRIVER_BYTES // MIB}), "
            f"worker {many.child_peak_bytes // MIB} MiB"
        )
        ratio = many.seconds / few.seconds
        times = (
            f"{name}: {many.seconds:.1f} s, and {few.seconds:.1f} s for a tenth of the files: "
            f"{ratio:.1f} times (limit {MAX_TIME_RATIO})"
        )
        verdicts.append(report(memory, is_met=many.root_peak_bytes < MAX_DRIVER_BYTES))
        verdicts.append(report(times, is_met=ratio <= MAX_TIME_RATIO))
    print(f"       planned for each worker: {read_planned_bytes(root / 'out') // MIB} MiB")
    return verdicts


def time_bare_read(data: Path, *, use_threads: bool) -> float:
    paths = list(data.iterdir())
    start_time = time.monotonic()
    for path in paths:
        pq.ParquetFile(path).read(use_threads=use_threads)
    return time.monotonic() - start_time


def check_wide_files(root: Path) -> list[bool]:
    data = write_small_files(root, 1500, rows=5, columns=200)
    pairs = []
    for _ in range(PAIRS):
        bare_seconds = min(time_bare_read(data, use_threads=use_threads) for use_threads in (True, False))
        pairs.append((train(root, data, ROUNDS, ["--workers", 1, "--memory-limit", "400MiB"]), bare_seconds))
    outcome, bare_seconds = sorted(pairs, key=lambda pair: pair[0].seconds / pair[1])[PAIRS // 2]
    planned_bytes = read_planned_bytes(root / "out")

    ratio = outcome.seconds / bare_seconds
    times = (
        f"1,500 wide files: {outcome.seconds:.1f} s, and {bare_seconds:.1f} s for a bare read: "
        f"{ratio:.1f} times (limit {MAX_BARE_READ_RATIO})"
    )
    memory = f"1,500 wide files: worker {outcome.child_peak_bytes // MIB} MiB (plan {planned_bytes // MIB})"
    return [
        report(times, is_met=ratio <= MAX_BARE_READ_RATIO),
        report(memory, is_met=0 < outcome.child_peak_bytes <= planned_bytes),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the data: about 600 MB")
    parser.add_argument("--files", type=int, default=100_000, help="the larger number of files; 0 to skip that case")
    parser.add_argument("--workers", type=int, default=2, help="for the case of many files")
    options = parser.parse_args()

    verdicts = check_wide_files(options.folder)
    if options.files:
        verdicts += check_scaling(options.folder, options.files, options.workers)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
