"""Train on 24 real workers and on 512 simulated ones. Exits with 1 if a target is missed.

The real workers must give the model of one worker. With the simulated ones, the driver, the scheduler, the listing and
the survey are all real, and the run is a warm start from a large model: see `simulated_cluster`.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import tables
import xgboost
from measure import MIB
from simulated_cluster import (
    ROUND_SECONDS,
    SILENCE_SECONDS,
    SimulatedCluster,
    run_simulated_rank,
    start_simulated_cluster,
    start_simulated_tracker,
)

import daskgbm
from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener, Scores
from daskgbm.planning.plan import Plan
from daskgbm.planning.planner import make_execution_plan
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver import attempt, controller, setup
from daskgbm.training.driver.run import run_training

PARAMS = {"objective": "binary:logistic", "device": "cpu"}
ROUNDS = 20
REAL_ROWS = 200_000
#: The predictions of any two numbers of workers are promised to agree this closely.
TOLERANCE = 1e-5
#: The fields of a tree that say how it divides the rows.
SPLIT_FIELDS = ("left_children", "split_indices", "split_type", "default_left", "categories")

FILES_PER_WORKER = 2
FILE_ROWS = 500
WIDTH = 20
#: The planner is also timed on a table of this many splits, with about 100 million rows for each worker.
LARGE_SPLITS = 100_000
MAX_PLANNING_SECONDS = 5.0
MAX_ROUND_CPU_SECONDS = 0.1


def compare_real_workers(folder: Path, workers: int) -> bool:
    """Print how the model of many worker processes differs from that of one, and return whether they agree."""
    data = daskgbm.Dataset(tables.write_table(folder, "messy", tables.make_messy, REAL_ROWS), label="label")
    boosters = []
    for count in (1, workers):
        with local_cluster("cpu", count, lean=True) as client:
            result = daskgbm.train(client, PARAMS, data, ROUNDS, verbose_eval=False)
        ranks = sum(worker.rows > 0 for worker in result.plan.workers)
        boosters.append(result.booster)

    forests = [json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"] for booster in boosters]
    same_trees = 0
    leaf_difference = 0.0
    for one, many in zip(*(forest["trees"] for forest in forests), strict=True):
        if all(one[name] == many[name] for name in SPLIT_FIELDS):
            # A leaf's value is stored in the place of a threshold.
            is_leaf = np.array(one["left_children"]) == -1
            differences = np.abs(np.subtract(one["split_conditions"], many["split_conditions"]))
            same_trees += not np.nan_to_num(differences[~is_leaf]).any()
            leaf_difference = max(leaf_difference, differences[is_leaf].max())

    rows = tables.make_held_out(tables.make_messy).drop_columns("label").to_pandas(strings_to_categorical=True)
    difference = np.abs(np.subtract(*(booster.inplace_predict(rows) for booster in boosters))).max()
    print(f"{ranks} real workers against one, on {REAL_ROWS:,} rows of numbers and text:")
    print(f"  trees with the same splits and thresholds: {same_trees} of {ROUNDS}")
    print(f"  largest difference of a leaf: {leaf_difference:.1g}")
    print(f"  largest difference of a held-out prediction: {difference:.1g} (target {TOLERANCE:g})")
    print(f"  the saved models are the same bytes: {boosters[0].save_raw() == boosters[1].save_raw()}", flush=True)
    return ranks == workers and same_trees == ROUNDS and difference <= TOLERANCE


@dataclass(frozen=True)
class Reading:
    """The clocks at one moment of a run."""

    seconds: float
    #: The CPU time of all of the driver's threads, including the Dask client's.
    driver_cpu: float
    scheduler_cpu: float


class Recorder(Listener):
    """Reads the clocks at each stage and after each round."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        self.stages = [("Claiming, opening and measuring", self.read())]
        self.rounds: list[Reading] = []
        #: The bytes that the scheduler had sent when each stage began.
        self.sent_bytes: dict[str, int] = {}

    def read(self) -> Reading:
        return Reading(time.monotonic(), time.process_time(), self._cluster.read_scheduler_cpu_seconds())

    def begin(self, stage: str, total: int) -> None:
        self.stages.append((stage, self.read()))
        self.sent_bytes[stage] = self._cluster.read_scheduler_sent_bytes()

    def planned(self, plan: Plan) -> None:
        self.ranks = sum(worker.rows > 0 for worker in plan.workers)

    def boosted(self, iteration: int, rounds: int, scores: Scores) -> None:
        self.rounds.append(self.read())


def write_small_files(folder: Path, count: int) -> Path:
    """Return a folder with so many links to one small Parquet file."""
    folder.mkdir()
    pq.write_table(tables.make_numbers(np.random.default_rng(0), FILE_ROWS, WIDTH), folder / "part-0.parquet")
    for number in range(1, count):
        os.link(folder / "part-0.parquet", folder / f"part-{number}.parquet")
    return folder


def train_large_model() -> xgboost.Booster:
    frame = tables.make_numbers(np.random.default_rng(1), 20_000, WIDTH).to_pandas()
    matrix = xgboost.DMatrix(frame.drop(columns="label"), frame.label)
    return xgboost.train(PARAMS | {"max_depth": 12, "min_child_weight": 0, "eta": 0.02}, matrix, ROUNDS)


def time_large_plan(workload: object, workers: object) -> float:
    """Return the seconds that the planner takes for the run's workers and columns, but `LARGE_SPLITS` splits."""
    table = replace(workload.train, split_rows=dict.fromkeys(range(LARGE_SPLITS), 1000 * len(workers)))
    workers = [replace(worker, disk=worker.name, disk_free=2**42) for worker in workers]
    began = time.monotonic()
    make_execution_plan(replace(workload, train=table), workers)
    return time.monotonic() - began


def simulate_workers(folder: Path, workers: int) -> bool:
    """Print what a run on the simulated workers costs the driver and the scheduler. Return whether it is on target."""
    files = FILES_PER_WORKER * workers
    data = daskgbm.Dataset(write_small_files(folder / "data", files), label="label")
    model = train_large_model()
    options = TrainOptions(out=folder / "run", xgb_model=model, evals=[(data, "train")])
    options = replace(options, memory_limit="64GiB", stall_timeout=SILENCE_SECONDS)
    request = TrainRequest.build(PARAMS, data, ROUNDS, options)
    planning_seconds = []

    def timed_plan_attempt(*arguments: object, **keywords: object) -> object:
        began = time.monotonic()
        execution = setup.plan_attempt(*arguments, **keywords)
        planning_seconds.append(time.monotonic() - began)
        return execution

    with (
        start_simulated_cluster(workers, folder / "workers") as cluster,
        mock.patch.multiple(attempt, run_rank=run_simulated_rank, start_tracker=start_simulated_tracker),
        mock.patch.object(controller, "plan_attempt", timed_plan_attempt),
        mock.patch.object(setup, "make_execution_plan", wraps=make_execution_plan) as planner,
    ):
        recorder = Recorder(cluster)
        run_training(request, nullcontext(cluster.client), listener=recorder)
        recorder.begin("The end", 0)
    large_plan_seconds = time_large_plan(*planner.call_args.args[:2])

    print(f"\n{recorder.ranks} simulated workers, on {files:,} files, with rounds of {ROUND_SECONDS:g} s:")
    print(f"  {'seconds':<34}{'elapsed':>9}{'driver CPU':>12}{'scheduler CPU':>15}")
    for (stage, start), (_, end) in zip(recorder.stages, recorder.stages[1:], strict=False):
        driver, scheduler = end.driver_cpu - start.driver_cpu, end.scheduler_cpu - start.scheduler_cpu
        print(f"  {stage:<34}{end.seconds - start.seconds:>9.1f}{driver:>12.1f}{scheduler:>15.1f}")

    driver_cpu = np.diff([reading.driver_cpu for reading in recorder.rounds])
    scheduler_cpu = np.diff([reading.scheduler_cpu for reading in recorder.rounds])
    model_bytes = len(model.save_raw())
    sent_bytes = recorder.sent_bytes["Boosting"] - recorder.sent_bytes["Reading"]
    print(f"  planning: {max(planning_seconds):.2f} s (target {MAX_PLANNING_SECONDS:g})")
    print(
        f"  the planner alone, on {LARGE_SPLITS:,} splits: {large_plan_seconds:.2f} s (target {MAX_PLANNING_SECONDS:g})"
    )
    print(
        f"  the driver's CPU time for a round: mean {driver_cpu.mean():.3f} s, at most {driver_cpu.max():.3f} s "
        f"(target {MAX_ROUND_CPU_SECONDS:g})"
    )
    print(f"  the scheduler's CPU time for a round, with Dask's own heartbeats: mean {scheduler_cpu.mean():.3f} s")
    print(
        f"  sent by the scheduler to start the ranks from a model of {model_bytes / MIB:.1f} MiB: "
        f"{sent_bytes / MIB:.1f} MiB, where a copy for each worker would be {workers * model_bytes / MIB:,.0f} MiB"
    )
    is_undisturbed = recorder.ranks == workers and len(planning_seconds) == 1 and len(recorder.rounds) == ROUNDS
    plans_in_time = max(*planning_seconds, large_plan_seconds) < MAX_PLANNING_SECONDS
    return is_undisturbed and plans_in_time and driver_cpu.max() < MAX_ROUND_CPU_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the runs")
    parser.add_argument("--real", type=int, default=24, help="the number of real workers, or 0 to leave them out")
    parser.add_argument("--simulated", type=int, default=512, help="the same for the simulated workers")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    on_target = []
    if options.real:
        on_target.append(compare_real_workers(options.folder, options.real))
    if options.simulated:
        with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as folder:
            on_target.append(simulate_workers(Path(folder), options.simulated))
    print("\nAll targets are met." if all(on_target) else "\nA target is missed.")
    return int(not all(on_target))


if __name__ == "__main__":
    sys.exit(main())
