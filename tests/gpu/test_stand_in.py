"""daskgbm's GPU branches, run on the CPU by a stand-in for CuPy. This tests the wiring, and nothing of GPUs."""

import json
from pathlib import Path

import dask.dataframe
import numpy as np
import pytest
import scipy.sparse

import daskgbm
from daskgbm import Dataset
from daskgbm.cluster.local import local_cluster
from tests.faults import record
from tests.gpu import stand_in
from tests.helpers import CPU, assert_same_predictions, features, mixed, run, write

CUDA = {"device": "cuda"}


@pytest.fixture(scope="module")
def pretenders():
    root = str(Path(__file__).parents[2])
    preload = f"import sys; sys.path.append({root!r}); from tests.gpu import stand_in; stand_in.install()"
    with dask.config.set({"distributed.worker.preload": [preload]}), local_cluster("cpu", 2) as client:
        yield client


def take_downloads(client):
    """The size of every array that the workers have copied to the host since the last call."""

    def take():
        from tests.gpu.stand_in import downloads

        return [downloads.pop() for _ in range(len(downloads))]

    return [size for sizes in client.run(take).values() for size in sizes]


def test_the_real_cupy_has_all_that_the_stand_in_has():
    cupy = pytest.importorskip("cupy")
    assert [name for name in stand_in.FUNCTIONS if not hasattr(cupy, name)] == []
    members = [*stand_in.METHODS, *(f"__{name}__" for name in stand_in.OPERATORS), "get", "set"]
    assert [name for name in members if not hasattr(cupy.ndarray, name)] == []
    assert cupy.ndarray.__module__ == stand_in.ndarray.__module__


def test_the_self_test_takes_the_gpu_branches_of_every_tier(pretenders):
    done = run("doctor", "--self-test", "--json", "--device", "cuda", "--scheduler", pretenders.scheduler.address)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    assert [(result["name"], result["device"]) for result in results] == [
        (tier, "cuda") for tier in ("memory", "host", "disk", "sampled")
    ]


@pytest.mark.parametrize(
    "objective",
    ["reg:squarederror", "reg:pseudohubererror", "reg:gamma", "reg:tweedie", "count:poisson", "multi:softmax"],
)
def test_the_sampled_tier_draws_and_scores_the_same_on_either_array_module(pretenders, tmp_path, objective):
    frame = mixed().assign(y=lambda frame: np.digitize(frame.y, [2, 4]) + (objective == "reg:gamma"))
    data, params = Dataset(write(frame, tmp_path, 4), label="y"), {"objective": objective, "max_depth": 3}
    params |= {"eval_metric": ["auc", "mlogloss"]} if "multi" in objective else {}
    options = {"evals": [(data, "train")], "tier": "sampled", "resample_fraction": 0.4}
    # A monotone constraint keeps the CPU from packing the column with missing values, which a GPU never does.
    params |= {"monotone_constraints": {"b": 1}}
    on_gpu, on_cpu = (daskgbm.train(pretenders, params | device, data, 12, **options) for device in (CUDA, CPU))
    assert on_gpu.history == on_cpu.history
    assert_same_predictions(on_gpu.booster, on_cpu.booster, features(frame))


def test_auc_copies_only_histograms_to_the_host(pretenders, tmp_path):
    frame = mixed(600_000).assign(y=lambda frame: frame.y > 2)
    data = Dataset(write(frame, tmp_path / "data", 2), label="y")
    params, options = {"objective": "binary:logistic", "eval_metric": "auc"}, {"evals": [(data, "train")]}
    take_downloads(pretenders)
    result = daskgbm.train(pretenders, params | CUDA, data, 2, **options, out=tmp_path / "run")
    assert 0 < max(take_downloads(pretenders)) < 300_000
    expected = daskgbm.train(pretenders, params | CPU, data, 2, **options).history["train"]["auc"]
    assert result.history["train"]["auc"] == pytest.approx(expected, abs=1e-6)
    assert record(tmp_path / "run")["peak_vram_bytes"].keys() == {worker.name for worker in result.plan.workers}


def test_a_resumed_run_draws_as_an_unbroken_one(pretenders, tmp_path):
    data = Dataset(write(mixed(), tmp_path / "data", 4), label="y")
    params = CUDA | {"subsample": 0.6, "colsample_bytree": 0.7, "colsample_bynode": 0.8, "seed": 3}
    unbroken = daskgbm.train(pretenders, params, data, 8).booster.get_dump()
    daskgbm.train(pretenders, params, data, 3, out=tmp_path / "run")
    assert daskgbm.train(pretenders, params, data, 8, out=tmp_path / "run").booster.get_dump() == unbroken
    assert daskgbm.train(pretenders, params | {"seed": 4}, data, 8).booster.get_dump() != unbroken


def test_sparse_rows_are_scattered_on_the_device(pretenders):
    rows = scipy.sparse.random(2000, 30, 0.3, "csr", np.float32, np.random.default_rng(0))
    data = Dataset(rows, label=rows[:, :6].sum(axis=1).A1)
    on_gpu, on_cpu = (daskgbm.train(pretenders, device, data, 3).booster for device in (CUDA, CPU))
    assert_same_predictions(on_gpu, on_cpu, rows)


def test_sparse_rows_are_planned_by_the_longest_one(pretenders, tmp_path):
    rows = scipy.sparse.random(3000, 2000, 0.002, "csr", np.float32, np.random.default_rng(0), np.ones)
    longest, used_columns = np.diff(rows.indptr).max(), len(np.unique(rows.indices))
    data = Dataset(rows, label=np.arange(3000) % 2)
    for rounds in (1, 2):  # The second plan comes from the stored survey.
        plan = daskgbm.train(pretenders, CUDA, data, rounds, tier="disk", out=tmp_path).plan
        row_bits = longest * used_columns.bit_length()
        assert plan.tiers[2].read_bytes_per_tree == int(7 * 3000 * row_bits / 8)


def test_prediction_loads_the_model_once_for_each_thread(pretenders, tmp_path):
    def count_loads():
        from daskgbm.prediction import request

        request.loads, scorer = [], request.Scorer
        request.Scorer = lambda *arguments: request.loads.append(1) or scorer(*arguments)

    def loads_and_threads(dask_worker):
        from daskgbm.prediction import request

        return len(request.loads), dask_worker.state.nthreads

    frame = mixed()
    result = daskgbm.train(pretenders, CPU, Dataset(write(frame, tmp_path), label="y"), 3)
    pretenders.run(count_loads)
    partitions = dask.dataframe.from_pandas(frame.drop(columns="y"), npartitions=40)
    found = daskgbm.predict(pretenders, result, partitions, device="cuda").compute(scheduler=pretenders)
    np.testing.assert_allclose(found.prediction, result.booster.inplace_predict(features(frame)), rtol=1e-6)
    counts = pretenders.run(loads_and_threads).values()
    assert all(loads <= threads for loads, threads in counts)
    assert any(loads for loads, _ in counts)
