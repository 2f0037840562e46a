"""Real dask-cuda workers with no GPU, training on the CPU. This tests the wiring, and nothing of GPUs."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from distributed import Client, LocalCluster

import daskgbm
from daskgbm.cluster import machine
from daskgbm.cluster.local import local_cluster
from tests.helpers import assert_same_predictions, mixed_table, train_plain, write_parquet, xgboost_features

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not find_spec("dask_cuda") or machine.gpu_count() > 0, reason="needs dask-cuda on a machine with no GPU"
    ),
]


@pytest.fixture(autouse=True)
def _two_pretended_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")


def assert_trains_on_cpu_and_says_so(client, tmp_path, notices):
    data = daskgbm.Dataset(write_parquet(mixed_table(), tmp_path / "data"), label="y")
    with pytest.raises(daskgbm.InputError, match="has no usable GPU"):
        daskgbm.train(client, {"device": "cuda"}, data)
    result = daskgbm.train(client, {}, data, 3)
    assert "Using device cpu, because worker" in notices.getvalue()
    assert [worker.rows > 0 for worker in result.plan.workers] == [True, True]
    assert_same_predictions(result.booster, train_plain({}, mixed_table(), 3), xgboost_features(mixed_table()))


def test_wiring_of_the_local_cuda_cluster(monkeypatch, tmp_path, notices):
    monkeypatch.setattr("dask_cuda.local_cuda_cluster.parse_device_memory_limit", lambda *args, **options: None)
    with local_cluster("auto") as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        pause_fractions = client.run(lambda dask_worker: dask_worker.memory_manager.memory_pause_fraction)
        assert list(pause_fractions.values()) == [False, False]
        assert_trains_on_cpu_and_says_so(client, tmp_path, notices)


def test_wiring_of_the_dask_cuda_worker_command(tmp_path, notices):
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "dask", "cuda", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        with subprocess.Popen([*command, "--no-dashboard", "--local-directory", tmp_path]) as workers:
            try:
                client.wait_for_workers(2, timeout=120)
                assert_trains_on_cpu_and_says_so(client, tmp_path, notices)
            finally:
                workers.terminate()
