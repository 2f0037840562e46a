"""Real faults at chosen moments."""

import json
import os
import time
from contextlib import contextmanager

import dask
import psutil

from daskgbm.cluster.local import local_cluster
from daskgbm.events import Listener
from daskgbm.training.config.request import TrainRequest
from daskgbm.training.driver.controller import Driver
from daskgbm.training.driver.run_state import open_run_state

#: A worker preload that slows each batch and round, so that a fault lands in its stage on any machine.
SLOW = """import time
from daskgbm.survey.sample import Sample
from daskgbm.streaming.loader import BatchLoader
from daskgbm.training.worker.exact import ExactTrainer

def slow(owner, name, seconds):
    method = getattr(owner, name)
    setattr(owner, name, lambda *arguments: time.sleep(seconds) or method(*arguments))

slow(Sample, "add", 0.5)
slow(BatchLoader, "_widen", 0.2)
slow(ExactTrainer, "boost", 0.05)
"""


@contextmanager
def slow_cluster(workers, **options):
    with dask.config.set({"distributed.worker.preload": [SLOW]}), local_cluster("cpu", workers, **options) as client:
        yield client


def slow_environment(tmp_path):
    (tmp_path / "tmp").mkdir(exist_ok=True)
    return os.environ | {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([SLOW]), "TMPDIR": str(tmp_path / "tmp")}


def worker_processes(client):
    """By rank."""
    found = client.run(lambda dask_worker: (dask_worker.name, os.getpid()))
    return [psutil.Process(pid) for _, pid in sorted(found.values())]


class Saboteur(Listener):
    """Calls each fault once: when its stage has been under way for a moment, or after its round."""

    def __init__(self, faults):
        self.faults, self.stage = dict(faults), None

    def begin(self, stage, total):
        self.stage = stage

    def advance(self, steps):
        self.faults.pop(self.stage, lambda: None)()

    def boosted(self, iteration, rounds, scores):
        self.faults.pop(iteration, lambda: None)()


def train_with_faults(client, params, data, rounds, faults, out=None, **options):
    """`daskgbm.train`, with a saboteur in place of the progress bars."""
    request, saboteur = TrainRequest.of(params, data, rounds, **options), Saboteur(faults)
    with open_run_state(request, out, overwrite=False) as run_state:
        result = Driver(client, request, saboteur, run_state).train()
    assert not saboteur.faults
    return result


def record(run):
    return json.loads((run / "run.json").read_text())


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_rounds(run, rounds):
    wait_for(lambda: (run / "run.json").exists() and record(run)["rounds"] >= rounds)
