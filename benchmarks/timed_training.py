"""Train on one local worker, and print a line of JSON for the plan and for each round, with the time and bytes read."""

import argparse
import json
import time
from pathlib import Path

import psutil

from daskgbm import Dataset
from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener
from daskgbm.planning.plan import plan_to_json
from daskgbm.training.config.options import TrainOptions
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.run import run_training


class EventPrinter(Listener):
    """Prints each event as a line of JSON, with the seconds so far and the bytes that the workers have read."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    def planned(self, plan):
        self._print_event(plan=plan_to_json(plan))

    def begin(self, stage, total):
        self._print_event(stage=stage)

    def advance(self, steps):
        self._print_event(advanced=steps)

    def boosted(self, iteration, rounds, scores):
        self._print_event(round=iteration + 1, auc=scores["valid"]["auc"])

    def _print_event(self, **fields: object) -> None:
        read = sum(child.io_counters().read_bytes for child in psutil.Process().children(recursive=True))
        print(json.dumps({"seconds": time.monotonic() - self._start_time, "read": read, **fields}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for scratch files")
    parser.add_argument("train", type=Path, nargs="+")
    parser.add_argument("--valid", type=Path, required=True)
    parser.add_argument("--tier", default="auto")
    parser.add_argument("--fraction", type=float)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--eta", type=float, default=0.3)
    options = parser.parse_args()

    params = {"objective": "binary:logistic", "eval_metric": "auc", "max_depth": options.depth, "eta": options.eta}
    train_options = TrainOptions(
        evals=[(Dataset(options.valid), "valid")],
        tier=options.tier,
        resample_fraction=options.fraction,
        scratch=options.folder,
    )
    dtrain = Dataset(options.train, label="label")
    request = TrainRequest.build(params | {"device": "cpu"}, dtrain, options.rounds, train_options)
    run_training(request, local_cluster("cpu", 1), listener=EventPrinter())  # The printer's clock starts first.


if __name__ == "__main__":
    main()
