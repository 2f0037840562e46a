"""Print the figures of docs/how-to/sizing.md, and check the planned allreduce bytes against the network's counters.

Exits with 1 if the workers send more than 5% over the plan. Nothing else may use the loopback interface meanwhile.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import tables

import daskgbm
from daskgbm.cluster.local import local_cluster
from daskgbm.errors import InputError
from daskgbm.planning.inputs import TableShape, TreeShape, WorkerResources, Workload
from daskgbm.planning.matrix.feature_shape import FeatureShape
from daskgbm.planning.plan import Plan
from daskgbm.planning.planner import make_execution_plan
from daskgbm.text import format_size

GIB = 2**30
MAX_EXCESS = 0.05
FEATURES = 200
DEPTH = 8
ROUNDS = 500
#: A split holds at most 2**23 values.
SPLIT_ROWS = 2**23 // (FEATURES + 1)


@dataclass(frozen=True)
class Example:
    """A table of float32 values with none missing, and the workers that are to train on it."""

    name: str
    table_bytes: int
    workers: int
    threads: int
    ram: int
    vram: int = 0


EXAMPLES = (
    Example("1 TB on 6 GPUs", 10**12, workers=6, threads=6, ram=100 * GIB, vram=16 * GIB),
    Example("50 TB on 100 nodes", 50 * 10**12, workers=100, threads=64, ram=240 * GIB),
)


def plan_example(example: Example, tier: str) -> Plan:
    table = TableShape(
        split_rows=dict.fromkeys(range(example.table_bytes // (4 * FEATURES * SPLIT_ROWS)), SPLIT_ROWS),
        features=(FeatureShape(bins=256, present=1),) * FEATURES,
        row_bytes=4 * FEATURES + 8,
        decoder_bytes=FEATURES * 2**20,
    )
    workload = Workload(table, (), TreeShape(max_depth=DEPTH), gpu=example.vram > 0, samplable=True, rounds=ROUNDS)
    workers = [
        WorkerResources(
            address=name,
            name=name,
            threads=example.threads,
            ram=example.ram,
            ram_in_use=GIB // 5 + (GIB if example.vram else 0),
            scratch="",
            disk=name,
            disk_free=10**15,
            vram=example.vram,
        )
        for name in map(str, range(example.workers))
    ]
    return make_execution_plan(workload, workers, tier).plan


def print_example(example: Example) -> None:
    start_time = time.monotonic()
    chosen = plan_example(example, "auto")
    print(f"\n{example.name}: {chosen.rows:,} rows, planned in {time.monotonic() - start_time:.1f} s.")
    print(f"Tier {chosen.tier}: {chosen.reason}", *chosen.notes, sep="\n")

    print("\n| Tier | Fewest workers | RAM | VRAM | Disk | Read in a round | Sent in a round |")
    print("|---|---|---|---|---|---|---|")
    for tier_plan in chosen.tiers:
        try:
            plan = plan_example(example, tier_plan.tier)
        except InputError:
            print(f"| `{tier_plan.tier}` | {tier_plan.fewest_workers} | does not fit | | | | |")
            continue
        worker = max(plan.workers, key=lambda worker: worker.rows)
        sizes = [worker.ram_bytes, worker.vram_bytes, worker.disk_bytes]
        sizes += [worker.read_bytes_per_round, worker.sent_bytes_per_round]
        name = f"`{plan.tier}` at {plan.resample_fraction}" if plan.resample_fraction else f"`{plan.tier}`"
        print(f"| {name} | {tier_plan.fewest_workers} | {' | '.join(map(format_size, sizes))} |")


def measure_sent_bytes(data: Path, workers: int, depth: int) -> tuple[float, int]:
    """Return what each worker sends in a round, as measured and as planned."""
    params = {"objective": "binary:logistic", "max_depth": depth, "device": "cpu"}
    sent_bytes = {}
    with local_cluster("cpu", workers) as client:
        # The difference between two runs leaves out what the survey and the start of a run send.
        for rounds in (1, 11):
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            plan = daskgbm.train(client, params, daskgbm.Dataset(data, label="label"), rounds).plan
            sent_bytes[rounds] = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    return (sent_bytes[11] - sent_bytes[1]) / 10 / workers, plan.workers[0].sent_bytes_per_round


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data: about 40 MB")
    data = tables.write_numbers(parser.parse_args().folder, 200_000, 50)

    print("| Workers | Depth | Sent by each in a round, MiB | Planned, MiB |")
    print("|---|---|---|---|")
    met = True
    for workers, depth in ((2, 6), (4, 6), (4, 8)):
        measured, planned = measure_sent_bytes(data, workers, depth)
        print(f"| {workers} | {depth} | {measured / 2**20:.1f} | {planned / 2**20:.1f} |", flush=True)
        met &= measured <= (1 + MAX_EXCESS) * planned

    for example in EXAMPLES:
        print_example(example)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
