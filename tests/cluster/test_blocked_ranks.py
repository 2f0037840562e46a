"""Ranks that block in native code, as inside NCCL, where closing their sockets does not release them."""

import os
import signal
import subprocess
import sys

import dask
import psutil
import pytest
import xgboost
from distributed import Client, LocalCluster

import daskgbm
from daskgbm import DaskGBMError, Dataset
from daskgbm.cluster.local import local_cluster
from daskgbm.cluster.stopping import Blocking
from tests.faults import read_record, wait_for, worker_processes
from tests.helpers import CPU, assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

pytestmark = pytest.mark.slow

#: Trains with an objective that blocks for ever, after creating a marker file.
BLOCKING_DRIVER = """
import ctypes, pathlib, sys
import dask, daskgbm, distributed

address, folder, marker = sys.argv[1:]

def objective(margins, matrix):
    pathlib.Path(marker).touch()
    ctypes.CDLL(None).pause()

dask.config.set({"daskgbm.timeouts": {"driver_silence": 5, "stop": 2}})
daskgbm.train(distributed.Client(address), {"device": "cpu"}, daskgbm.Dataset(folder, label="y"), obj=objective)
"""


@pytest.fixture(autouse=True)
def _give_blocked_ranks_up_soon():
    with dask.config.set({"daskgbm.timeouts.stop": 2}):
        yield


@pytest.fixture
def data(tmp_path):
    return Dataset(write_parquet(mixed_table(), tmp_path / "data", 4), label="y")


@pytest.fixture
def pair():
    with local_cluster("cpu", 2) as client:
        yield client


def sabotage(client, *, error, like_nccl):
    """Make rank 0 raise ``error`` in round 2, and rank 1 block there. This lasts until the workers restart.

    ``like_nccl`` makes the ranks supervised as GPU ranks are, spin while they are blocked, and also block when they
    leave the communicator.
    """

    def install():
        import ctypes

        from daskgbm.training.worker.exact import ExactTrainer
        from daskgbm.xgb import collective

        libc = ctypes.CDLL(None)
        boost = ExactTrainer.boost

        def block(*arguments):
            if like_nccl:
                lock = ctypes.c_int()
                libc.pthread_spin_init(ctypes.byref(lock), 0)
                while True:
                    libc.pthread_spin_lock(ctypes.byref(lock))
            while True:
                libc.pause()

        def fail_or_block(self, iteration):
            if iteration == 2 and xgboost.collective.get_rank() == 0:
                raise error
            return block() if iteration == 2 else boost(self, iteration)

        ExactTrainer.boost = fail_or_block
        if like_nccl:
            xgboost.collective.CommunicatorContext.__exit__ = block
            collective.Blocking = lambda interrupt, **fields: Blocking(interrupt, **fields | {"uses_nccl": True})
        else:
            ExactTrainer.restore = lambda: setattr(ExactTrainer, "boost", boost)

    client.run(install)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_trains(client, data, **options):
    result = daskgbm.train(client, CPU, data, 5, **options)
    assert [worker.rows for worker in result.plan.workers] == [1500, 1500]
    assert_same_predictions(result.booster, train_plain({}, mixed_table(), 5), xgboost_features(mixed_table()))
    return result


def test_an_error_is_reported_although_leaving_the_communicator_blocks(pair, data, tmp_path, notices):
    before = worker_processes(pair)
    sabotage(pair, error=RuntimeError("the first cause"), like_nccl=True)
    with pytest.raises(DaskGBMError, match="Worker 0 failed: RuntimeError: the first cause"):
        daskgbm.train(pair, CPU, data, 5, tier="disk", scratch=tmp_path / "scratch")
    assert all(map(is_gone, before))
    assert notices.getvalue().count("Restarting worker") == 2
    assert not list((tmp_path / "scratch").iterdir())

    assert_trains(pair, data, out=tmp_path / "next")
    assert read_record(tmp_path / "next")["attempts"] == 1


def test_running_out_of_vram_beside_a_blocked_rank_is_retried_with_a_leaner_plan(pair, data, tmp_path):
    sabotage(pair, error=xgboost.core.XGBoostError("Memory allocation error on worker 0"), like_nccl=True)
    result = assert_trains(pair, data, out=tmp_path / "run")
    assert result.plan.tier == "disk"
    (recovery,) = read_record(tmp_path / "run")["recoveries"]
    assert recovery["reason"] == "Worker 0 ran out of GPU memory."


def test_on_the_cpu_only_the_blocked_worker_is_restarted(pair, data):
    def restore():
        from daskgbm.training.worker.exact import ExactTrainer

        if hasattr(ExactTrainer, "restore"):  # The restarted worker was never sabotaged.
            ExactTrainer.restore()

    failing, blocked = worker_processes(pair)
    sabotage(pair, error=RuntimeError("the first cause"), like_nccl=False)
    with pytest.raises(DaskGBMError, match="the first cause"):
        daskgbm.train(pair, CPU, data, 5)
    wait_for(lambda: is_gone(blocked) and len(pair.nthreads()) == 2)
    assert worker_processes(pair)[0] == failing
    pair.run(restore)
    assert_trains(pair, data)


def test_blocked_ranks_are_restarted_after_their_driver_is_killed(pair, data, tmp_path):
    before = worker_processes(pair)
    marker = tmp_path / "blocked"
    command = [sys.executable, "-c", BLOCKING_DRIVER, pair.scheduler.address, tmp_path / "data", marker]
    with subprocess.Popen(command) as driver:
        try:
            wait_for(marker.exists)
        finally:
            os.kill(driver.pid, signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, before)))
    wait_for(lambda: len(pair.nthreads()) == 2)
    assert_trains(pair, data)


def test_a_worker_without_a_nanny_is_named_and_not_ended(data, notices):
    def fail_or_block(margins, matrix):
        import ctypes

        if xgboost.collective.get_rank() == 0:
            raise RuntimeError("the first cause")
        ctypes.CDLL(None).pause()

    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny", "--no-dashboard"]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--name"]
        workers = [subprocess.Popen([*command, name]) for name in "ab"]
        try:
            client.wait_for_workers(2, timeout=120)
            with pytest.raises(DaskGBMError, match="the first cause"):
                daskgbm.train(client, CPU, data, obj=fail_or_block)
            assert "Worker b has a task that does not stop, and no nanny" in notices.getvalue()
            assert_trains(client, data)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
