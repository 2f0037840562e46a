"""A pool of many workers: how it claims them, polls them and sends them jobs. The workers share one process."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from distributed import Client, LocalCluster

from daskgbm.cluster import handlers, job_payload
from daskgbm.cluster.job_payload import pack_job
from daskgbm.cluster.pool import WorkerPool, wait_for_workers
from daskgbm.cluster.timeouts import POLL_SECONDS, choose_poll_seconds
from tests.faults import wait_for

WORKERS = 7


@dataclass(frozen=True)
class Job:
    """An argument with a field of its own and a large one in common."""

    rank: int
    model: bytes


def describe(context, job):
    return job.rank, len(job.model), job.model[-8:]


@pytest.fixture(scope="module")
def many():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def is_reserved(worker):
    reservation = handlers._reservations.get(worker.address)
    return reservation is not None and not reservation.lifecycle.has_ended


def test_the_driver_sends_a_large_model_once_however_many_workers_there_are():
    model = os.urandom(2**20)
    payloads = pack_job(describe, {f"worker-{rank}": Job(rank, model) for rank in range(512)})
    assert sum(len(pickle.dumps(payload)) for payload in payloads.values()) < 1.2 * len(model)


@pytest.mark.parametrize("model_bytes", [100, 2 * job_payload.MAX_COPIED_BYTES + 5])
def test_every_worker_gets_its_own_fields_and_the_common_ones(many, model_bytes):
    model = os.urandom(model_bytes)
    with WorkerPool(many, wait_for_workers(many)) as pool:
        results = pool.run(describe, {worker.address: Job(rank, model) for rank, worker in enumerate(pool.workers)})
    assert list(results.values()) == [(rank, model_bytes, model[-8:]) for rank in range(WORKERS)]


def test_a_large_model_reaches_a_worker_in_another_process(client):
    model = os.urandom(2 * job_payload.MAX_COPIED_BYTES + 5)

    def return_model(context, model):
        return model

    with WorkerPool(client, wait_for_workers(client)) as pool:
        assert pool.run_on_all(return_model, model) == [model, model]


def test_a_run_that_waits_for_a_worker_holds_none_of_the_later_ones(many, notices):
    """Otherwise it could hold a worker for which the other run is about to wait."""
    workers = wait_for_workers(many)

    def run_on_all():
        with WorkerPool(many, workers) as pool:
            return pool.run_on_all(describe, Job(0, b""))

    with ThreadPoolExecutor(1) as threads:
        with WorkerPool(many, workers[2:3]):
            waiting_run = threads.submit(run_on_all)
            wait_for(lambda: "Waiting for another daskgbm run" in notices.getvalue())
            assert list(map(is_reserved, workers)) == [True] * 3 + [False] * (WORKERS - 3)
        assert len(waiting_run.result()) == WORKERS
    assert not any(map(is_reserved, workers))


@pytest.mark.parametrize(
    ("workers", "silence_seconds", "expected"), [(3, 15, POLL_SECONDS), (256, 15, 2), (4096, 15, 3.75), (256, 2, 0.5)]
)
def test_a_larger_pool_is_polled_less_often_but_well_within_the_timeouts(workers, silence_seconds, expected):
    assert choose_poll_seconds(workers, silence_seconds) == expected
