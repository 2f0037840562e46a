"""Run tables with much text through every command that reads them, on one worker with a limit of 400 MiB.

Exits with 1 if a command ends in another way than expected, if the worker's peak passes the limit, or if it passes a
training run's plan by more than 5%. The peak is the highest resident size of the worker's process over its whole life.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import tables
from commands import read_planned_bytes, run_daskgbm
from measure import MIB

LIMIT_BYTES = 400 * MIB
MAX_PLAN_RATIO = 1.05
_LONG_TEXT_BYTES = 10_000


class Case(NamedTuple):
    """One command, which is given its data first and its further options last."""

    command: str
    data: Path
    options: Sequence[object] = ()
    #: For a command that must refuse its data, some words of the message.
    refusal: str | None = None


def make_text(random: np.random.Generator, values: int, length: int) -> pa.Array:
    return pa.array([random.bytes(length // 2).hex() for _ in range(values)])


def make_long_text(random: np.random.Generator) -> pa.Table:
    """Return 60,000 rows, each with 10 KB of text of its own."""
    return tables.make_numbers(random, 60_000, 8).append_column("text", make_text(random, 60_000, _LONG_TEXT_BYTES))


def make_repeated_text(random: np.random.Generator) -> pa.Table:
    """Return 60,000 rows with 20 distinct values of 10 KB, which take almost no room in a Parquet file."""
    text = make_text(random, 20, _LONG_TEXT_BYTES).take(random.integers(0, 20, 60_000))
    return tables.make_numbers(random, 60_000, 8).append_column("text", text)


def make_distinct_strings(random: np.random.Generator) -> pa.Table:
    """Return a million rows, each with a string of its own."""
    return tables.make_numbers(random, 1_000_000, 8).append_column("text", make_text(random, 1_000_000, 36))


def write_file(path: Path, make: Callable[[np.random.Generator], pa.Table]) -> Path:
    """Write the table as CSV or as one row group of Parquet, unless the file exists."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        table = make(np.random.default_rng(0))
        unfinished = path.with_name(".partial")
        if path.suffix == ".csv":
            pyarrow.csv.write_csv(table, unfinished)
        else:
            pq.write_table(table, unfinished, row_group_size=len(table))
        unfinished.rename(path)
    return path


def iter_cases(root: Path) -> Iterator[Case]:
    """Yield the cases. Prediction and evaluation use the model of the latest run that trained."""
    long_parquet = write_file(root / "long-text.parquet", make_long_text)
    long_csv = write_file(root / "long-text.csv", make_long_text)
    repeated = write_file(root / "repeated-text.parquet", make_repeated_text)
    distinct = write_file(root / "distinct-strings.parquet", make_distinct_strings)

    for data in (long_parquet, long_csv):
        yield Case("train", data, refusal="looks like free text")
    yield Case("quantize", long_parquet, refusal="looks like free text")
    yield Case("train", long_parquet, ["--max-categories", 1000], refusal="looks like free text")

    for data, options in (
        (long_parquet, ["--max-categories", 100]),
        (long_csv, ["--max-categories", 100]),
        (repeated, []),
        (distinct, ["--max-categories", 1000]),
    ):
        yield Case("train", data, options)
        if data != long_csv:
            yield Case("quantize", data, options)
        yield Case("predict", data, ["--keep", "text"])
        yield Case("evaluate", data)


def run_case(root: Path, case: Case) -> bool:
    """Run the command, print its figures, and return whether it kept to its targets."""
    run_folder = root / "run"
    out = run_folder if case.command == "train" else root / "out"
    shutil.rmtree(out, ignore_errors=True)
    arguments = {
        "train": [case.data, "--label", "label", "--out", out, "--rounds", 5, "--device", "cpu"],
        "quantize": [case.data, "--label", "label", "--out", out],
        "predict": [run_folder, case.data, "--out", out, "--device", "cpu"],
        "evaluate": [run_folder, case.data, "--label", "label", "--device", "cpu"],
    }[case.command]
    cluster = ["--workers", 1, "--memory-limit", f"{LIMIT_BYTES // MIB}MiB", "--scratch", root]
    outcome = run_daskgbm([case.command, *arguments, *cluster, *case.options], root / "log")

    message = " ".join(outcome.output.split())
    ended_as_expected = outcome.status == 0 if case.refusal is None else outcome.status == 2 and case.refusal in message
    is_met = ended_as_expected and 0 < outcome.child_peak_bytes <= LIMIT_BYTES
    figures = f"worker {outcome.child_peak_bytes // MIB} MiB, limit {LIMIT_BYTES // MIB}"
    if case.command == "train" and outcome.status == 0:
        planned_bytes = read_planned_bytes(run_folder)
        is_met &= outcome.child_peak_bytes <= MAX_PLAN_RATIO * planned_bytes
        figures += f", plan {planned_bytes // MIB}"

    command = " ".join(map(str, [case.command, case.data.name, *case.options]))
    ending = {0: "done", 2: "refused"}.get(outcome.status, "failed")
    print(f"{'met   ' if is_met else 'MISSED'} {command}: {ending} in {outcome.seconds:.0f} s, {figures}", flush=True)
    if not ended_as_expected:
        print(outcome.output)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data, the spill and the outputs: about 3 GB")
    parser.add_argument("--only", default="", help="run only the tables whose file names contain this text")
    options = parser.parse_args()

    cases = [case for case in iter_cases(options.folder) if options.only in case.data.name]
    verdicts = [run_case(options.folder, case) for case in cases]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
