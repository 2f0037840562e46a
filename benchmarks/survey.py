"""Compare the survey with a bare PyArrow read of the same files. Exits with 1 if the target is missed."""

import argparse
import itertools
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import tables
import workloads
from dask.system import cpu_count

from daskgbm import Dataset
from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training

#: The time of the whole survey, relative to the bare read.
MAX_RATIO = 3


class Planned(Exception):
    """The run has its plan, so the survey is over."""


class SurveyTimer(Listener):
    """Times the workers' pass over the rows, and the whole survey with the bins and the plan. It then ends the run."""

    def begin(self, stage, total):
        self._start_time = time.perf_counter()

    def advance(self, steps):
        self.pass_seconds = time.perf_counter() - self._start_time

    def planned(self, plan):
        self.seconds = time.perf_counter() - self._start_time
        raise Planned


def time_survey(client, data: Path, threads: int) -> SurveyTimer:
    timer = SurveyTimer()
    params = {"objective": "binary:logistic", "device": "cpu", "nthread": threads}
    request = TrainRequest.build(params, Dataset(data, label="label"), 1, TrainOptions())
    try:
        run_training(request, nullcontext(client), listener=timer)
    except Planned:
        return timer
    raise AssertionError("The run made no plan.")


def time_bare_read(data: Path) -> float:
    start_time = time.perf_counter()
    for path in data.iterdir():
        pq.read_table(path)
    return time.perf_counter() - start_time


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data: about 2 GB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    print("| table | bare read, s | pass, s (ratio) | whole survey, s (ratio) | pass with one thread, s |")
    print("|---|---|---|---|---|")
    ratios = []
    with local_cluster("cpu", 1) as client:
        for workload in workloads.WORKLOADS["cpu"]:
            data = tables.write_table(options.folder, workload.name, workload.make, workload.rows)
            # The first turn, which fills the page cache and imports libraries, is left out.
            turns = (
                (time_bare_read(data), time_survey(client, data, cpu_count()), time_survey(client, data, 1))
                for _ in range(1 + options.repeats)
            )
            bare, surveys, one_thread = zip(*itertools.islice(turns, 1, None), strict=True)

            cells = [workload.name, f"{median(bare):.2f}"]
            for seconds in ([survey.pass_seconds for survey in surveys], [survey.seconds for survey in surveys]):
                ratio = median(ours / theirs for ours, theirs in zip(seconds, bare, strict=True))
                cells.append(f"{median(seconds):.2f} ({ratio:.1f})")
            ratios.append(ratio)
            print(f"| {' | '.join(cells)} | {median(survey.pass_seconds for survey in one_thread):.2f} |")
    return int(max(ratios) >= MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
