"""Many short trainings on one cluster. Exits with 1 unless memory, threads, open files and scratch stay flat."""

import argparse
import sys
from pathlib import Path

import numpy as np
import psutil
import tables
from distributed import Client

import daskgbm

WARM_UP, TRAININGS = 10, 100
#: The growth that passes for flat: MiB, threads, open files and scratch entries.
ALLOWED = (32, 4, 8, 0)


def held(scratch: Path) -> tuple[int, int, int, int]:
    process = psutil.Process()
    return process.memory_info().rss >> 20, process.num_threads(), process.num_fds(), len(list(scratch.iterdir()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    data = daskgbm.Dataset(tables.written_numbers(folder, 20_000, 20), label="label")
    scratch = folder / "endurance-scratch"
    params = {"objective": "binary:logistic", "eval_metric": "auc", "device": "cpu"}
    options = {"evals": [(data, "train")], "out": folder / "endurance-run", "overwrite": True, "scratch": scratch}
    readings = []
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        for trainings in (WARM_UP, TRAININGS):
            for i in range(trainings):
                daskgbm.train(client, params, data, 5, tier=("memory", "disk")[i % 2], **options)
            readings.append([held(scratch), *(found for _, found in sorted(client.run(held, scratch).items()))])
    print("| process | MiB | threads | open files | scratch entries |\n|---|---|---|---|---|")
    for name, before, after in zip(("driver and scheduler", "worker", "worker"), *readings, strict=True):
        print(f"| {name} | {' | '.join(f'{old} to {new}' for old, new in zip(before, after, strict=True))} |")
    return int((np.subtract(readings[1], readings[0]) > ALLOWED).any())


if __name__ == "__main__":
    sys.exit(main())
