"""Compare five trials on prepared data with five separate runs. Exits with 1 if a model differs or a start is slow."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import tables
from distributed import Client

import daskgbm
from daskgbm.cluster.local import local_cluster

BASE_PARAMS = {"objective": "binary:logistic", "device": "cpu"}
TRIALS = (
    {"max_depth": 4},
    {"max_depth": 8},
    {"max_depth": 6, "eta": 0.1, "lambda": 10},
    {"max_depth": 6, "subsample": 0.5, "seed": 1},
    {"max_depth": 6, "colsample_bytree": 0.5},
)
#: The target: a trial on prepared data spends at most this long outside of boosting and saving.
MAX_SETUP_SECONDS = 1


@dataclass(frozen=True)
class Measurement:
    """The model and the costs of one training call."""

    model: bytearray
    seconds: float
    setup_seconds: float
    mib_read: float


def count_bytes_read() -> int:
    """Return the bytes that the workers have read from files so far, including reads from the page cache."""
    return sum(child.io_counters().read_chars for child in psutil.Process().children(recursive=True))


def measure_training(
    client: Client, params: dict, data: daskgbm.Dataset | daskgbm.Prepared, rounds: int
) -> Measurement:
    with tempfile.TemporaryDirectory() as out:
        start_time = time.monotonic()
        bytes_before = count_bytes_read()
        model = daskgbm.train(client, BASE_PARAMS | params, data, rounds, out=out).booster.save_raw()
        seconds = time.monotonic() - start_time
        stage_seconds = json.loads(Path(out, "run.json").read_text())["seconds"]
    return Measurement(
        model=model,
        seconds=seconds,
        setup_seconds=seconds - stage_seconds["boosting"] - stage_seconds["saving"],
        mib_read=(count_bytes_read() - bytes_before) / 2**20,
    )


def print_row(name: str, runs: list[Measurement], prepare_seconds: float = 0) -> None:
    total_seconds = sum(run.seconds for run in runs) + prepare_seconds
    setups = [run.setup_seconds for run in runs]
    mib_read = max(run.mib_read for run in runs)
    print(f"| {name} | {total_seconds:.0f} | {min(setups):.2f} to {max(setups):.2f} | {mib_read:,.1f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data: about 1 GB")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    data = daskgbm.Dataset(tables.write_numbers(options.folder, options.rows, 50), label="label")

    with local_cluster("cpu", 1) as client:
        separate_runs = [measure_training(client, params, data, options.rounds) for params in TRIALS]
        start_time = time.monotonic()
        with daskgbm.prepare(client, BASE_PARAMS, data) as prepared:
            prepare_seconds = time.monotonic() - start_time
            trials = [measure_training(client, params, prepared, options.rounds) for params in TRIALS]

    print("| | seconds in all | seconds before boosting, each | MiB read, each |\n|---|---|---|---|")
    print_row("five separate runs", separate_runs)
    print_row("prepare and five trials", trials, prepare_seconds)
    is_same = [trial.model == run.model for trial, run in zip(trials, separate_runs, strict=True)]
    print(f"\nPreparing took {prepare_seconds:.0f} s. {sum(is_same)} of 5 models are the same, byte for byte.")
    return int(not all(is_same) or max(trial.setup_seconds for trial in trials) > MAX_SETUP_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
