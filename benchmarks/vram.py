"""Train a table whose binned matrix is four times the VRAM budget, and compare planned with measured VRAM.

Exits with 1 if a tier fails, exceeds the budget, or is more than 10% from its plan. With ``--device cpu`` it only shows
that the script runs.
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path

import tables
from dask.utils import parse_bytes

import daskgbm
from daskgbm.cluster.local import local_cluster

FEATURES = 400
TIMES_THE_BUDGET = 4
TOLERANCE = 0.1
MIB = 2**20


def write_linked_table(folder: Path, rows: int) -> Path:
    """Return a folder of hard links to one file, which is quick to make and small on disk."""
    first = tables.write_numbers(folder, tables.FILE_ROWS, FEATURES) / "part-0.parquet"
    linked = folder / f"linked-{rows}"
    linked.mkdir(exist_ok=True)
    for part in range(math.ceil(rows / tables.FILE_ROWS)):
        if not (path := linked / f"part-{part}.parquet").exists():
            path.hardlink_to(first)
    return linked


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the caches: about five times the budget")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--budget", type=parse_bytes, default="1GiB", help="the VRAM of each worker")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    params = {"objective": "binary:logistic", "max_depth": 6, "device": options.device}

    met = True
    print("| tier | worker | seconds | planned VRAM, MiB | measured, MiB | verdict |\n|---|---|---|---|---|---|")
    with local_cluster(options.device, scratch=str(options.folder)) as client:
        # The binned matrix has one byte for each value.
        rows = len(client.nthreads()) * TIMES_THE_BUDGET * options.budget // FEATURES
        data = daskgbm.Dataset(write_linked_table(options.folder, rows), label="label")
        for tier in ("host", "disk", "sampled"):
            out = options.folder / f"vram-{tier}"
            start_time = time.monotonic()
            settings = {"tier": tier, "device_memory_limit": options.budget, "out": out, "overwrite": True}
            plan = daskgbm.train(client, params, data, options.rounds, **settings).plan
            seconds = time.monotonic() - start_time
            record = json.loads((out / "run.json").read_text())

            for worker in plan.workers:
                peak = record["peak_vram_bytes"].get(worker.name, 0)
                is_close_to_plan = abs(peak - worker.vram_bytes) <= TOLERANCE * peak
                worker_met = is_close_to_plan and peak <= options.budget and record["attempts"] == 1
                verdict = "met" if worker_met else "MISSED"
                if options.device == "cpu":
                    verdict = "not measured"
                figures = f"{seconds:.1f} | {worker.vram_bytes / MIB:,.0f} | {peak / MIB:,.0f}"
                print(f"| {tier} | {worker.name} | {figures} | {verdict} |", flush=True)
                met &= worker_met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
