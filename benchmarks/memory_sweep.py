"""Train on seeded random shapes, and compare each worker's peak memory with its plan.

Exits with 1 if a worker passes its plan by more than 5% or passes its limit, or if the median plan is more than 20%
above the peak.
"""

import argparse
import json
import shutil
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import random_shapes
from measure import MIB, measure

MAX_EXCESS = 0.05
MAX_MEDIAN_ERROR = 0.2
#: A shape that is refused is tried again with twice the memory, up to this limit.
MAX_LIMIT_MIB = 6144


@dataclass(frozen=True)
class WorkerPeak:
    """One rank's memory, in bytes."""

    planned: int
    peak: int
    limit: int


def train(shape: random_shapes.Shape, folder: Path) -> list[WorkerPeak]:
    """Train on the shape, and return its ranks' memory. The list is empty if the shape fits no limit."""
    shutil.rmtree(folder, ignore_errors=True)
    arguments = random_shapes.list_arguments(shape, random_shapes.write_tables(shape, folder))
    command = [sys.executable, "-m", "daskgbm", "train", *arguments, "--out", folder / "run", "--overwrite"]

    limit_mib = shape.memory_limit_mib
    while (outcome := measure([*command, "--memory-limit", limit_mib * MIB], folder / "log")).status != 0:
        if "Cannot fit" not in outcome.output:
            raise SystemExit(f"{shape}\n{outcome.output}")
        limit_mib *= 2
        if limit_mib > MAX_LIMIT_MIB:
            return []

    run = json.loads((folder / "run" / "run.json").read_text())
    peaks = run["peak_ram_bytes"]
    # The workers report their own peaks, so the highest is checked against what the kernel showed from outside.
    if outcome.child_peak_bytes > 1.02 * max(peaks.values()):
        raise SystemExit(f"{shape}\nA worker reached {outcome.child_peak_bytes} B, but they reported {peaks}.")
    ranks = (worker for worker in run["plan"]["workers"] if worker["rows"])
    return [WorkerPeak(rank["ram_bytes"], peaks[rank["name"]], rank["ram_limit_bytes"]) for rank in ranks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for one table at a time: about 1 GB")
    parser.add_argument("--shapes", type=int, default=60, help="how many shapes must train")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()

    print("| seed | table | files | classes | depth | tier | workers | planned, MiB | peak, MiB | peak / plan |")
    print("|---|---|---|---|---|---|---|---|---|---|")
    worst_ranks = []
    is_within_limits = True
    seed = options.first_seed
    while len(worst_ranks) < options.shapes:
        shape = random_shapes.draw_shape(seed)
        figures = "refused | |"
        if ranks := train(shape, options.folder / "sweep"):
            worst = max(ranks, key=lambda rank: rank.peak / rank.planned)
            worst_ranks.append(worst)
            is_within_limits &= all(rank.peak <= rank.limit for rank in ranks)
            figures = f"{worst.planned // MIB} | {worst.peak // MIB} | {worst.peak / worst.planned:.2f}"
        job = f"{shape.files} | {shape.classes} | {shape.depth} | {shape.tier} | {shape.workers}"
        print(f"| {seed} | {shape.describe_table()} | {job} | {figures} |", flush=True)
        seed += 1

    highest = max(rank.peak / rank.planned for rank in worst_ranks)
    median = statistics.median(rank.planned / rank.peak for rank in worst_ranks)
    print(f"\nThe highest peak was {highest:.3f} times its plan. The median plan was {median:.3f} times the peak.")
    if not is_within_limits:
        print("A worker passed its memory limit.")
    return 0 if is_within_limits and highest <= 1 + MAX_EXCESS and median <= 1 + MAX_MEDIAN_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
