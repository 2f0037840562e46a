"""Run many short trainings on one cluster. Exits with 1 if memory, threads, open files or scratch files leak."""

import argparse
import sys
from pathlib import Path

import psutil
import tables
from distributed import Client

import daskgbm

WARM_UP_TRAININGS = 10
TRAININGS = 100
#: How much each figure may grow after the warm-up. The keys are the headings of the printed table.
ALLOWED_GROWTH = {"MiB": 32, "threads": 4, "open files": 8, "scratch entries": 0}


def measure_usage(scratch: Path) -> dict[str, int]:
    """Return what the calling process holds."""
    process = psutil.Process()
    return {
        "MiB": process.memory_info().rss // 2**20,
        "threads": process.num_threads(),
        "open files": process.num_fds(),
        "scratch entries": len(list(scratch.iterdir())),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    data = daskgbm.Dataset(tables.write_numbers(folder, 20_000, 20), label="label")
    scratch = folder / "endurance-scratch"
    params = {"objective": "binary:logistic", "eval_metric": "auc", "device": "cpu"}
    options = {"evals": [(data, "train")], "out": folder / "endurance-run", "overwrite": True, "scratch": scratch}

    readings = []
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        for trainings in (WARM_UP_TRAININGS, TRAININGS):
            for i in range(trainings):
                tier = "memory" if i % 2 == 0 else "disk"
                daskgbm.train(client, params, data, 5, tier=tier, **options)
            worker_usages = [usage for _, usage in sorted(client.run(measure_usage, scratch).items())]
            readings.append([measure_usage(scratch), *worker_usages])

    leaks = False
    print("| process | MiB | threads | open files | scratch entries |\n|---|---|---|---|---|")
    for name, before, after in zip(("driver and scheduler", "worker", "worker"), *readings, strict=True):
        changes = " | ".join(f"{before[figure]} to {after[figure]}" for figure in ALLOWED_GROWTH)
        print(f"| {name} | {changes} |")
        leaks |= any(after[figure] - before[figure] > allowed for figure, allowed in ALLOWED_GROWTH.items())
    return int(leaks)


if __name__ == "__main__":
    sys.exit(main())
