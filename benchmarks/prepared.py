"""Five trials on a prepared matrix beside five separate runs. Exits with 1 if a model differs or a start is slow."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tables

import daskgbm
from daskgbm.cluster.local import local_cluster

BASE = {"objective": "binary:logistic", "device": "cpu"}
TRIALS = (
    {"max_depth": 4},
    {"max_depth": 8},
    {"max_depth": 6, "eta": 0.1, "lambda": 10},
    {"max_depth": 6, "subsample": 0.5, "seed": 1},
    {"max_depth": 6, "colsample_bytree": 0.5},
)


def read_bytes() -> int:
    """By the workers, from files, even cached ones."""
    return sum(child.io_counters().read_chars for child in psutil.Process().children(recursive=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data: about 1 GB")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    data = daskgbm.Dataset(tables.written_numbers(options.folder, options.rows, 50), label="label")

    def timed(params: dict, source: object) -> tuple[bytearray, float, float, float]:
        """The model, the seconds in all and before the first round, and the MiB read."""
        with tempfile.TemporaryDirectory() as out:
            began, before = time.monotonic(), read_bytes()
            model = daskgbm.train(client, BASE | params, source, options.rounds, out=out).booster.save_raw()
            seconds, stages = time.monotonic() - began, json.loads(Path(out, "run.json").read_text())["seconds"]
        return model, seconds, seconds - stages["boosting"] - stages["saving"], (read_bytes() - before) / 2**20

    with local_cluster("cpu", 1) as client:
        separate = [timed(params, data) for params in TRIALS]
        began = time.monotonic()
        with daskgbm.prepare(client, BASE, data) as prepared:
            preparing = time.monotonic() - began
            trials = [timed(params, prepared) for params in TRIALS]

    print("| | seconds in all | seconds before boosting, each | MiB read, each |\n|---|---|---|---|")
    for name, runs, extra in (("five separate runs", separate, 0), ("prepare and five trials", trials, preparing)):
        _, seconds, waits, read = zip(*runs, strict=True)
        print(f"| {name} | {sum(seconds) + extra:.0f} | {min(waits):.2f} to {max(waits):.2f} | {max(read):,.1f} |")
    same = [trial[0] == run[0] for trial, run in zip(trials, separate, strict=True)]
    print(f"\nPreparing took {preparing:.0f} s. {sum(same)} of 5 models are the same, byte for byte.")
    return int(not all(same) or max(trial[2] for trial in trials) > 1)


if __name__ == "__main__":
    sys.exit(main())
